"""What every optimiser shares: groups of parameters, their options, and a state that saves and loads."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._errors import ArgumentError
from .._factories import tensor
from .._tensor import Tensor
from ..nn.modules.module import clear_gradients

__all__ = ["Optimizer", "required"]

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]

required: Any = object()  # as a default, an option that each group must give


def _copy_for(param: Tensor, name: str, value: Any) -> Any:
    """An entry of a loaded state. Floating-point tensors but the step count take the parameter's dtype."""
    if isinstance(value, Mapping):
        return {key: _copy_for(param, key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_copy_for(param, name, item) for item in value)
    if not hasattr(value, "detach"):
        return copy.deepcopy(value)
    held = value.detach().clone() if isinstance(value, Tensor) else tensor(value.detach())
    return held.to(param.dtype) if held.is_floating_point() and name != "step" else held


class Optimizer:
    """A subclass passes its default options to `__init__`, and defines `step`. What it keeps in
    `self.state[param]` is saved and loaded. Changes to `param_groups` apply from the next step on."""

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor | set):
            raise TypeError(
                f"params must be an ordered collection of tensors or of dicts, not a {type(params).__name__}"
            )
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: Any = defaultdict(dict)
        given: list[Any] = list(params)
        if not given:
            raise ArgumentError(f"{type(self).__name__}: the list of parameters is empty")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _rg_all_params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _rg_admit(self, group: Group) -> None:
        """Raises if the group cannot be added."""
        name, seen = type(self).__name__, set(map(id, self._rg_all_params()))
        if lacking := [option for option, value in group.items() if value is required]:
            raise ArgumentError(f"{name}: a parameter group lacks {', '.join(lacking)}")
        for i, param in enumerate(group["params"]):
            if not isinstance(param, Tensor):
                raise TypeError(f"{name}: parameter {i} is a {type(param).__name__}, not a tensor")
            if not param.is_leaf or id(param) in seen:
                problem = "listed twice" if param.is_leaf else "the result of an op, so it gets no gradient"
                raise ArgumentError(f"{name}: parameter {i} {list(param.shape)} is {problem}")
            seen.add(id(param))

    def add_param_group(self, param_group: Group) -> None:
        """The dictionary itself becomes the group, with the defaults for what it leaves out."""
        given = param_group["params"]
        params = [
            p[1] if isinstance(p, tuple) else p for p in ([given] if isinstance(given, Tensor) else given)
        ]
        group = self.defaults | param_group | {"params": params}
        self._rg_admit(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"], set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no step")

    def state_dict(self) -> dict[str, Any]:
        """In PyTorch's layout. The tensors share the optimiser's memory."""
        numbers = {id(param): i for i, param in enumerate(self._rg_all_params())}
        return {
            "state": {
                numbers[id(key)] if isinstance(key, Tensor) else key: dict(held)
                if isinstance(held, Mapping)
                else held
                for key, held in self.state.items()
            },
            "param_groups": [
                group | {"params": [numbers[id(param)] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes reelgrad's or PyTorch's. If it raises, nothing has changed."""
        groups = [dict(group) for group in state_dict["param_groups"]]
        sizes, own_sizes = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if sizes != own_sizes:
            raise ArgumentError(
                f"load_state_dict: the groups have {own_sizes} parameters, but {sizes} in the state"
            )
        numbers = [number for group in groups for number in group["params"]]
        params = dict(zip(numbers, self._rg_all_params(), strict=True))
        state: Any = defaultdict(dict)
        for key, held in state_dict["state"].items():
            state[params.get(key, key)] = _copy_for(params[key], "", held) if key in params else held
        for group, own in zip(groups, self.param_groups, strict=True):
            group["params"] = own["params"]
        # As in PyTorch, a subclass overrides __setstate__ to fill in what older states lack.
        self.__setstate__({"state": state, "param_groups": groups})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        groups = [group | {"params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({groups})"
