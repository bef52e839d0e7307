"""The optimisers of the C++ library. `foreach` and `fused` change nothing: a step is always one pass."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from .. import _C
from .._errors import ArgumentError, refuse
from .._factories import tensor
from .._grad_mode import enable_grad
from .._tensor import Tensor
from .._types import float64
from .optimizer import Group, Optimizer, Params


class _BuiltIn(Optimizer):
    """The options live in `param_groups`, and the state in C++."""

    _algorithm: str
    _optional: tuple[str, ...] = ()  # the options that PyTorch takes as 0 where a state lacks them

    def __init__(self, params: Params, defaults: Group) -> None:
        self._option_names = tuple(defaults)
        self._params: list[list[Tensor]] = []  # as C++ has them
        super().__init__(params, defaults)

    def _options(self, group: Group) -> dict[str, float]:
        if group.get("differentiable"):
            refuse(type(self).__name__, differentiable=True)
        options = {name: float(group[name]) for name in self._option_names if name != "betas"}
        if "betas" in self._option_names:
            options["beta1"], options["beta2"] = map(float, group["betas"])
        return options

    def _admit(self, group: Group) -> None:
        if self._params:
            self._native.add_group(group["params"], self._options(group))
        else:
            self._native: _C.Optimizer = _C.Optimizer(self._algorithm, group["params"], self._options(group))
        self._params.append(list(group["params"]))

    def _check_groups(self) -> None:
        if len(self.param_groups) != len(self._params):
            raise ArgumentError("parameter groups can only be added with add_param_group")
        for group, params in zip(self.param_groups, self._params, strict=True):
            if list(map(id, group["params"])) != list(map(id, params)):
                raise ArgumentError("the parameters of a group cannot be changed; use add_param_group")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        self._check_groups()
        self._native.step([self._options(group) for group in self.param_groups])
        return loss

    @property
    def state(self) -> Any:
        """The step count and buffers of each parameter that has been updated. `load_state_dict` sets them."""
        self._check_groups()
        flat, names = self._native.state_dict(), ("step", *self._native.buffer_names())
        return MappingProxyType(
            {
                param: MappingProxyType({n: flat[key] for n in names if (key := f"state.{i}.{n}") in flat})
                for i, param in enumerate(self._all_params())
                if flat[f"state.{i}.step"]
            }
        )

    @state.setter
    def state(self, state: Any) -> None:
        self._restore(state, self.param_groups)

    def _restore(self, state: Mapping[Any, Any], groups: list[Group]) -> None:
        self._check_groups()
        groups = [dict.fromkeys(self._optional, False) | group for group in groups]
        flat = {
            key: value for key, value in self._native.state_dict().items() if not key.startswith("state.")
        }
        for g, group in enumerate(groups):
            if missing := [name for name in self._option_names if name not in group]:
                raise ArgumentError(
                    f"load_state_dict: the state is not of a {type(self).__name__}: it lacks {missing}"
                )
            for name, value in self._options(group).items():
                flat[f"param_groups.{g}.{name}"] = tensor(value, dtype=float64)
        buffers = self._native.buffer_names()
        for i, param in enumerate(self._all_params()):
            held = {
                name: value if isinstance(value, Tensor) else tensor(value)
                for name, value in state.get(param, {}).items()
                if value is not None
            }
            present = sum(1 << bit for bit, name in enumerate(buffers) if name in held)
            entries = {"step": tensor(int(bool(held))), **held, "buffers": tensor(present)}
            flat |= {f"state.{i}.{name}": value for name, value in entries.items()}
        self._native.load_state_dict(flat)
        for own, group in zip(self.param_groups, groups, strict=True):
            own.clear()
            own.update(group)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"} | {
            "_saved": self.state_dict()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("_saved")
        vars(self).update(state, _params=[])
        for group in self.param_groups:
            self._admit(group)
        self.load_state_dict(saved)


class SGD(_BuiltIn):
    _algorithm = "sgd"
    _optional = ("nesterov", "maximize")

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


class Adam(_BuiltIn):
    _algorithm = "adam"
    _optional = ("amsgrad", "maximize", "decoupled_weight_decay")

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
        decoupled_weight_decay: bool = False,
    ) -> None:
        refuse(type(self).__name__, capturable=capturable, differentiable=differentiable)
        options = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
        super().__init__(
            params,
            dict(options, amsgrad=amsgrad, maximize=maximize, decoupled_weight_decay=decoupled_weight_decay),
        )


class AdamW(Adam):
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
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **flags)

    def _restore(self, state: Mapping[Any, Any], groups: list[Group]) -> None:
        super()._restore(state, [group | {"decoupled_weight_decay": True} for group in groups])


class RMSprop(_BuiltIn):
    _algorithm = "rmsprop"
    _optional = ("momentum", "centered", "maximize")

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


class Adadelta(_BuiltIn):
    _algorithm = "adadelta"
    _optional = ("maximize",)

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        refuse("Adadelta", capturable=capturable, differentiable=differentiable)
        super().__init__(params, dict(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize))
