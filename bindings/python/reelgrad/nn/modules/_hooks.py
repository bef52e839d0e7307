"""Functions that a module calls around its forward and backward pass."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ... import _C
from ..._errors import AutogradError
from ..._hooks import RemovableHandle
from ..._tensor import Tensor

Values = tuple[Any, ...]
Tensors = Sequence[Tensor | None]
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


def _recorded(values: Values) -> list[Tensor | None]:
    return [value if isinstance(value, Tensor) and _C.is_recorded(value) else None for value in values]


def _replaced(values: Values, tensors: Tensors) -> Values:
    merged = (value if tensor is None else tensor for value, tensor in zip(values, tensors, strict=True))
    return getattr(values, "_make", tuple)(merged)


def _run_backward_hook(hook: Hook, module: Any, gradients: Tensors, *others: Tensors) -> Tensors:
    changed = hook.function(module, tuple(gradients), *map(tuple, others))
    if changed is not None and not isinstance(changed, tuple | list):
        raise AutogradError(f"a backward hook of {type(module).__name__} must return None or a tuple")
    return gradients if changed is None else changed


def call_with_hooks(module: Any, args: Values, kwargs: dict[str, Any]) -> Any:
    output: Any = None
    called: set[int] = set()

    def run_forward_hooks(after_error: bool) -> None:
        nonlocal output
        for number, hook in tuple(module._forward_hooks.items()):
            if number not in called and (hook.always_call or not after_error):
                called.add(number)
                changed = hook.function(module, args, *([kwargs] if hook.with_kwargs else []), output)
                output = output if changed is None else changed

    def forward(inputs: Tensors) -> Tensors:
        nonlocal args, output
        args = _replaced(args, inputs)
        output = module.forward(*args, **kwargs)
        run_forward_hooks(after_error=False)
        return _recorded(_as_tuple(output))

    before, after = (
        [partial(_run_backward_hook, hook, module) for hook in hooks.values()]
        for hooks in (module._backward_pre_hooks, module._backward_hooks)
    )
    try:
        for hook in tuple(module._forward_pre_hooks.values()):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (changed := hook.function(module, args)) is not None:
                args = _as_tuple(changed)
        if not before and not after:
            forward([None] * len(args))
            return output
        watched = _C.call_with_backward_hooks(forward, _recorded(args), before, after)
    except Exception:
        run_forward_hooks(after_error=True)
        raise
    outputs = _replaced(_as_tuple(output), watched)
    return outputs if isinstance(output, tuple) else outputs[0]
