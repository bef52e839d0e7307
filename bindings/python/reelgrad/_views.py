"""Functions that move values and compute none. Most are methods of `Tensor` too."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _C
from ._C import detach, narrow
from ._errors import ArgumentError, IndexingError
from ._types import as_list, int_list, numpy_names

if TYPE_CHECKING:
    from ._C import Tensor

__all__ = [
    "broadcast_to", "cat", "chunk", "clone", "concat", "concatenate", "detach", "flatten", "flip", "meshgrid",
    "movedim", "narrow", "permute", "repeat_interleave", "reshape", "roll", "select", "split", "squeeze",
    "stack", "swapaxes", "t", "tile", "transpose", "unbind", "unflatten", "unsqueeze",
]  # fmt: skip


def wrap_dim(dim: int, rank: int) -> int:
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise IndexError(f"dimension {dim} is out of range for a tensor with {rank}")
    return dim + rank if dim < 0 and rank else max(dim, 0)


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    return _C.reshape(input, int_list(sizes) if shape is None else shape)


def view(input: Tensor, *shape: Any) -> Tensor:
    return _C.view(input, int_list(shape))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return _C.flatten(input, start_dim, end_dim)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape, dim = _C.shape(input), wrap_dim(dim, input.ndim)
    return _C.reshape(input, [*shape[:dim], *sizes, *shape[dim + 1 :]])


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    return _C.permute(input, int_list(order) if dims is None else dims)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return _C.transpose(input, dim0, dim1)


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ArgumentError(f"t: tensor {_C.shape(input)} has more than 2 dimensions")
    return _C.transpose(input, 0, 1) if input.ndim == 2 else _C.alias(input)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    sources, places = ([wrap_dim(d, input.ndim) for d in as_list(dims)] for dims in (source, destination))
    order = [d for d in range(input.ndim) if d not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return _C.permute(input, order)


def expand(input: Tensor, *sizes: Any) -> Tensor:
    return _C.expand(input, int_list(sizes))


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return _C.expand(input, size)


@numpy_names
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    shape, result = _C.shape(input), input
    dims = range(len(shape)) if dim is None else {wrap_dim(d, len(shape)) for d in as_list(dim)}
    for d in sorted(dims, reverse=True):
        if shape and shape[d] == 1:
            result = _C.squeeze(result, d)
    return _C.alias(input) if result is input else result


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return _C.unsqueeze(input, dim)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    try:
        return _C.select(input, dim, index)
    except ArgumentError as error:
        raise IndexingError(*error.args) from None


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_C.unbind(input, dim))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    if isinstance(split_size_or_sections, Sequence):
        return tuple(_C.split_with_sizes(tensor, split_size_or_sections, dim))
    return tuple(_C.split(tensor, split_size_or_sections, dim))


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_C.chunk(input, chunks, dim))


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    if indexing not in (None, "ij", "xy"):
        raise ArgumentError(f"meshgrid: indexing is {indexing!r}, but must be 'ij' or 'xy'")
    axes: list[Any] = int_list(tensors)
    dims = list(range(len(axes)))
    if indexing == "xy":
        dims[:2] = dims[1::-1]
    shape = [axes[dim].numel() for dim in dims]
    lines = (
        _C.reshape(axis, [-1 if d == dim else 1 for d in range(len(axes))])
        for axis, dim in zip(axes, dims, strict=True)
    )
    return tuple(_C.expand(line, shape) for line in lines)


# Copies


def clone(input: Tensor, *, memory_format: object = None) -> Tensor:
    return _C.clone(input)


def flip(input: Tensor, *given: Any, dims: Sequence[int] = ()) -> Tensor:
    return _C.flip(input, [*dims, *int_list(given)])


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    return _C.roll(input, as_list(shifts), as_list(dims))


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    return _C.repeat(input, int_list(repeats))


def tile(input: Tensor, *dims: Any) -> Tensor:
    counts = int_list(dims)
    return _C.repeat(input, [1] * (input.ndim - len(counts)) + counts)


def repeat_interleave(input: Tensor, repeats: int, dim: int | None = None) -> Tensor:
    if isinstance(repeats, _C.TensorBase) and repeats.numel() != 1:
        raise NotImplementedError("repeat_interleave: reelgrad takes one count for all elements")
    if dim is None:
        input, dim = flatten(input), 0
    shape, dim = _C.shape(input), wrap_dim(dim, input.ndim)
    shape.insert(dim + 1, operator.index(repeats))
    return _C.flatten(_C.clone(_C.expand(_C.unsqueeze(input, dim + 1), shape)), dim, dim + 1)


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # As in PyTorch, a tensor of shape [0] joins any other.
    return _C.cat([part for part in tensors if _C.shape(part) != [0]] or tensors, dim)


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _C.stack(tensors, dim)


concat = concatenate = cat
swapaxes = transpose
