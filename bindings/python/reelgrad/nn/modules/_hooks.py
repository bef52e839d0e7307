"""Functions that a module calls around its forward and backward pass."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ... import _C
from ..._errors import AutogradError
from ..._hooks import RemovableHandle
from ..._tensor import Tensor
from ...autograd import Function

Values = tuple[Any, ...]
_numbers = itertools.count()


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


def add_hook(hooks: dict[int, Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    # A module from another process may hold higher numbers than this one has given out.
    number = max(next(_numbers), max(hooks, default=0) + 1)
    later = list(hooks) if prepend else []
    hooks[number] = hook
    for other in later:
        hooks[other] = hooks.pop(other)
    return RemovableHandle(partial(dict.pop, hooks, number, None))  # a copy of it acts on the copied module


def _as_tuple(values: Any) -> Values:
    return values if isinstance(values, tuple) else (values,)


class _Gate(Function):
    """Hands the gradients of some tensors to a function, all at once. It copies the tensors, so that an
    in-place op on one side of it leaves the other alone."""

    @staticmethod
    def forward(ctx: Any, on_gradients: Callable[[Values], Values], *tensors: Tensor) -> Values:
        ctx.on_gradients = on_gradients
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Values:
        return None, *ctx.on_gradients(gradients)


def _recorded_places(values: Values) -> list[int]:
    return [i for i, value in enumerate(values) if isinstance(value, Tensor) and _C.is_recorded(value)]


def _gated(values: Values, on_gradients: Callable[[Values], Values]) -> Values:
    """`on_gradients` sees, and returns, a gradient or None for each of `values`."""
    places, count = _recorded_places(values), len(values)
    if not places:
        return values

    def on_some(gradients: Values) -> Values:
        changed = on_gradients(tuple(map(dict(zip(places, gradients, strict=True)).get, range(count))))
        return tuple(changed[i] for i in places)

    passed = dict(zip(places, _Gate.apply(on_some, *(values[i] for i in places)), strict=True))
    merged = (passed.get(i, value) for i, value in enumerate(values))
    return getattr(values, "_make", tuple)(merged)


class _BackwardHooks:
    """Those of one call of a module."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.before, self.after = (
            list(hooks.values()) for hooks in (module._backward_pre_hooks, module._backward_hooks)
        )
        self.grad_output: Values | None = None

    def gate_inputs(self, args: Values) -> Values:
        self.input_count, self.inputs_get_gradients = len(args), bool(_recorded_places(args))
        return _gated(args, self._on_inputs)

    def gate_outputs(self, output: Any) -> Any:
        gated = _gated(_as_tuple(output), self._on_outputs)
        return gated if isinstance(output, tuple) else gated[0]

    def _run(self, hooks: Sequence[Hook], gradients: Values, *others: Values) -> Values:
        for hook in hooks:
            if (changed := hook.function(self.module, gradients, *others)) is None:
                continue
            if not isinstance(changed, tuple | list) or len(changed) != len(gradients):
                raise AutogradError(
                    f"a backward hook of {type(self.module).__name__} must return None, "
                    f"or a tuple of {len(gradients)} gradients"
                )
            gradients = tuple(changed)
        return gradients

    def _on_outputs(self, gradients: Values) -> Values:
        self.grad_output = gradients = self._run(self.before, gradients)
        if not self.inputs_get_gradients:
            self._on_inputs((None,) * self.input_count)
        return gradients

    def _on_inputs(self, gradients: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None
        # A second derivative can reach the inputs without passing the outputs.
        return gradients if grad_output is None else self._run(self.after, gradients, grad_output)


def call_with_hooks(module: Any, args: Values, kwargs: dict[str, Any]) -> Any:
    def after(hook: Hook, output: Any) -> Any:
        changed = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
        return output if changed is None else changed

    backward = _BackwardHooks(module) if module._backward_hooks or module._backward_pre_hooks else None
    try:
        for hook in tuple(module._forward_pre_hooks.values()):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (changed := hook.function(module, args)) is not None:
                args = _as_tuple(changed)
        if backward:
            args = backward.gate_inputs(args)
        output = module.forward(*args, **kwargs)
    except Exception:
        for hook in tuple(module._forward_hooks.values()):
            if hook.always_call:
                after(hook, None)
        raise
    for hook in tuple(module._forward_hooks.values()):
        output = after(hook, output)
    return backward.gate_outputs(output) if backward else output
