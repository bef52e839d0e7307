"""Normalisation of each channel over a batch."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import _C
from ..._errors import ArgumentError
from ..._factories import ones, zeros
from ..._tensor import Tensor
from ..._types import Device, dtype, int64
from .. import init
from .normalization import _Affine


class _Extras(NamedTuple):
    biased_running_var: bool
    use_global_stats: bool
    fix_gamma: bool
    relu: bool


class _ChannelNorm(_Affine):
    """May keep running statistics of each channel."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _rg_settings = ("num_features", "eps", "momentum", "affine", "track_running_stats")

    def __init__(
        self,
        num_features: int,
        eps: float,
        momentum: float | None,
        affine: bool,
        tracks: bool,
        dtype: dtype | None,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, tracks
        self.register_buffer("running_mean", zeros(num_features, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(num_features, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=int64) if tracks else None)

    def reset_running_stats(self) -> None:
        for buffer, value in (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0):
            if buffer is not None:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _rg_misfit(self, shape: Sequence[int], ranks: Sequence[int]) -> ArgumentError:
        problem = (
            f"{shape[1]} channels, but the layer has {self.num_features}"
            if len(shape) in ranks
            else f"{len(shape)} dimensions, but must have {' or '.join(map(str, ranks))}"
        )
        return ArgumentError(f"{type(self).__name__}: input {list(shape)} has {problem}")


class _BatchNorm(_ChannelNorm):
    """`weight` and `bias` say which of the two it has. The options after them are those of `F.batch_norm`."""

    _rg_ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: dtype | None = None,
        *,
        weight: bool = True,
        bias: bool = True,
        biased_running_var: bool = False,
        use_global_stats: bool = False,
        fix_gamma: bool = False,
        relu: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)
        self._rg_extras = _Extras(*map(bool, (biased_running_var, use_global_stats, fix_gamma, relu)))
        self._rg_create([num_features], affine and weight, affine and bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        shape = _C.shape(input)
        if len(shape) not in self._rg_ranks or shape[1] != self.num_features:
            raise self._rg_misfit(shape, self._rg_ranks)
        mean = var = count = None
        if self.track_running_stats or self._rg_extras.use_global_stats or not self.training:
            mean, var = self.running_mean, self.running_var
        if self.training and mean is not None and not self._rg_extras.use_global_stats:
            count = self.num_batches_tracked
        if (momentum := self.momentum) is None:
            momentum = 1 if count is None else 1 / (count.item() + 1)
        return _C.batch_norm_with_stats(
            input,
            mean,
            var,
            self.weight,
            self.bias,
            bool(self.training),
            momentum,
            self.eps,
            *self._rg_extras,
            False,
            count,
        )[0]

    def extra_repr(self) -> str:
        extras = self._rg_extras._asdict()
        return super().extra_repr() + "".join(f", {name}=True" for name in extras if extras[name])


class BatchNorm1d(_BatchNorm):
    _rg_ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """It also takes the options of `functional.batch_norm`, and `weight=False` or `bias=False`."""

    _rg_ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _rg_ranks = (5,)
