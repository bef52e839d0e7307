"""Elementwise functions and products. Most are methods of `Tensor` too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _C, _types
from ._C import (
    abs,
    allclose,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceil,
    cos,
    eq,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    fmod,
    ge,
    gt,
    isclose,
    isfinite,
    isinf,
    isnan,
    le,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    masked_fill,
    matmul,
    maximum,
    minimum,
    mm,
    mul,
    ne,
    reciprocal,
    relu,
    remainder,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    tanh,
    trunc,
)
from ._errors import ArgumentError
from ._types import bool_, checked_dtype, dtype_of, numpy_names

if TYPE_CHECKING:
    from ._C import Tensor

__all__ = [
    "abs", "add", "addcdiv", "addcmul", "addmm", "allclose", "bitwise_and", "bitwise_not", "bitwise_or",
    "bitwise_xor", "bmm", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "cos", "div", "divide", "dot",
    "eq", "equal", "erf", "exp", "expm1", "floor", "floor_divide", "fmod", "ge", "gt", "isclose", "isfinite",
    "isinf", "isnan", "le", "lerp", "log", "log1p", "log2", "log10", "log_softmax", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "matmul", "maximum", "minimum", "mm",
    "mul", "multiply", "nan_to_num", "ne", "neg", "outer", "pow", "reciprocal", "relu", "remainder", "round",
    "rsqrt", "sigmoid", "sign", "sin", "softmax", "sqrt", "square", "sub", "subtract", "tanh", "tril", "triu",
    "true_divide", "trunc", "where",
]  # fmt: skip

Operand: TypeAlias = "Tensor | float"

_DIVISIONS = {None: _C.div, "floor": _C.floor_divide, "trunc": _C.trunc_divide}
_LARGEST = {"float32": (2 - 2**-23) * 2.0**127, "float64": (2 - 2**-52) * 2.0**1023}


def converted(input: Tensor, dtype: _types.dtype | None) -> Tensor:
    return input if dtype is None else _C.to(input, checked_dtype(dtype).stored_as)


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return _C.add(input, other if alpha == 1 else mul(other, alpha))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return _C.sub(input, other if alpha == 1 else mul(other, alpha))


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in _DIVISIONS:
        raise ArgumentError(f"div: rounding_mode is {rounding_mode!r}, but must be None, 'floor' or 'trunc'")
    return _DIVISIONS[rounding_mode](input, other)


def neg(input: Tensor) -> Tensor:
    if dtype_of(input) is bool_:
        raise TypeError("truth values have no negative; use ~ to invert them")
    return _C.neg(input)


def pow(input: Operand, exponent: Operand) -> Tensor:
    return _C.pow(input, exponent)


def log2(input: Tensor) -> Tensor:
    return _C.div(log(input), math.log(2))


def log10(input: Tensor) -> Tensor:
    return _C.div(log(input), math.log(10))


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    if decimals < 0:
        return mul(_C.round(_C.div(input, 10.0**-decimals)), 10.0**-decimals)
    return _C.div(_C.round(mul(input, 10.0**decimals)), 10.0**decimals) if decimals else _C.round(input)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add(input, mul(tensor1, tensor2), alpha=value)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add(input, _C.div(tensor1, tensor2), alpha=value)


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Exact at weights 0 and 1."""
    return _C.add(
        mul(input, 1 - weight if isinstance(weight, int | float) else _C.sub(1, weight)), mul(end, weight)
    )


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if not isinstance(min, _C.TensorBase) and not isinstance(max, _C.TensorBase):
        return _C.clamp(input, min, max)
    # On a bound the input gets the whole gradient, which `maximum` and `minimum` would share.
    above = input if min is None else _C.where(ge(input, min), input, maximum(input, min))
    return above if max is None else _C.where(le(above, max), above, minimum(above, max))


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    return clamp(input, min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    return clamp(input, None, max)


def nan_to_num(
    input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not input.is_floating_point():
        return _C.clone(input)
    largest = _LARGEST[dtype_of(input).name]
    result = _C.where(eq(input, math.inf), largest if posinf is None else posinf, input)
    result = _C.where(eq(input, -math.inf), -largest if neginf is None else neginf, result)
    return _C.where(isnan(input), nan, result)


def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """With only a condition, its positions: one tensor for each dimension."""
    if input is None and other is None:
        return tuple(_C.unbind(_C.nonzero(condition if condition.ndim else condition[None]), 1))
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return _C.where(condition, input, other)


def _triangle(input: Tensor, keeps: Callable[[Operand, Operand], Tensor], diagonal: int) -> Tensor:
    if input.ndim < 2:
        raise ArgumentError(f"tensor {_C.shape(input)} has no triangle, as it is no matrix")
    rows, columns = map(_C.arange, _C.shape(input)[-2:])
    return _C.where(keeps(_C.sub(columns, _C.unsqueeze(rows, 1)), diagonal), input, False)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return _triangle(input, le, diagonal)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return _triangle(input, ge, diagonal)


@numpy_names
def softmax(input: Tensor, dim: int, dtype: _types.dtype | None = None) -> Tensor:
    return _C.softmax(converted(input, dtype), dim)


@numpy_names
def log_softmax(input: Tensor, dim: int, dtype: _types.dtype | None = None) -> Tensor:
    return _C.log_softmax(converted(input, dtype), dim)


def _check_ranks(name: str, rank: int, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    if not left.ndim == right.ndim == rank:
        raise ArgumentError(
            f"{name}: {_C.shape(left)} and {_C.shape(right)} must have {rank} dimensions each"
        )
    return left, right


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return matmul(*_check_ranks("dot", 1, input, tensor))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _check_ranks("outer", 1, input, vec2)
    return mul(_C.unsqueeze(input, 1), vec2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return matmul(*_check_ranks("bmm", 3, input, mat2))


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = mul(mm(mat1, mat2), alpha)
    return add(product, input, alpha=beta) if beta else product


clip, multiply, subtract = clamp, mul, sub
divide = true_divide = div
