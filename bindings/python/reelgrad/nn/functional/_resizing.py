"""Resizing of images."""

from collections.abc import Sequence

from ... import _C
from ..._errors import refuse
from ..._tensor import Tensor
from ..._types import as_list
from ._pooling import Sizes


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """The modes are "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" and "area"."""
    refuse("interpolate", antialias=antialias)
    options = mode, bool(align_corners), bool(recompute_scale_factor)
    return _C.interpolate(input, as_list(size), as_list(scale_factor), *options)
