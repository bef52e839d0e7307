"""Arithmetic, comparisons and reductions. Most are methods of `Tensor` too."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from . import _C, _types
from ._errors import ArgumentError, refuse
from ._types import as_list
from ._views import like

if TYPE_CHECKING:
    from ._tensor import Tensor

Operand: TypeAlias = "Tensor | float"
Dims: TypeAlias = int | Sequence[int] | None


def _is_bool(operand: Any) -> bool:
    return getattr(operand, "_is_bool", False) or operand is True or operand is False


def _as_bool(mask: Tensor) -> Tensor:
    mask._is_bool = True
    return mask


def _counted(a: Any, b: Any) -> tuple[Any, Any]:
    """Truth values as int64, in which sums and negative numbers do not wrap. Beside bytes they are bytes."""

    def count(operand: Any, beside: Any) -> Any:
        if not getattr(operand, "_is_bool", False) or getattr(beside, "dtype", None) is _types.uint8:
            return operand
        return _C.to(operand, _C.ScalarType.int64)

    return count(a, b), count(b, a)


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    if _is_bool(input) and _is_bool(other):
        return logical_or(input, other)
    a, b = _counted(input, other)
    return _C.add(a, b if alpha == 1 else mul(other, alpha))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    a, b = _counted(input, other)
    return _C.sub(a, b if alpha == 1 else mul(other, alpha))


def mul(input: Operand, other: Operand) -> Tensor:
    if _is_bool(input) and _is_bool(other):
        return logical_and(input, other)
    return _C.mul(*_counted(input, other))


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    refuse("div", rounding_mode=rounding_mode)
    return _C.div(input, other)


def neg(input: Tensor) -> Tensor:
    if _is_bool(input):
        raise TypeError("truth values have no negative; use ~ to invert them")
    return _C.neg(input)


def pow(input: Operand, exponent: Operand) -> Tensor:
    return _C.pow(*_counted(input, exponent))


def square(input: Tensor) -> Tensor:
    return pow(input, 2)


def rsqrt(input: Tensor) -> Tensor:
    return _C.div(1, _C.sqrt(input))


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if not isinstance(min, _C.TensorBase) and not isinstance(max, _C.TensorBase):
        return _C.clamp(input, min, max)
    # On a bound the input gets the whole gradient, which `maximum` and `minimum` would share.
    above = input if min is None else where(ge(input, min), input, _C.maximum(input, min))
    return above if max is None else where(le(above, max), above, _C.minimum(above, max))


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    if _is_bool(input) and _is_bool(other):
        return ne(_C.where(condition, input, other), 0)
    return _C.where(condition, *_counted(input, other))


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return where(mask, value, input).to(input.dtype)


def softmax(input: Tensor, dim: int, dtype: _types.dtype | None = None) -> Tensor:
    return _C.softmax(_converted(input, dtype), dim)


def log_softmax(input: Tensor, dim: int, dtype: _types.dtype | None = None) -> Tensor:
    return _C.log_softmax(_converted(input, dtype), dim)


def _product(name: str, rank: int, left: Tensor, right: Tensor) -> Tensor:
    if not left.ndim == right.ndim == rank:
        raise ArgumentError(
            f"{name}: {list(left.shape)} and {list(right.shape)} must have {rank} dimensions each"
        )
    return _C.matmul(left, right)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    return _product("dot", 1, input, tensor)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("mm", 2, input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return _product("bmm", 3, input, mat2)


def eq(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.eq(input, other))


def ne(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.ne(input, other))


def lt(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.lt(input, other))


def le(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.le(input, other))


def gt(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.gt(input, other))


def ge(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.ge(input, other))


def logical_not(input: Operand) -> Tensor:
    return eq(input, 0)


def logical_and(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.minimum(ne(input, 0), ne(other, 0)))


def logical_or(input: Operand, other: Operand) -> Tensor:
    return _as_bool(_C.maximum(ne(input, 0), ne(other, 0)))


def logical_xor(input: Operand, other: Operand) -> Tensor:
    return ne(ne(input, 0), ne(other, 0))


def bitwise(logical: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(*operands: Operand) -> Tensor:
        if not builtins.all(map(_is_bool, operands)):
            raise TypeError("reelgrad has &, |, ^ and ~ for bool tensors only")
        return logical(*operands)

    return operator


def isnan(input: Tensor) -> Tensor:
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    return eq(_C.abs(input), math.inf)


def isfinite(input: Tensor) -> Tensor:
    return lt(_C.abs(input), math.inf)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    near = isfinite(other) & le(_C.abs(sub(input, other)), atol + rtol * _C.abs(other)) | eq(input, other)
    return near | isnan(input) & isnan(other) if equal_nan else near


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(all(isclose(input, other, rtol, atol, equal_nan)))


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(all(eq(input, other)))


def _converted(input: Tensor, dtype: _types.dtype | None) -> Tensor:
    return input if dtype is None else input.to(dtype)


def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _types.dtype | None = None
) -> Tensor:
    return _converted(_C.sum(_converted(input, dtype), as_list(dim), keepdim), dtype)


def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _types.dtype | None = None
) -> Tensor:
    return _C.mean(_converted(input, dtype), as_list(dim), keepdim)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        return var(input, None, dim, keepdim, correction=correction)
    squares = sum(square(input - mean(input, dim, True)), dim, keepdim)
    count = input.numel() // builtins.max(squares.numel(), 1)
    return squares / builtins.max(count - (int(unbiased) if correction is None else correction), 0)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _root(var(input, dim, unbiased, keepdim, correction=correction), 2)


def _root(input: Tensor, degree: float) -> Tensor:
    """With a gradient of 0 at 0."""
    zero = eq(input, 0)
    return where(zero, 0, pow(where(zero, 1, input), 1 / degree))


def norm(input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False) -> Tensor:
    power = 2 if p in ("fro", None) else p
    if not isinstance(power, int | float) or power <= 0:
        raise NotImplementedError(f"norm: reelgrad does not support p={p!r}")
    if power == math.inf:
        return amax(_C.abs(input), dim, keepdim)
    return _root(sum(pow(_C.abs(input), power), dim, keepdim), power)


def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return gt(sum(ne(input, 0), dim, keepdim), 0)


def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return eq(sum(eq(input, 0), dim, keepdim), 0)


def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return like(input, _C.amax(input, as_list(dim), keepdim))


def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    return like(input, _C.amin(input, as_list(dim), keepdim))


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme(input: Tensor, dim: Any, keepdim: bool, overall: Any, pairwise: Any, along: Any) -> Any:
    if dim is None:
        return overall(input, (), keepdim)
    if isinstance(dim, _C.TensorBase):
        return pairwise(input, dim)
    values, indices = along(input, dim, keepdim)
    return ValuesAndIndices(like(input, values), indices)


def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Of all elements; or values and indices along `dim`; or elementwise with a second tensor."""
    return _extreme(input, dim, keepdim, amax, _C.maximum, _C.max)


def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """See `max`."""
    return _extreme(input, dim, keepdim, amin, _C.minimum, _C.min)


def _position(
    find: Callable[[Tensor, int, bool], Tensor], input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    if dim is not None:
        return find(input, dim, keepdim)
    return _C.reshape(find(_C.reshape(input, [-1]), 0, False), [1] * input.ndim if keepdim else [])


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(_C.argmax, input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position(_C.argmin, input, dim, keepdim)
