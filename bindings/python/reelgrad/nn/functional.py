"""The layers as functions."""

from collections.abc import Sequence
from typing import Any

from .. import _C, _types
from .._C import avg_pool2d, conv1d, conv2d, conv_transpose2d, gelu, linear, pad, sigmoid, tanh
from .._errors import ArgumentError, refuse
from .._factories import arange
from .._tensor import Tensor, maybe_in_place
from .._types import as_list

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "gelu",
    "hardtanh",
    "interpolate",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "pad",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]

Sizes = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else _C.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return maybe_in_place(_C.leaky_relu, input, inplace, negative_slope)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return maybe_in_place(_C.hardtanh, input, inplace, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return maybe_in_place(_C.silu, input, inplace)


def _softmax_dim(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: _types.dtype | None = None) -> Tensor:
    return input.softmax(_softmax_dim(input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: _types.dtype | None = None) -> Tensor:
    return input.log_softmax(_softmax_dim(input, dim), dtype)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return maybe_in_place(_C.dropout, input, inplace and training, p, training)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return maybe_in_place(_C.dropout2d, input, inplace and training, p, training)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    results = _C.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    return tuple(results) if return_indices else results[0]


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    sizes = [input.size(dim - 2) if size is None else size for dim, size in enumerate(as_list(output_size))]
    return _C.adaptive_avg_pool2d(input, sizes)


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    refuse(
        "interpolate",
        mode=mode != "nearest" and mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
    )
    return _C.interpolate(input, as_list(size), as_list(scale_factor))


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    biased_running_var: bool = False,
    use_global_stats: bool = False,
    fix_gamma: bool = False,
    relu: bool = False,
    return_stats: bool = False,
) -> Any:
    """Normalises each channel of [N, C, ...]. Beyond PyTorch's options:

    biased_running_var: the running variance takes the batch's without the factor n / (n - 1).
    use_global_stats: normalise with the running statistics even while training, and leave them as they are.
    fix_gamma: scale by 1 whatever the weight holds.
    relu: apply ReLU in the same pass.
    return_stats: return the output, the mean and 1 / sqrt(variance + eps).
    """
    extras = biased_running_var, use_global_stats, fix_gamma, relu, return_stats
    results = _C.batch_norm_with_stats(
        input, running_mean, running_var, weight, bias, training, momentum, eps, *extras
    )
    return tuple(results) if return_stats else results[0]


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    hot = tensor.unsqueeze(-1) == arange(tensor.max().item() + 1 if num_classes == -1 else num_classes)
    if tensor.dtype is not _types.int64 or not hot.any(-1).all():
        raise ArgumentError(f"one_hot: the labels must be int64 from 0 to {hot.size(-1) - 1}")
    return hot.long()


def _reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The first two are PyTorch's older way to say the third."""
    if size_average is None and reduce is None:
        return reduction
    return "none" if reduce is False else "sum" if size_average is False else "mean"


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    return _C.cross_entropy(
        input, target, weight, ignore_index, _reduction(size_average, reduce, reduction), label_smoothing
    )


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    return _C.nll_loss(input, target, weight, ignore_index, _reduction(size_average, reduce, reduction))


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: None = None,
) -> Tensor:
    refuse("mse_loss", weight=weight)
    return _C.mse_loss(input, target, _reduction(size_average, reduce, reduction))


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    return _C.binary_cross_entropy_with_logits(
        input, target, weight, _reduction(size_average, reduce, reduction), pos_weight
    )
