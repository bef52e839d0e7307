"""Indexing. Numbers and slices make views; tensors, arrays and lists pick copies."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _C
from ._errors import ArgumentError, IndexingError
from ._factories import as_tensor, full
from ._math import Operand, where
from ._types import bool_, dtype_of, int64, uint8
from ._views import select

if TYPE_CHECKING:
    from ._C import Tensor

__all__ = ["gather", "index_select", "masked_select", "nonzero", "scatter", "scatter_add"]

Result = TypeVar("Result")


def _picking(op: Callable[..., Result], *arguments: Any) -> Result:
    try:
        return op(*arguments)
    except ArgumentError as error:
        raise IndexingError(*error.args) from None


def _parse(entry: Any) -> Any:
    """None, ..., a slice, an int, or a tensor of positions or of truth values."""
    if entry is None or entry is ... or type(entry) in (int, slice):
        return entry
    try:
        positions = as_tensor(entry)
    except TypeError:  # perhaps integers of a width that tensors lack
        is_whole = getattr(getattr(entry, "dtype", None), "kind", None) in ("i", "u")
        positions = as_tensor(entry, int64) if is_whole else full((), 0.0)
    dtype = dtype_of(positions)
    if dtype is uint8:
        raise IndexError("a uint8 index is ambiguous; convert it with .bool() or .long()")
    if dtype.is_floating_point and positions.numel() == 0:  # an empty list
        return as_tensor(positions, int64)
    if dtype.is_floating_point or (dtype is bool_ and positions.ndim == 0):
        raise IndexError(f"an index is a number, a slice, None, ..., or integers or a mask; not {entry!r}")
    return positions if positions.ndim else positions.item()


def _dims_used(entry: Any) -> int:
    if isinstance(entry, _C.TensorBase) and dtype_of(entry) is bool_:
        return entry.ndim
    return 0 if entry is None or entry is ... else 1


def _sliced(tensor: Tensor, dim: int, span: slice) -> Tensor:
    start, stop, step = span.start, span.stop, span.step
    if start is None and stop is None and step is None:
        return tensor
    return _C.slice(
        tensor,
        dim,
        0 if start is None else operator.index(start),
        2**63 - 1 if stop is None else operator.index(stop),
        1 if step is None else operator.index(step),
    )


def _locate(tensor: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that numbers and slices give, and what is left to pick from it; None takes a dimension."""
    entries = [_parse(entry) for entry in (index if isinstance(index, tuple) else (index,))]
    spare = tensor.ndim - sum(map(_dims_used, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"too many indices for tensor {_C.shape(tensor)}")
    picks: list[Tensor | None] = []
    dim = covered = 0  # by the entries so far, and by the picks
    for entry in entries:
        if isinstance(entry, int):
            tensor = select(tensor, dim, entry)
        elif entry is ...:
            dim += spare
        elif entry is None:
            tensor, dim = _C.unsqueeze(tensor, dim), dim + 1
        elif isinstance(entry, slice):
            tensor, dim = _sliced(tensor, dim, entry), dim + 1
        else:
            picks += [*[None] * (dim - covered), entry]
            covered = dim = dim + _dims_used(entry)
    return tensor, picks


def getitem(tensor: Tensor, index: Any) -> Tensor:
    if type(index) is int:
        return select(tensor, 0, index)
    view, picks = _locate(tensor, index)
    if picks:
        return _picking(_C.index, view, picks)
    return _C.alias(tensor) if view is tensor else view


def setitem(tensor: Tensor, index: Any, value: Any) -> None:
    view, picks = _locate(tensor, index)
    source = as_tensor(value, dtype_of(tensor))
    while source.ndim > (0 if picks else view.ndim) and _C.shape(source)[0] == 1:
        source = _C.squeeze(source, 0)
    if picks:
        _picking(_C.index_put_, view, picks, source, False)
    else:
        _C.copy_(view, source)


def index_put_(self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """Of several writes to one place, the last always wins."""
    _picking(_C.index_put_, self, indices, values, accumulate)
    return self


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _picking(_C.index_select, input, dim, _C.reshape(index, [-1]))


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return _picking(_C.gather, input, dim, index)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """Of several writes to one place, the last always wins."""
    if (source := value if src is None else src) is None:
        raise TypeError("scatter: give src or value")
    return _C.scatter(input, dim, index, source, False)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _C.scatter(input, dim, index, src, True)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if dtype_of(mask) is not bool_:
        raise ArgumentError(f"masked_select: the mask is {dtype_of(mask)}, but must be bool")
    shape = _C.shape(_C.eq(mask, input)) or [1]
    return _C.index(_C.expand(input, shape), [_C.expand(mask, shape)])


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return where(input) if as_tuple else _C.nonzero(input)
