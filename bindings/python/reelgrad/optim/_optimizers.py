"""Optimisers. `foreach` and `fused` change nothing: a step is always one pass over all parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from .. import _C
from .._errors import ArgumentError, refuse
from .._factories import tensor
from .._grad_mode import enable_grad
from .._tensor import Tensor
from .._types import int64
from ..nn._module import clear_gradients

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class Optimizer:
    """What the optimisers share. Changes to the options in `param_groups` apply from the next step on."""

    _create: Callable[[Sequence[Tensor]], _C.Optimizer]
    _buffers: tuple[str, ...]  # in the order of the C++ optimiser

    def __init__(self, params: Params, defaults: Group) -> None:
        if not hasattr(self, "_create"):
            raise NotImplementedError(
                "reelgrad has no optimisers but SGD, Adam, AdamW, RMSprop and their subclasses"
            )
        if isinstance(params, Tensor | set):
            raise TypeError(
                f"params must be an ordered collection of tensors or of dicts, not a {type(params).__name__}"
            )
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self._params: list[list[Tensor]] = []  # as C++ has them
        given: list[Any] = list(params)
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _options(self, group: Group) -> dict[str, float]:
        options = {name: float(group[name]) for name in self.defaults if name != "betas"}
        if "betas" in self.defaults:
            options["beta1"], options["beta2"] = map(float, group["betas"])
        return options

    def _check(self, group: Group) -> None:
        """C++ checks the options in a step, so this takes one with no gradient."""
        probe = self._create([tensor(0.0)])
        probe.set_options([self._options(group)])
        probe.step()
        if group.get("nesterov") and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ArgumentError("SGD: nesterov needs momentum and no dampening")

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        params = [
            p[1] if isinstance(p, tuple) else p for p in ([given] if isinstance(given, Tensor) else given)
        ]
        group = {"params": params, **self.defaults, **param_group} | {"params": params}
        self._check(group)
        if self._params:
            self._native.add_group(params)
        else:
            self._native: _C.Optimizer = self._create(params)
        self._params.append(list(params))
        self.param_groups.append(group)

    def _send_options(self) -> None:
        for group, params in zip(self.param_groups, self._params, strict=False):
            if list(map(id, group["params"])) != list(map(id, params)):
                raise ArgumentError("the parameters of a group cannot be changed; use add_param_group")
        self._native.set_options([self._options(group) for group in self.param_groups])

    def zero_grad(self, set_to_none: bool = True) -> None:
        for params in self._params:
            clear_gradients(params, set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        self._send_options()
        self._native.step()
        return loss

    @property
    def state(self) -> Mapping[Tensor, Mapping[str, Tensor]]:
        """The step count and buffers of each parameter that has been updated. `load_state_dict` sets them."""
        params = [param for group in self._params for param in group]
        states = self.state_dict()["state"].items()
        return MappingProxyType({params[index]: MappingProxyType(state) for index, state in states})

    def state_dict(self) -> dict[str, Any]:
        """In PyTorch's layout. The buffers share the optimiser's memory."""
        flat, state, groups, count = self._native.state_dict(), {}, [], 0
        for group in self.param_groups:
            numbers = list(range(count, count := count + len(group["params"])))
            groups.append(group | {"params": numbers})
            for i in numbers:
                if flat[f"state.{i}.step"]:
                    state[i] = {
                        name: flat[key]
                        for name in ("step", *self._buffers)
                        if (key := f"state.{i}.{name}") in flat
                    }
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes reelgrad's or PyTorch's. If it raises, nothing has changed."""
        saved_groups = state_dict["param_groups"]
        sizes, own_sizes = [len(group["params"]) for group in saved_groups], list(map(len, self._params))
        if sizes != own_sizes:
            raise ArgumentError(
                f"load_state_dict: the groups have {own_sizes} parameters, but {sizes} in the state"
            )
        for group in saved_groups:
            if missing := [name for name in self.defaults if name not in group]:
                raise ArgumentError(
                    f"load_state_dict: the state is not of a {type(self).__name__}: it lacks {missing}"
                )
            self._check(group)
        flat = {
            key: value for key, value in self._native.state_dict().items() if not key.startswith("state.")
        }
        for i, number in enumerate(number for group in saved_groups for number in group["params"]):
            held = {
                name: tensor(value)
                for name, value in state_dict["state"].get(number, {}).items()
                if value is not None
            }
            present = sum(1 << bit for bit, name in enumerate(self._buffers) if name in held)
            entries = {"step": tensor(int(bool(held))), **held, "buffers": tensor(present, dtype=int64)}
            flat |= {f"state.{i}.{name}": value for name, value in entries.items()}
        self._native.load_state_dict(flat)
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            group.update(saved, params=group["params"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"} | {
            "_saved": self.state_dict()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("_saved")
        vars(self).update(state)
        Optimizer.__init__(self, self.param_groups, self.defaults)
        self.load_state_dict(saved)

    def __repr__(self) -> str:
        groups = [group | {"params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"


class SGD(Optimizer):
    _create = staticmethod(_C.sgd)
    _buffers = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        refuse("SGD", differentiable=differentiable)
        options = dict(lr=lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay)
        super().__init__(params, dict(options, nesterov=nesterov, maximize=maximize))


class Adam(Optimizer):
    _create = staticmethod(_C.adam)
    _buffers = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        refuse(type(self).__name__, capturable=capturable, differentiable=differentiable)
        options = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
        super().__init__(params, dict(options, amsgrad=amsgrad, maximize=maximize))


class AdamW(Adam):
    _create = staticmethod(_C.adamw)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **flags: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **flags)


class RMSprop(Optimizer):
    _create = staticmethod(_C.rmsprop)
    _buffers = ("square_avg", "momentum_buffer", "grad_avg")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        refuse("RMSprop", capturable=capturable, differentiable=differentiable)
        options = dict(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)
        super().__init__(params, dict(options, centered=centered, maximize=maximize))
