"""Normalisation of each channel over a batch."""

from collections.abc import Sequence

from ... import _C
from ..._errors import ArgumentError
from ..._factories import ones, zeros
from ..._tensor import Tensor
from ..._types import Device, dtype, int64
from .. import init
from .normalization import _Affine


class _ChannelNorm(_Affine):
    """May keep running statistics of each channel."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _settings = ("num_features", "eps", "momentum", "affine", "track_running_stats")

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

    def _misfit(self, shape: Sequence[int], ranks: Sequence[int]) -> ArgumentError:
        problem = (
            f"{shape[1]} channels, but the layer has {self.num_features}"
            if len(shape) in ranks
            else f"{len(shape)} dimensions, but must have {' or '.join(map(str, ranks))}"
        )
        return ArgumentError(f"{type(self).__name__}: input {list(shape)} has {problem}")


class _BatchNorm(_ChannelNorm):
    """`weight` and `bias` say which of the two it has. The options after them are those of `F.batch_norm`."""

    _extras = ("biased_running_var", "use_global_stats", "fix_gamma", "relu")
    _ranks: tuple[int, ...]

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
        self.biased_running_var, self.use_global_stats = biased_running_var, use_global_stats
        self.fix_gamma, self.relu = fix_gamma, relu
        self._create([num_features], affine and weight, affine and bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        shape = _C.shape(input)
        if len(shape) not in self._ranks or shape[1] != self.num_features:
            raise self._misfit(shape, self._ranks)
        mean = var = count = None
        if self.track_running_stats or self.use_global_stats or not self.training:
            mean, var = self.running_mean, self.running_var
        if self.training and mean is not None and not self.use_global_stats:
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
            bool(self.biased_running_var),
            bool(self.use_global_stats),
            bool(self.fix_gamma),
            bool(self.relu),
            False,
            count,
        )[0]

    def extra_repr(self) -> str:
        return ", ".join(
            [super().extra_repr(), *(f"{name}=True" for name in self._extras if getattr(self, name))]
        )


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)
