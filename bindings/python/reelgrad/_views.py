"""Functions that move values and compute none. Most are methods of `Tensor` too."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _C
from ._errors import ArgumentError
from ._types import as_list, int_list

if TYPE_CHECKING:
    from ._tensor import Tensor


def like(source: Tensor, result: Tensor) -> Tensor:
    """`result` holds values of `source`, so truth values if that does."""
    if source._is_bool:
        result._is_bool = True
    return result


def view_of(source: Tensor, result: Tensor) -> Tensor:
    result._base = source._base or weakref.ref(source)
    result._is_borrowed = True
    return like(source, result)


def _view_or_copy(source: Tensor, result: Tensor) -> Tensor:
    return (view_of if _C.data_ptr(result) == _C.data_ptr(source) else like)(source, result)


def wrap_dim(dim: int, rank: int) -> int:
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise IndexError(f"dimension {dim} is out of range for a tensor with {rank}")
    return dim + rank if dim < 0 and rank else max(dim, 0)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    return _view_or_copy(input, _C.reshape(input, int_list(sizes) if shape is None else shape))


def view(input: Tensor, *shape: Any) -> Tensor:
    result = reshape(input, *shape)
    if result._base is None and result.numel():
        raise ArgumentError(
            f"view: strides {input.stride()} allow no view of shape {int_list(shape)}; use reshape"
        )
    return result


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return _view_or_copy(input, _C.flatten(input, start_dim, end_dim))


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    return view_of(input, _C.permute(input, int_list(order) if dims is None else dims))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return view_of(input, _C.transpose(input, dim0, dim1))


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ArgumentError(f"t: tensor {list(input.shape)} has more than 2 dimensions")
    return transpose(input, 0, 1) if input.ndim == 2 else input


def expand(input: Tensor, *sizes: Any) -> Tensor:
    return view_of(input, _C.expand(input, int_list(sizes)))


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    result = input
    for d in sorted(range(input.ndim) if dim is None else (wrap_dim(d, input.ndim) for d in as_list(dim)))[
        ::-1
    ]:
        result = view_of(input, _C.squeeze(result, d))
    return result


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return view_of(input, _C.unsqueeze(input, dim))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    if not -input.size(dim) <= index < input.size(dim):
        raise IndexError(f"index {index} is out of range for a dimension of size {input.size(dim)}")
    return view_of(input, _C.select(input, dim, index))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    first = start + input.size(dim) if start < 0 else start
    if not 0 <= first <= first + length <= input.size(dim):
        raise ArgumentError(f"narrow: {length} positions from {start} do not fit a size of {input.size(dim)}")
    return view_of(input, _C.slice(input, dim, first, first + length, 1))


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, i) for i in range(input.size(dim)))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    sizes, total = split_size_or_sections, tensor.size(dim)
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)] or [0]
    if sum(sizes) != total:
        raise ArgumentError(f"split: {split_size_or_sections} does not divide up a size of {total}")
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(narrow(tensor, dim, start, size) for start, size in zip(starts, sizes, strict=False))


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, max(1, -(-input.size(dim) // chunks)), dim)


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    counts = int_list(repeats)
    if len(counts) < input.ndim:
        raise ArgumentError(f"repeat: {counts} has too few counts for tensor {list(input.shape)}")
    result = reshape(input, [1] * (len(counts) - input.ndim) + list(input.shape))
    for dim, count in enumerate(counts):
        sizes = list(result.shape)
        result = flatten(expand(unsqueeze(result, dim), [*sizes[:dim], count, *sizes[dim:]]), dim, dim + 1)
    return clone(result)


def clone(input: Tensor) -> Tensor:
    return like(input, _C.clone(input))


def detach(input: Tensor) -> Tensor:
    result = _C.detach(input)
    result._is_borrowed = True
    return like(input, result)


def _joined(tensors: Sequence[Tensor], result: Tensor) -> Tensor:
    result._is_bool = all(tensor._is_bool for tensor in tensors)
    return result


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # As in PyTorch, a tensor of shape [0] joins any other.
    parts = [part for part in tensors if getattr(part, "shape", None) != (0,)] or tensors
    return _joined(parts, _C.cat(parts, dim))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _joined(tensors, _C.stack(tensors, dim))
