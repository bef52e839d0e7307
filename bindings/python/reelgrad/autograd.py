"""Gradients as values, custom functions and gradient checks."""

from collections.abc import Callable, Sequence
from typing import Any

from . import _C
from ._errors import AutogradError, refuse
from ._factories import ones_like, zeros, zeros_like
from ._grad_mode import detect_anomaly, enable_grad, no_grad, set_detect_anomaly
from ._tensor import Tensor
from ._types import as_list

__all__ = [
    "Function",
    "FunctionCtx",
    "Variable",
    "backward",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "set_detect_anomaly",
]

Tensors = Tensor | Sequence[Tensor]


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors or ())


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the sum of `outputs` for each of `inputs`. No `.grad` changes."""
    refuse("grad", is_grads_batched=is_grads_batched)
    wanted, may_be_unused = _listed(inputs), bool(allow_unused or materialize_grads)
    found = _C.grad(
        _listed(outputs), wanted, _listed(grad_outputs), bool(retain_graph), create_graph, may_be_unused
    )
    return tuple(
        zeros_like(x) if g is None and materialize_grads else g for x, g in zip(wanted, found, strict=True)
    )


def backward(
    tensors: Tensors,
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """One backward pass from several tensors."""
    outputs = _listed(tensors)
    seeds = _listed(grad_tensors) or [None] * len(outputs)
    for i, (output, seed) in enumerate(zip(outputs, seeds, strict=True)):
        if not output.requires_grad or (seed is None and output.numel() != 1):
            raise AutogradError(
                f"backward: tensor {i} must require a gradient, and be given one or have 1 element"
            )
        seeds[i] = ones_like(output) if seed is None else seed
    with enable_grad():
        (joint,) = _C.record("backward", outputs, [], [zeros(())], lambda *_: seeds)
    joint.backward(None, retain_graph, create_graph, inputs)


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """How scripts once made a leaf."""
    return data.detach().requires_grad_(requires_grad)


class FunctionCtx:
    """What a `Function`'s forward leaves for its backward, which may include attributes of your own."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constants = outputs


def _fitted(gradient: Any, shape: Sequence[int], dtype: object) -> Any:
    """As PyTorch does, sums a gradient over what broadcasting stretched, and converts it."""
    if gradient is None:
        return None
    if not isinstance(gradient, Tensor):
        raise TypeError(f"backward must return tensors or None, not a {type(gradient).__name__}")
    added = gradient.ndim - len(shape)
    if added >= 0 and gradient.shape != shape:
        dims = [d for d in range(gradient.ndim) if d < added or shape[d - added] == 1]
        summed = gradient.sum(dims, keepdim=True) if dims else gradient
        gradient = summed.reshape(summed.shape[added:])
    return gradient.to(dtype)


class Function:
    """An op of your own: give a subclass static `forward` and `backward` methods, and call `apply`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = FunctionCtx(tuple(isinstance(arg, Tensor) and _C.is_recorded(arg) for arg in args))
        with no_grad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
            else:
                result = cls.forward(ctx, *args)
        results = list(result) if isinstance(result, tuple) else [result]
        # The rule keeps no tensor alive, or a graph would hold itself.
        saved, constants, ctx.saved_tensors, ctx._constants = (
            ctx.saved_tensors,
            set(map(id, ctx._constants)),
            (),
            (),
        )
        inputs = {i: (arg.shape, arg.dtype) for i, arg in enumerate(args) if isinstance(arg, Tensor)}
        outputs = [i for i, value in enumerate(results) if isinstance(value, Tensor)]
        argument_count, result_count = len(args), len(results)

        def rule(incoming: Sequence[Tensor], kept: Sequence[Any]) -> list[Tensor | None]:
            ctx.saved_tensors = tuple(kept)
            try:
                returned = cls.backward(
                    ctx, *map(dict(zip(outputs, incoming, strict=True)).get, range(result_count))
                )
            finally:
                ctx.saved_tensors = ()
            gradients = as_list(returned) or [None]
            if len(gradients) < argument_count or any(g is not None for g in gradients[argument_count:]):
                raise AutogradError(
                    f"{cls.__name__}.backward returned {len(gradients)} gradients for {argument_count} inputs"
                )
            return [_fitted(gradients[i], *kind) for i, kind in inputs.items()]

        recorded = _C.record(
            cls.__name__, [args[i] for i in inputs], saved, [results[i] for i in outputs], rule
        )
        for i, output in zip(outputs, recorded, strict=True):
            results[i] = output.detach() if id(results[i]) in constants else output
        return tuple(results) if isinstance(result, tuple) else results[0]


def _check(func: Callable[..., Any], inputs: Any, *options: Any) -> bool:
    arguments = as_list(inputs)
    checked = [
        i for i, argument in enumerate(arguments) if isinstance(argument, Tensor) and argument.requires_grad
    ]

    def call(tensors: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(checked, tensors, strict=True))
        outputs = as_list(func(*(given.get(i, argument) for i, argument in enumerate(arguments))))
        return [output for output in outputs if isinstance(output, Tensor)]

    return _C.gradcheck(call, [arguments[i] for i in checked], *options)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Compares the gradients for those `inputs` that require one with central differences."""
    return _check(func, inputs, False, eps, atol, rtol, raise_exception, fast_mode)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: None = None,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """The same for second derivatives."""
    refuse("gradgradcheck", grad_outputs=grad_outputs)
    return _check(func, inputs, True, eps, atol, rtol, raise_exception, fast_mode)
