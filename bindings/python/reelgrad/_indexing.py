"""Indexing. Numbers and slices make views. For tensors and lists, NumPy finds the rows that C++ copies."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _C
from ._errors import ArgumentError, AutogradError
from ._math import ValuesAndIndices
from ._types import as_list
from ._views import like, select, unsqueeze, view_of, wrap_dim

if TYPE_CHECKING:
    from ._tensor import Tensor


def _from_positions(positions: Any) -> Tensor:
    return _C.from_array(np.array(positions, np.int64, order="C"))[0]


def _parse(entry: Any) -> Any:
    """None, ..., a slice, an int, or an array of ints or of truth values."""
    if entry is None or entry is ... or type(entry) in (int, slice):
        return entry
    array = np.asarray(entry.detach() if isinstance(entry, _C.TensorBase) else entry)  # type: ignore[attr-defined]
    if array.dtype.kind in "iu" or (array.size == 0 and array.dtype.kind != "b"):
        if array.dtype == np.uint8:
            raise IndexError("a uint8 index is ambiguous; convert it with .bool() or .long()")
        return int(array) if array.ndim == 0 else array.astype(np.int64)
    if array.dtype.kind != "b" or array.ndim == 0:
        raise IndexError(f"an index is a number, a slice, None, ..., or integers or a mask; not {entry!r}")
    return array


def _dims_used(entry: Any) -> int:
    if isinstance(entry, np.ndarray) and entry.dtype == bool:
        return int(entry.ndim)
    return 0 if entry is None or entry is ... else 1


def _locate(tensor: Tensor, index: Any) -> tuple[Tensor, dict[int, Any]]:
    """The view that numbers and slices give, and the positions still to be picked along its dimensions."""
    entries = [_parse(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    spare = tensor.ndim - sum(map(_dims_used, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"too many indices for tensor {list(tensor.shape)}")
    dim, picks = 0, dict[int, Any]()
    for entry in entries:
        if isinstance(entry, int):
            tensor = select(tensor, dim, entry)
        elif entry is ...:
            dim += spare
        elif entry is None:
            tensor, dim = unsqueeze(tensor, dim), dim + 1
        elif isinstance(entry, slice):
            if entry != slice(None):
                bounds = zip((entry.start, entry.stop, entry.step), (0, 2**63 - 1, 1), strict=True)
                start, stop, step = (
                    unset if given is None else operator.index(given) for given, unset in bounds
                )
                tensor = view_of(tensor, _C.slice(tensor, dim, start, stop, step))
            dim += 1
        else:
            if entry.dtype == bool and entry.shape != tensor.shape[dim : dim + entry.ndim]:
                raise IndexError(
                    f"mask {list(entry.shape)} does not fit tensor {list(tensor.shape)} at dimension {dim}"
                )
            for positions in entry.nonzero() if entry.dtype == bool else (entry,):
                picks[dim], dim = positions, dim + 1
    return tensor, picks


def _pick(tensor: Tensor, picks: dict[int, Any]) -> Tensor:
    shape, dims = tensor.shape, list(picks)
    rows = np.zeros((), np.int64)
    for dim, positions in picks.items():
        if (outside := positions[(positions < -shape[dim]) | (positions >= shape[dim])]).size:
            raise IndexError(f"index {outside[0]} is out of range for a dimension of size {shape[dim]}")
        rows = rows * shape[dim] + np.where(positions < 0, positions + shape[dim], positions)
    others = [dim for dim in range(len(shape)) if dim not in picks]
    row_shape = [shape[dim] for dim in others]
    table = _C.reshape(
        _C.permute(tensor, dims + others), [math.prod(shape[dim] for dim in dims), math.prod(row_shape)]
    )
    result = _C.reshape(_C.take_rows(table, _from_positions(rows)), [*rows.shape, *row_shape])
    if 0 < dims[0] == dims[-1] - len(dims) + 1:  # neighbouring indices stay where they were
        order, new = list(range(result.ndim)), rows.ndim
        result = _C.permute(result, order[new : new + dims[0]] + order[:new] + order[new + dims[0] :])
    return like(tensor, result)


def getitem(tensor: Tensor, index: Any) -> Tensor:
    view, picks = _locate(tensor, index)
    return _pick(view, picks) if picks else view


def setitem(tensor: Tensor, index: Any, value: Any) -> None:
    view, picks = _locate(tensor, index)
    source = value.to(tensor.dtype) if isinstance(value, _C.TensorBase) else tensor.new_tensor(value)  # type: ignore[attr-defined]
    if _C.is_recorded(tensor) or _C.is_recorded(source):
        raise AutogradError(
            "assigning to an index is not differentiable; use no_grad, or where, cat or stack"
        )
    if picks:
        where = tuple(picks.get(dim, slice(None)) for dim in range(view.ndim))
        _C.to_numpy(view, True)[where] = _C.to_numpy(source, False)
    else:
        while source.ndim > view.ndim and len(source) == 1:
            source = source[0]
        _C.copy_(view, source)


def _refuse_negative(caller: str, index: Tensor) -> None:
    if (lowest := index.detach().numpy().min(initial=0)) < 0:
        raise ArgumentError(f"{caller}: index {lowest} is negative")


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    _refuse_negative("index_select", index)
    return getitem(input, (slice(None),) * wrap_dim(dim, input.ndim) + (index.reshape(-1),))


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.ndim != input.ndim or index.dtype.name != "int64":
        raise ArgumentError(
            f"gather: index {index.dtype} {list(index.shape)} must be int64 with {input.ndim} dimensions"
        )
    _refuse_negative("gather", index)
    picks = dict(enumerate(np.indices(index.shape, sparse=True)))
    return _pick(input, picks | {wrap_dim(dim, input.ndim): index.numpy()})


def flip(input: Tensor, *given: Any, dims: Sequence[int] = ()) -> Tensor:
    for dim in [*dims, *(d for entry in given for d in as_list(entry))]:
        input = index_select(input, dim, _from_positions(np.arange(input.size(dim))[::-1]))
    return input.contiguous()


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Always stable."""
    values = input.detach().numpy()
    if not descending:
        return _from_positions(values.argsort(dim, kind="stable"))
    return _from_positions(
        input.size(dim) - 1 - np.flip(np.flip(values, dim).argsort(dim, kind="stable"), dim)
    )


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> ValuesAndIndices:
    return topk(input, input.size(dim), dim, descending)


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    indices = argsort(input, dim, largest).narrow(dim, 0, k).contiguous()
    return ValuesAndIndices(gather(input, dim, indices), indices)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    positions = _from_positions(np.argwhere(input.detach().numpy()))
    return positions.unbind(1) if as_tuple else positions
