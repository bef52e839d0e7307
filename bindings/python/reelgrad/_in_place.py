"""Methods that change a tensor and return it. The tape records them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from . import _C, _factories, _math
from ._math import Operand
from ._random import Generator, drawing_from
from ._types import dtype_of

if TYPE_CHECKING:
    from ._C import Tensor

Parameters = ParamSpec("Parameters")


def method_of(
    function: Callable[Concatenate[Tensor, Parameters], Tensor],
) -> Callable[Concatenate[Tensor, Parameters], Tensor]:
    def method(self: Tensor, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Tensor:
        _C.apply_in_place(self, lambda old: function(old, *args, **kwargs))
        return self

    return method


def _operand(other: Any) -> Any:
    return _factories.as_tensor(other) if isinstance(other, np.ndarray) else other


def add_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    _C.add_(self, _operand(other), alpha)
    return self


def sub_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    _C.sub_(self, _operand(other), alpha)
    return self


def mul_(self: Tensor, other: Operand) -> Tensor:
    _C.mul_(self, _operand(other))
    return self


def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        return method_of(_math.div)(self, _operand(other), rounding_mode=rounding_mode)
    _C.div_(self, _operand(other))
    return self


def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add_(self, _C.mul(tensor1, tensor2), alpha=value)


def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    return add_(self, _C.div(tensor1, tensor2), alpha=value)


def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    _C.copy_(self, _factories.as_tensor(src))
    return self


def fill_(self: Tensor, value: Operand) -> Tensor:
    return copy_(self, _factories.as_tensor(value, dtype_of(self)))


def zero_(self: Tensor) -> Tensor:
    return copy_(self, _factories.new_zeros(self, ()))


def detach_(self: Tensor) -> Tensor:
    _C.detach_(self)
    return self


def uniform_(self: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None) -> Tensor:
    with drawing_from(generator):
        _C.draw_uniform_(self, a, b)
    return self


def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    values = _factories.empty_like(self)
    with drawing_from(generator):
        _C.normal_(values, mean, std)
    return copy_(self, values)


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    with drawing_from(generator):
        _C.bernoulli_(self, p)
    return self


def random_(self: Tensor, low: int, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Whole numbers below `to`; or, given one bound, from 0 to below that."""
    return copy_(self, _factories.randint(low, to, _C.shape(self), generator=generator))
