"""Normalisation of each channel of each sample."""

from ..._tensor import Tensor
from ..._types import Device, dtype
from .. import functional as F
from .batchnorm import _ChannelNorm


class _InstanceNorm(_ChannelNorm):
    _rg_rank: int  # with a batch dimension, which may be left out

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype)
        self._rg_create([num_features], affine, affine and bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (ranks := (self._rg_rank - 1, self._rg_rank)):
            raise self._rg_misfit(input.shape, ranks)
        batch = input if input.ndim == self._rg_rank else input.unsqueeze(0)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        use_input_stats = self.training or not self.track_running_stats
        output = F.instance_norm(batch, *tensors, use_input_stats, self.momentum or 0.0, self.eps)
        return output if batch is input else output.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    _rg_rank = 3


class InstanceNorm2d(_InstanceNorm):
    _rg_rank = 4


class InstanceNorm3d(_InstanceNorm):
    _rg_rank = 5
