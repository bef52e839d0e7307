"""Layers with weights."""

from typing import Any

from .. import _C
from .._grad_mode import no_grad
from .._tensor import Tensor
from .._types import Device, as_list, dtype
from ._native import NativeLayer
from .functional import Padding, Sizes
from .parameter import Parameter


def _per_dimension(value: Any, dimensions: int) -> Any:
    return (
        value
        if isinstance(value, str)
        else tuple(as_list(value) * (dimensions if len(as_list(value)) == 1 else 1))
    )


class _WeightedLayer(NativeLayer):
    weight: Parameter
    bias: Parameter | None

    def _create(self, bias: bool) -> _C.Layer:
        raise NotImplementedError

    def _initialise(self, bias: bool, device: Device, dtype: dtype | None) -> None:
        self.register_parameter("weight", None)
        self.register_parameter("bias", None)
        self._adopt(self._create(bool(bias)), device, dtype)

    def _build(self) -> _C.Layer:
        return self._create(self.bias is not None)

    def reset_parameters(self) -> None:
        with no_grad():
            for name, fresh in self._build().tensors():
                getattr(self, name).copy_(fresh)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(_WeightedLayer):
    _settings = ("in_features", "out_features")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._initialise(bias, device, dtype)

    def _create(self, bias: bool) -> _C.Layer:
        return _C.linear_layer(self.in_features, self.out_features, bias)


class _ConvNd(_WeightedLayer):
    _settings: tuple[str, ...] = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
        "padding_mode",
    )
    _dimensions = 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups, self.padding_mode = (
            in_channels,
            out_channels,
            groups,
            padding_mode,
        )
        self.kernel_size, self.stride, self.padding, self.dilation = (
            _per_dimension(value, self._dimensions) for value in (kernel_size, stride, padding, dilation)
        )
        self._initialise(bias, device, dtype)

    def _create(self, bias: bool) -> _C.Layer:
        create = _C.conv1d_layer if self._dimensions == 1 else _C.conv2d_layer
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return create(self.in_channels, self.out_channels, *window, self.groups, bias, self.padding_mode)


class Conv1d(_ConvNd):
    """`padding=((left, right),)` pads each side by itself."""

    _dimensions = 1


class Conv2d(_ConvNd):
    """`padding=((top, bottom), (left, right))` pads each side by itself."""


class ConvTranspose2d(_ConvNd):
    _settings = (*_ConvNd._settings, "output_padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: dtype | None = None,
    ) -> None:
        self.output_padding = _per_dimension(output_padding, 2)
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _create(self, bias: bool) -> _C.Layer:
        if self.padding_mode != "zeros":
            raise ValueError(f"ConvTranspose2d: padding_mode is {self.padding_mode!r}, but must be 'zeros'")
        window = self.kernel_size, self.stride, self.padding, self.output_padding
        return _C.conv_transpose2d_layer(
            self.in_channels, self.out_channels, *window, self.groups, bias, self.dilation
        )


class _BatchNorm(NativeLayer):
    """`weight` and `bias` say which of the two it has. The options after them are those of `F.batch_norm`."""

    weight: Parameter | None
    bias: Parameter | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _settings = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _extras = ("biased_running_var", "use_global_stats", "fix_gamma", "relu")
    _dimensions: int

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
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.biased_running_var, self.use_global_stats = biased_running_var, use_global_stats
        self.fix_gamma, self.relu = fix_gamma, relu
        for name in "weight", "bias":
            self.register_parameter(name, None)
        for name in "running_mean", "running_var", "num_batches_tracked":
            self.register_buffer(name, None)
        self._adopt(self._create(affine and weight, affine and bias, track_running_stats), device, dtype)

    def _create(self, *has_tensors: bool) -> _C.Layer:
        flags = (*has_tensors, self.track_running_stats, *(getattr(self, name) for name in self._extras))
        return _C.batch_norm_layer(
            self._dimensions, self.num_features, self.eps, self.momentum, *map(bool, flags)
        )

    def _build(self) -> _C.Layer:
        return self._create(self.weight is not None, self.bias is not None, self.running_mean is not None)

    def _reset(self, *names: str) -> None:
        for name, fresh in self._build().tensors():
            if name in names:
                getattr(self, name).detach().copy_(fresh.detach())

    def reset_running_stats(self) -> None:
        self._reset(*self._buffers)

    def reset_parameters(self) -> None:
        self._reset(*self._buffers, *self._parameters)

    def extra_repr(self) -> str:
        return ", ".join(
            [super().extra_repr(), *(f"{name}=True" for name in self._extras if getattr(self, name))]
        )


class BatchNorm1d(_BatchNorm):
    _dimensions = 1


class BatchNorm2d(_BatchNorm):
    _dimensions = 2


class BatchNorm3d(_BatchNorm):
    _dimensions = 3
