"""Gradient clipping."""

from collections.abc import Iterable

from ... import _C
from ..._factories import tensor
from ..._tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [p for p in ([parameters] if isinstance(parameters, Tensor) else parameters) if p.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their norm, as one vector, is at most `max_norm`. Returns what it was."""
    clipped = _with_gradients(parameters)
    norm = _C.clip_grad_norm_(clipped, max_norm, float(norm_type), error_if_nonfinite)
    return tensor(norm, dtype=clipped[0].dtype if clipped else None)


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    for grad in (parameter.grad for parameter in _with_gradients(parameters)):
        if grad is not None:
            grad.detach().clamp_(-clip_value, clip_value)
