"""Averages of a model's weights over training, which often score better than its last weights."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from .. import _C
from .._factories import tensor
from .._grad_mode import no_grad
from .._tensor import Tensor
from .._types import Device
from ..nn.modules.batchnorm import _BatchNorm
from ..nn.modules.module import Module

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_multi_avg_fn", "update_bn"]

# Each takes the averages, the present values, and how many values have been averaged so far.
Average = Callable[[Tensor, Tensor, Any], Tensor]
AverageAll = Callable[[list[Tensor], list[Tensor], Any], None]


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageAll:
    """An exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay is {decay}, but must be from 0 to 1")
    return lambda averages, values, _: _C.update_averages(averages, values, decay)


def get_swa_multi_avg_fn() -> AverageAll:
    """An average in which all values weigh the same."""
    return lambda averages, values, count: _C.update_averages(averages, values, 1 - 1 / (int(count) + 1))


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    update = get_ema_multi_avg_fn(decay)

    def average(held: Tensor, value: Tensor, count: Any) -> Tensor:
        result = held.detach().clone()
        update([result], [value], count)
        return result

    return average


class AveragedModel(Module):
    """A copy of a model, as `module`, whose weights `update_parameters` moves towards those of the original.
    Buffers are averaged too with `use_buffers`, and else copied."""

    def __init__(
        self,
        model: Module,
        device: Device = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel takes avg_fn or multi_avg_fn, but not both")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", tensor(0))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def _rg_averaged(self, model: Module) -> list[Tensor]:
        return [t.detach() for t in (*model.parameters(), *(model.buffers() if self.use_buffers else ()))]

    def update_parameters(self, model: Module) -> None:
        averages, values = self._rg_averaged(self.module), self._rg_averaged(model)
        with no_grad():
            if self.n_averaged.item() == 0:
                _C.update_averages(averages, values, 0.0)
            elif self.avg_fn is None:
                (self.multi_avg_fn or get_swa_multi_avg_fn())(averages, values, self.n_averaged)
            else:
                for average, value in zip(averages, values, strict=True):
                    average.copy_(self.avg_fn(average, value, self.n_averaged))
            if not self.use_buffers:
                _C.update_averages(list(self.module.buffers()), list(model.buffers()), 0.0)
            self.n_averaged.add_(1)


def update_bn(loader: Iterable[Any], model: Module, device: Device = None) -> None:
    """Estimates the running statistics of each batch norm afresh, in one pass over the loader's inputs."""
    momenta = [(layer, layer.momentum) for layer in model.modules() if isinstance(layer, _BatchNorm)]
    if not momenta:
        return
    was_training = model.training
    try:
        for layer, _ in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        with no_grad():
            for batch in loader:
                model((batch[0] if isinstance(batch, list | tuple) else batch).to(device=device))
    finally:
        for layer, momentum in momenta:
            layer.momentum = momentum
        model.train(was_training)
