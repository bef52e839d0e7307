"""Functions that move values between images and their windows, or between channels."""

from collections.abc import Sequence

from ... import _C
from ..._errors import ArgumentError
from ..._factories import arange
from ..._tensor import Tensor
from ._pooling import Sizes


def _pair(sizes: Sizes) -> Sequence[int]:
    return sizes if isinstance(sizes, Sequence) else (sizes, sizes)


def _places(image: Sequence[int], kernel_size: Sizes, dilation: Sizes, stride: Sizes) -> Tensor:
    """[taps, windows]: where each tap of each window lies in a flattened image, its padding included."""
    along = []
    for size, taps, gap, step in zip(image, _pair(kernel_size), _pair(dilation), _pair(stride), strict=True):
        if min(taps, gap, step) <= 0 or size <= gap * (taps - 1):
            raise ArgumentError(
                f"kernel_size {kernel_size} with dilation {dilation} and stride {stride} "
                f"does not fit a padded image of {list(image)}"
            )
        along.append(arange(taps)[:, None] * gap + arange(0, size - gap * (taps - 1), step))
    rows, columns = along
    return (rows[:, None, :, None] * image[1] + columns[None, :, None, :]).flatten(2).flatten(0, 1)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """From [N, C, H, W] to [N, C * taps, windows]."""
    top, left = _pair(padding)
    padded = _C.pad(input, [left, left, top, top])
    places = _places(padded.shape[-2:], kernel_size, dilation, stride)
    values = padded.flatten(-2).index_select(-1, places.flatten())
    return values.reshape(*input.shape[:-3], input.size(-3) * len(places), places.size(1))


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """The adjoint of `unfold`: windows that overlap add up."""
    (height, width), (top, left) = _pair(output_size), _pair(padding)
    image = height + 2 * top, width + 2 * left
    places = _places(image, kernel_size, dilation, stride)
    taps, windows = places.shape
    if input.size(-2) % taps or input.size(-1) != windows:
        raise ArgumentError(f"fold: input {list(input.shape)} must be [N, C * {taps}, {windows}]")
    planes = *input.shape[:-2], input.size(-2) // taps
    values = input.reshape(*planes, taps * windows)
    sums = input.new_zeros(*planes, image[0] * image[1]).scatter_add(
        -1, places.flatten().expand(values.shape), values
    )
    return sums.view(*planes, *image).narrow(-2, top, height).narrow(-1, left, width).contiguous()


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Puts each value where max pooling found it, among zeros."""
    if output_size is None:
        windows = zip(
            input.shape[-2:], _pair(kernel_size), _pair(stride or kernel_size), _pair(padding), strict=True
        )
        output_size = [(size - 1) * step + taps - 2 * border for size, taps, step, border in windows]
    planes, (height, width) = input.shape[:-2], output_size[-2:]
    flat = input.new_zeros(*planes, height * width).scatter(-1, indices.flatten(-2), input.flatten(-2))
    return flat.view(*planes, height, width)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    if groups <= 0 or input.size(1) % groups:
        raise ArgumentError(f"channel_shuffle: {input.size(1)} channels do not divide into {groups} groups")
    grouped = input.reshape(len(input), groups, input.size(1) // groups, *input.shape[2:])
    return grouped.transpose(1, 2).reshape(input.shape)
