"""Pooling. With `return_indices`, max pooling also gives each winner's place in its flattened channel."""

from collections.abc import Sequence
from typing import Any

from ... import _C
from ..._tensor import Tensor

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
OutputSize = int | Sequence[int | None]  # None keeps the input's size


def _one_or_both(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _output_size(input: Tensor, sizes: OutputSize) -> Sizes:
    if not isinstance(sizes, tuple | list):
        return sizes  # type: ignore[return-value]
    return [input.size(dim - len(sizes)) if size is None else size for dim, size in enumerate(sizes)]


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _one_or_both(
        _C.max_pool1d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    )


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Beyond PyTorch, `padding` may be ((top, bottom), (left, right)), and more than half the kernel."""
    return _one_or_both(
        _C.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    )


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _one_or_both(
        _C.max_pool3d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    )


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _C.adaptive_avg_pool1d(input, _output_size(input, output_size))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _C.adaptive_avg_pool2d(input, _output_size(input, output_size))


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    return _C.adaptive_avg_pool3d(input, _output_size(input, output_size))


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _one_or_both(_C.adaptive_max_pool1d(input, _output_size(input, output_size), return_indices))


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _one_or_both(_C.adaptive_max_pool2d(input, _output_size(input, output_size), return_indices))


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _one_or_both(_C.adaptive_max_pool3d(input, _output_size(input, output_size), return_indices))
