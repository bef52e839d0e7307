"""The optimisers of the C++ library. `foreach` and `fused` change nothing: a step is always one pass."""

from collections.abc import Callable
from typing import Any

from .. import _C
from .._errors import ArgumentError, refuse
from .._factories import tensor
from .._grad_mode import enable_grad
from .._tensor import Tensor
from .optimizer import Group, Optimizer, Params


class _BuiltIn(Optimizer):
    """Each step hands `param_groups` and `state` to the library as they are then, so any change counts."""

    _rg_algorithm: str
    _rg_optional: tuple[str, ...] = ()  # the options that PyTorch takes as 0 where a state lacks them

    def __init__(self, params: Params, defaults: Group) -> None:
        self._rg_option_names = tuple(defaults)
        super().__init__(params, defaults)

    def _rg_translated(self, group: Group) -> tuple[list[Tensor], dict[str, float]]:
        if group.get("differentiable"):
            refuse(type(self).__name__, differentiable=True)
        if missing := [name for name in self._rg_option_names if name not in group]:
            raise ArgumentError(f"a parameter group is not of a {type(self).__name__}: it lacks {missing}")
        options = {name: float(group[name]) for name in self._rg_option_names if name != "betas"}
        if "betas" in self._rg_option_names:
            options["beta1"], options["beta2"] = map(float, group["betas"])
        return group["params"], options

    def _rg_admit(self, group: Group) -> None:
        super()._rg_admit(group)
        self._rg_check(group, {})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        if params := self._rg_all_params():
            states = [self.state.get(param, {}) for param in params]
            groups = [self._rg_translated(group) for group in self.param_groups if group["params"]]
            _C.optimizer_step(self._rg_algorithm, groups, states)
            self.state.update((param, held) for param, held in zip(params, states, strict=True) if held)
        return loss

    def __setstate__(self, state: dict[str, Any]) -> None:
        for group in state["param_groups"]:
            group.update(dict.fromkeys(self._rg_optional, False) | group)
        if "param_groups" in vars(self):  # loading, not unpickling
            for group in state["param_groups"]:
                self._rg_check(group, state["state"])
        super().__setstate__(state)

    def _rg_check(self, group: Group, states: dict[Tensor, Any]) -> None:
        if group["params"]:
            _C.check_optimizer(self._rg_algorithm, [self._rg_translated(group)])
        for param in group["params"]:
            for name, value in states.get(param, {}).items():
                if name == "step" and not isinstance(value, Tensor):
                    states[param][name] = tensor(float(value))
                elif name != "step" and isinstance(value, Tensor) and value.shape != param.shape:
                    raise ArgumentError(
                        f"the state's {name} is {list(value.shape)}, but its parameter {list(param.shape)}"
                    )


class SGD(_BuiltIn):
    _rg_algorithm = "sgd"
    _rg_optional = ("nesterov", "maximize")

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
    _rg_algorithm = "adam"
    _rg_optional = ("amsgrad", "maximize", "decoupled_weight_decay")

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True


class RMSprop(_BuiltIn):
    _rg_algorithm = "rmsprop"
    _rg_optional = ("momentum", "centered", "maximize")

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
    _rg_algorithm = "adadelta"
    _rg_optional = ("maximize",)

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
