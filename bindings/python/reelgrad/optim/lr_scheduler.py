"""Schedules for the rate. Making one sets the rates of step 0."""

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _C
from ._optimizers import Optimizer

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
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
        vars(self).update(state_dict)


class _Curve(LRScheduler):
    """Follows a closed form. As in PyTorch, a change to the rate by anything else is carried along."""

    eta_min = 0.0

    def _rate(self, base: float, steps: int) -> float:
        raise NotImplementedError

    def _next(self, present: float, base: float) -> float:
        before = self._rate(base, self.last_epoch - 1) if self.last_epoch > 0 else base
        after = self._rate(base, self.last_epoch)
        if self._resuming or present == before or before == self.eta_min:
            return after
        return self.eta_min + (after - self.eta_min) * (present - self.eta_min) / (before - self.eta_min)

    def get_lr(self) -> list[float]:
        return [
            self._next(group["lr"], base)
            for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=False)
        ]


class StepLR(_Curve):
    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return _C.step_lr(base, steps, self.step_size, self.gamma)


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Curve):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _rate(self, base: float, steps: int) -> float:
        return _C.step_lr(base, bisect.bisect_right(self.milestones, steps), 1, self.gamma)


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
            options: Any = *self._rise, group["base_momentum"], group["max_momentum"], *self._fall
            rate, momentum = _C.one_cycle(group["max_lr"], self.last_epoch, self.total_steps, *options)
            rates.append(rate)
            if self.cycle_momentum:
                group.update(
                    {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}
                )
        return rates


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
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
