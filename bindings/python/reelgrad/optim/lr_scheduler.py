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


def _per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    count = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != count:
        raise ValueError(f"{name} has {len(value)} values for {count} parameter groups")
    return list(value) if isinstance(value, list | tuple) else [value] * count


class LRScheduler:
    """A subclass defines `get_lr`, from `last_epoch` and `base_lrs`."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        for i, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"a schedule cannot resume: parameter group {i} has no 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self._resuming = last_epoch != -1
        self.step()
        self._resuming = False

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} has no get_lr")

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    def step(self) -> None:
        self.last_epoch += 1
        self._last_lr: list[float] = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=False):
            group["lr"] = rate

    def _restart(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.base_lrs, strict=False):
            group["lr"] = rate
        self.last_epoch = -1
        self.step()

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state_dict.items() if name not in self._unsaved})


_LRScheduler = LRScheduler  # PyTorch's older name, which many schedules subclass


class _Curve(LRScheduler):
    """Follows a closed form. As in PyTorch, a change to the rate by anything else is carried along."""

    eta_min = 0.0
    _moves_on_resuming = False  # whether being made with a `last_epoch` counts as a step

    def _rate(self, base: float, steps: int) -> float:
        raise NotImplementedError

    def _next(self, present: float, base: float) -> float:
        before = self._rate(base, self.last_epoch - 1) if self.last_epoch > 0 else base
        after = self._rate(base, self.last_epoch)
        if self._resuming and not self._moves_on_resuming:
            return present
        if present == before or before == self.eta_min:
            return after + (present - before)
        return self.eta_min + (after - self.eta_min) * (present - self.eta_min) / (before - self.eta_min)

    def get_lr(self) -> list[float]:
        return [
            self._next(group["lr"], base)
            for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=False)
        ]


class StepLR(_Curve):
    _moves_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return _C.step_lr(base, steps, self.step_size, self.gamma)


class ExponentialLR(StepLR):
    _moves_on_resuming = False

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Curve):
    _moves_on_resuming = True

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        passed = Counter(self.milestones).items()  # a saved state has a list, or counts
        return _C.step_lr(base, sum(count for step, count in passed if step <= steps), 1, self.gamma)


class LinearLR(_Curve):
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

    def _rate(self, base: float, steps: int) -> float:
        return _C.linear_lr(base, steps, self.start_factor, self.end_factor, self.total_iters)


class CosineAnnealingLR(_Curve):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return _C.cosine_lr(base, steps, self.T_max, self.eta_min)


class ConstantLR(_Curve):
    def __init__(
        self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return base * self.factor if steps < self.total_iters else base


class PolynomialLR(_Curve):
    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return base * math.pow(_C.linear_lr(1, steps, 1, 0, self.total_iters), self.power)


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
        height = (1 + math.cos(math.pi * self.T_cur / self.T_i)) / 2
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def _restart(self) -> None:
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
    _unsaved = ("optimizer", "lr_lambdas")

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
        self._rise, self._fall = (pct_start, anneal_strategy), (div_factor, final_div_factor, three_phase)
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
            fall = self._fall
            if group.get("min_lr"):  # PyTorch's optimisers keep the ends of the curve
                fall = group["max_lr"] / group["initial_lr"], group["initial_lr"] / group["min_lr"], fall[2]
            options: Any = *self._rise, group.get("base_momentum", 0), group.get("max_momentum", 0), *fall
            rate, momentum = _C.one_cycle(group["max_lr"], self.last_epoch, self.total_steps, *options)
            rates.append(rate)
            if self.cycle_momentum:
                group.update(
                    {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
                )
        return rates

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        if phases := state.pop("_schedule_phases", None):  # as PyTorch saves the shape of the curve
            state["_rise"] = (
                (phases[0]["end_step"] + 1) / state["total_steps"],
                state.pop("_anneal_func_type"),
            )
            state["_fall"] = *self._fall[:2], len(phases) == 3
        super().load_state_dict(state)


class SequentialLR(LRScheduler):
    """One schedule after another. The next starts afresh at each milestone."""

    _unsaved = ("optimizer", "_schedulers")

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
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _restart(self) -> None:
        self.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        active = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        (active._restart if self.last_epoch in (0, *self._milestones) else active.step)()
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
        self._rule()  # checks them
        self.min_lrs = _per_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def _rule(self) -> _C.Plateau:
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
        rule, groups = self._rule(), self.optimizer.param_groups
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
