"""Activations and dropout. With `inplace`, the input takes the result and its history."""

from collections.abc import Callable

from ... import _C, _types
from ..._errors import ArgumentError
from ..._tensor import Tensor


def _in_place(op: Callable[..., None], input: Tensor, *options: float) -> Tensor:
    op(input, *options)
    return input


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.relu_, input) if inplace else _C.relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return (
        _in_place(_C.leaky_relu_, input, negative_slope) if inplace else _C.leaky_relu(input, negative_slope)
    )


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return (
        _in_place(_C.hardtanh_, input, min_val, max_val) if inplace else _C.hardtanh(input, min_val, max_val)
    )


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _in_place(_C.elu_, input, alpha) if inplace else _C.elu(input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _in_place(_C.celu_, input, alpha) if inplace else _C.celu(input, alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.selu_, input) if inplace else _C.selu(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.silu_, input) if inplace else _C.silu(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.hardswish_, input) if inplace else _C.hardswish(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.hardsigmoid_, input) if inplace else _C.hardsigmoid(input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _in_place(_C.mish_, input) if inplace else _C.mish(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def _softmax_dim(input: Tensor, dim: int | None) -> int:
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: _types.dtype | None = None) -> Tensor:
    return input.softmax(_softmax_dim(input, dim), dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: _types.dtype | None = None) -> Tensor:
    return input.log_softmax(_softmax_dim(input, dim), dtype)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """A seed gives other masks than in PyTorch."""
    result = (_C.dropout_ if inplace and training else _C.dropout)(input, p, training)
    return input if result is None or not training else result


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    result = (_C.dropout2d_ if inplace and training else _C.dropout2d)(input, p, training)
    return input if result is None or not training else result


def _drop_channels(input: Tensor, dimensions: int, p: float, training: bool, inplace: bool) -> Tensor:
    """A channel is the last `dimensions` of the input."""
    if not training:
        return input
    channels = input.shape[:-dimensions]
    factors = _C.dropout(input.new_ones(*channels, *[1] * dimensions), p, True)
    return input.mul_(factors) if inplace else input * factors


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, 1, p, training, inplace)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(input, 3, p, training, inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    if input.size(dim) % 2:
        raise ArgumentError(f"glu: dimension {dim} of {list(input.shape)} must have an even size")
    values, gates = input.chunk(2, dim)
    return values * _C.sigmoid(gates)
