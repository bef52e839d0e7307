"""In-place changes. The tape has none, so one that needs a gradient points the object at a new tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from . import _C, _factories
from ._errors import ArgumentError, AutogradError
from ._math import Operand

if TYPE_CHECKING:
    from ._tensor import Tensor

Parameters = ParamSpec("Parameters")


def _any_recorded(*operands: Any) -> bool:
    return any(_C.is_recorded(x) for x in operands if isinstance(x, _C.TensorBase))  # type: ignore[arg-type]


def _check_can_move(self: Tensor) -> None:
    if _C.is_recorded(self) and self.is_leaf:
        raise AutogradError("a leaf that requires a gradient can only be changed in place under no_grad")
    if self._base is not None and self._base() is not None:
        raise AutogradError(
            "an in-place change of a view is not differentiable; compute a new tensor instead"
        )
    if self._is_in_layer:
        raise AutogradError(
            "a layer's tensor cannot take values that need a gradient; use no_grad, or detach them"
        )


def _writes_through(self: Tensor) -> bool:
    """Whether the owner of the memory, which has no gradient to lose, must see the new values too."""
    return self._was_written_through or (self._is_borrowed and not self.requires_grad)


def assign(self: Tensor, values: Tensor) -> Tensor:
    values = values.to(self.dtype)
    if not _any_recorded(self, values):
        _C.copy_(self, values)
        return self
    _check_can_move(self)
    values = values.expand(self.shape)
    self._was_written_through = _writes_through(self)
    _C.point_at(self, _C.clone_into(self, values) if self._was_written_through else values.clone())
    return self


def method_of(
    function: Callable[Concatenate[Tensor, Parameters], Tensor],
) -> Callable[Concatenate[Tensor, Parameters], Tensor]:
    def method(self: Tensor, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Tensor:
        # The tape may save the operand, which must then outlast the write.
        needs_copy = _writes_through(self) and _any_recorded(self, *args, *kwargs.values())
        result = function(self.clone() if needs_copy else self, *args, **kwargs)
        if result.is_floating_point() and not self.is_floating_point():
            raise ArgumentError(f"the result is {result.dtype}, so it cannot replace {self.dtype} in place")
        return assign(self, result)

    return method


def _update(self: Tensor, update: Callable[[Tensor, Operand], Tensor], other: Any) -> Tensor:
    if self._is_bool:
        raise TypeError("reelgrad has no in-place arithmetic on bool tensors")
    if isinstance(other, np.ndarray):
        other = _factories.as_tensor(other)
    if _any_recorded(self, other):
        _check_can_move(self)
        if _writes_through(self):
            return assign(self, update(self.clone(), other))
    _C.point_at(self, update(self, other))
    return self


def add_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return _update(self, _C.iadd, other if alpha == 1 else other * alpha)


def sub_(self: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return _update(self, _C.isub, other if alpha == 1 else other * alpha)


def mul_(self: Tensor, other: Operand) -> Tensor:
    return _update(self, _C.imul, other)


def div_(self: Tensor, other: Operand) -> Tensor:
    return _update(self, _C.idiv, other)


def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    return assign(self, _factories.as_tensor(src))


def fill_(self: Tensor, value: Operand) -> Tensor:
    return assign(self, self.new_tensor(value))


def zero_(self: Tensor) -> Tensor:
    return self.fill_(0)


def _draw(self: Tensor, fill: Callable[[Tensor, float, float], None], first: float, second: float) -> Tensor:
    values = _factories.empty_like(self)
    fill(values, first, second)
    return assign(self, values)


def uniform_(self: Tensor, a: float = 0, b: float = 1) -> Tensor:
    return _draw(self, _C.uniform_, a, b)


def normal_(self: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    return _draw(self, _C.normal_, mean, std)


def detach_(self: Tensor) -> Tensor:
    if self.is_leaf:
        return self.requires_grad_(False)
    _C.point_at(self, self.detach())
    return self
