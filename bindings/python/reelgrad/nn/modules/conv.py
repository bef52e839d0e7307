"""Convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ArgumentError
from ..._tensor import Tensor
from ..._types import Device, as_list, dtype
from .. import functional as F
from ..functional import Padding, Sizes
from .linear import _WeightedLayer

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(_WeightedLayer):
    _rg_settings: tuple[str, ...] = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
        "padding_mode",
    )
    _rg_dimensions: int
    _rg_convolve: Callable[..., Tensor]
    transposed = False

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
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = self._rg_per_dimension("kernel_size", kernel_size)
        self.stride = self._rg_per_dimension("stride", stride)
        self.padding = padding if padding in ("same", "valid") else self._rg_per_dimension("padding", padding)
        self.dilation = self._rg_per_dimension("dilation", dilation)
        self.padding_mode = padding_mode
        self._rg_check()
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        shape = first, second // groups, *self.kernel_size
        self._rg_create(shape, out_channels if bias else None, device, dtype)

    def _rg_per_dimension(self, name: str, value: Any) -> Any:
        values = as_list(value)
        if isinstance(value, str) or len(values) not in (1, self._rg_dimensions):
            raise ArgumentError(
                f"{type(self).__name__}: {name} is {value!r}, "
                f"but must be a number or have {self._rg_dimensions} entries"
            )
        return tuple(values * (self._rg_dimensions // len(values)))

    def _rg_check(self) -> None:
        name, channels = type(self).__name__, (self.in_channels, self.out_channels)
        if min(self.groups, *channels) <= 0 or any(count % self.groups for count in channels):
            raise ArgumentError(
                f"{name}: the channel counts {channels[0]} and {channels[1]} "
                f"must be positive multiples of groups={self.groups}"
            )
        if min(self.kernel_size) <= 0:
            raise ArgumentError(f"{name}: kernel size {list(self.kernel_size)} must be positive")
        if self.padding_mode not in (modes := _PADDING_MODES[: 1 if self.transposed else None]):
            raise ArgumentError(f"{name}: padding_mode is {self.padding_mode!r}, but must be one of {modes}")

    def _rg_pad_amounts(self) -> list[int]:
        """As `F.pad` takes them."""
        if self.padding == "same":
            if set(as_list(self.stride)) != {1}:
                raise ArgumentError(f"a convolution with same padding needs stride 1, but has {self.stride}")
            dilations = self._rg_per_dimension("dilation", self.dilation)
            totals = [step * (size - 1) for step, size in zip(dilations, self.kernel_size, strict=True)]
            ends = [[total // 2, total - total // 2] for total in totals]
        else:
            entries = self._rg_per_dimension("padding", 0 if self.padding == "valid" else self.padding)
            ends = [list(entry) if isinstance(entry, Sequence) else [entry, entry] for entry in entries]
        return [amount for pair in reversed(ends) for amount in pair]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """PyTorch's name, which subclasses that transform their weights call."""
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._rg_pad_amounts(), self.padding_mode), 0
        return self._rg_convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_ConvNd):
    """`padding=((left, right),)` pads each side by itself."""

    _rg_dimensions, _rg_convolve = 1, staticmethod(F.conv1d)


class Conv2d(_ConvNd):
    """`padding=((top, bottom), (left, right))` pads each side by itself."""

    _rg_dimensions, _rg_convolve = 2, staticmethod(F.conv2d)


class Conv3d(_ConvNd):
    _rg_dimensions, _rg_convolve = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    _rg_settings = (*_ConvNd._rg_settings, "output_padding")
    transposed = True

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
        self.output_padding = self._rg_per_dimension("output_padding", output_padding)
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)

    def _rg_padding_for(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        count, amounts = self._rg_dimensions, self._rg_pad_amounts()
        extra = []
        for d, (size, wanted) in enumerate(zip(input.shape[-count:], output_size[-count:], strict=True)):
            least = (size - 1) * self.stride[d] + self.dilation[d] * (self.kernel_size[d] - 1) + 1
            least -= amounts[-2 * d - 1] + amounts[-2 * d - 2]
            if not least <= wanted < least + self.stride[d]:
                raise ArgumentError(
                    f"{type(self).__name__}: output_size asks for {wanted}, "
                    f"but an input of {size} gives {least} to {least + self.stride[d] - 1}"
                )
            extra.append(wanted - least)
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._rg_padding_for(input, output_size)
        return self._rg_convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose1d(_ConvTransposeNd):
    _rg_dimensions, _rg_convolve = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    _rg_dimensions, _rg_convolve = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    _rg_dimensions, _rg_convolve = 3, staticmethod(F.conv_transpose3d)
