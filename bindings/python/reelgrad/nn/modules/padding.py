"""Padding."""

from collections.abc import Sequence

from ..._tensor import Tensor
from .. import functional as F
from ..functional import Sizes
from .module import Module


class _PadNd(Module):
    """`padding` is a number, or a pair for each dimension from the last: (left, right, top, bottom, ...)."""

    _rg_settings: tuple[str, ...] = ("padding",)
    _rg_dimensions: int
    _rg_mode: str

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = (
            tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._rg_dimensions
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._rg_mode)


class _ConstantPadNd(_PadNd):
    _rg_settings = ("padding", "value")

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)


class ZeroPad1d(_ZeroPadNd):
    _rg_dimensions = 1


class ZeroPad2d(_ZeroPadNd):
    _rg_dimensions = 2


class ZeroPad3d(_ZeroPadNd):
    _rg_dimensions = 3


class ConstantPad1d(_ConstantPadNd):
    _rg_dimensions = 1


class ConstantPad2d(_ConstantPadNd):
    _rg_dimensions = 2


class ConstantPad3d(_ConstantPadNd):
    _rg_dimensions = 3


class ReflectionPad1d(_PadNd):
    _rg_dimensions, _rg_mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    _rg_dimensions, _rg_mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    _rg_dimensions, _rg_mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    _rg_dimensions, _rg_mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    _rg_dimensions, _rg_mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    _rg_dimensions, _rg_mode = 3, "replicate"


class CircularPad1d(_PadNd):
    _rg_dimensions, _rg_mode = 1, "circular"


class CircularPad2d(_PadNd):
    _rg_dimensions, _rg_mode = 2, "circular"


class CircularPad3d(_PadNd):
    _rg_dimensions, _rg_mode = 3, "circular"
