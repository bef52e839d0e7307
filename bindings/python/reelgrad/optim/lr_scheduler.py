"""Schedules for the rate. Making one sets the rates of step 0."""

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

from .. import _C
from .optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


Recurrence = Callable[[float, float, int], float]  # from the rate, the initial rate and the step


def _per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    count = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != count:
        raise ValueError(f"{name} has {len(value)} values for {count} parameter groups")
    return list(value) if isinstance(value, list | tuple) else [value] * count


class LRScheduler:
    """A subclass defines `get_lr`, from `last_epoch` and `base_lrs`."""

    _rg_unsaved: tuple[str, ...] = ("optimizer",)
    _is_initial = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for i, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"a schedule cannot resume: parameter group {i} has no 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self._is_initial = True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self) -> None:
        added: list[Any] = self.optimizer.param_groups[len(self.base_lrs) :]
        self.base_lrs = self.base_lrs + [group.setdefault("initial_lr", group["lr"]) for group in added]
        self.last_epoch += 1
        self._last_lr: list[float] = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def _rg_restart(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            group["lr"] = rate
        self.last_epoch = -1
        self.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._rg_unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state_dict.items() if name not in self._rg_unsaved})


_LRScheduler = LRScheduler  # PyTorch's older name, which many schedules subclass


class _Recurrent(LRScheduler):
    """Changes the rates that it finds, by one of the library's recurrences."""

    _rg_moves_on_resuming = False  # whether being made with a `last_epoch` counts as a step

    def _rg_recurrence(self) -> Recurrence:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        rates, next_rate = [group["lr"] for group in self.optimizer.param_groups], self._rg_recurrence()
        if self._is_initial and self.last_epoch > 0 and not self._rg_moves_on_resuming:
            return rates
        return [next_rate(*pair, self.last_epoch) for pair in zip(rates, self.base_lrs, strict=True)]


class StepLR(_Recurrent):
    _rg_moves_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.step_recurrence(self.step_size, self.gamma)


class ExponentialLR(_Recurrent):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.step_recurrence(1, self.gamma)


class MultiStepLR(_Recurrent):
    _rg_moves_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        milestones = Counter(self.milestones).elements()  # a saved state has a list, or counts
        return _C.multi_step_recurrence([int(step) for step in milestones if step == int(step)], self.gamma)


class LinearLR(_Recurrent):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.linear_recurrence(self.start_factor, self.end_factor, self.total_iters)


class CosineAnnealingLR(_Recurrent):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.cosine_recurrence(self.T_max, self.eta_min)


class ConstantLR(_Recurrent):
    _rg_moves_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.constant_recurrence(self.factor, self.total_iters)


class PolynomialLR(_Recurrent):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _rg_recurrence(self) -> Recurrence:
        return _C.polynomial_recurrence(self.total_iters, self.power)


class CosineAnnealingWarmRestarts(LRScheduler):
    """A cosine over `T_0` steps, then one that is `T_mult` times as long, and so on."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"CosineAnnealingWarmRestarts: T_0 {T_0} and T_mult {T_mult} must be at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of the present cosine
        self.T_cur: float = last_epoch  # the place in it
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_C.cosine_lr(base, self.T_cur, self.T_i, self.eta_min) for base in self.base_lrs]

    def _rg_restart(self) -> None:
        self.step(0)

    def step(self, epoch: float | None = None) -> None:
        """`epoch`, which may be a fraction, says where to go instead of one step on."""
        if epoch is None:
            self.T_cur += 1
        else:
            self.T_cur, self.T_i, self.last_epoch = epoch, self.T_0, math.floor(epoch) - 1
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step()


class LambdaLR(LRScheduler):
    _rg_unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | list[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            base * factor(self.last_epoch)
            for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]


_OLD_ONE_CYCLE_KEYS = {"_rise": "_rg_rise", "_fall": "_rg_fall"}  # of states stored before version 0.3


class OneCycleLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        self.total_steps, self.cycle_momentum = total_steps, cycle_momentum
        self._rg_rise, self._rg_fall = (
            (pct_start, anneal_strategy),
            (div_factor, final_div_factor, three_phase),
        )
        if last_epoch == -1:
            for name, values in (
                ("max_lr", max_lr),
                ("base_momentum", base_momentum),
                ("max_momentum", max_momentum),
            ):
                for group, value in zip(
                    optimizer.param_groups, _per_group(name, values, optimizer), strict=True
                ):
                    group[name] = value
                    group["initial_lr"] = group["max_lr"] / div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Sets the momentum too."""
        rates = []
        for group in self.optimizer.param_groups:
            fall = self._rg_fall
            if group.get("min_lr"):  # PyTorch's optimisers keep the ends of the curve
                fall = group["max_lr"] / group["initial_lr"], group["initial_lr"] / group["min_lr"], fall[2]
            options: Any = *self._rg_rise, group.get("base_momentum", 0), group.get("max_momentum", 0), *fall
            rate, momentum = _C.one_cycle(group["max_lr"], self.last_epoch, self.total_steps, *options)
            rates.append(rate)
            if self.cycle_momentum:
                group.update(
                    {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
                )
        return rates

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = {_OLD_ONE_CYCLE_KEYS.get(key, key): value for key, value in state_dict.items()}
        if phases := state.pop("_schedule_phases", None):  # as PyTorch saves the shape of the curve
            state["_rg_rise"] = (
                (phases[0]["end_step"] + 1) / state["total_steps"],
                state.pop("_anneal_func_type"),
            )
            state["_rg_fall"] = *self._rg_fall[:2], len(phases) == 3
        super().load_state_dict(state)


class SequentialLR(LRScheduler):
    """One schedule after another. The next starts afresh at each milestone."""

    _rg_unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or any(
            part.optimizer is not optimizer for part in schedulers
        ):
            raise ValueError(
                "SequentialLR needs schedules of its own optimiser, and a milestone between each two"
            )
        self.optimizer, self._schedulers, self._milestones = optimizer, list(schedulers), list(milestones)
        self._rg_restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _rg_restart(self) -> None:
        self.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        active = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        (active._rg_restart if self.last_epoch in (0, *self._milestones) else active.step)()
        self._last_lr = active.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            part.load_state_dict(state)
        super().load_state_dict(state_dict)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self.optimizer, self.mode, self.factor, self.patience = optimizer, mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = (
            threshold,
            threshold_mode,
            cooldown,
            eps,
        )
        self._rg_rule()  # checks them
        self.min_lrs = _per_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def _rg_rule(self) -> _C.Plateau:
        return _C.Plateau(
            self.mode,
            self.factor,
            self.patience,
            self.threshold,
            self.threshold_mode,
            self.cooldown,
            self.eps,
        )

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        rule, groups = self._rg_rule(), self.optimizer.param_groups
        if len(self.min_lrs) != len(groups):
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = _per_group("min_lr", given, self.optimizer)
        reduce, self.best, self.num_bad_epochs, self.cooldown_counter = rule.observe(
            float(metrics), self.best, self.num_bad_epochs, self.cooldown_counter
        )
        self.last_epoch += 1
        if reduce:
            for group, least in zip(groups, self.min_lrs, strict=True):
                group["lr"] = rule.reduced(group["lr"], least)
        self._last_lr = [group["lr"] for group in groups]
