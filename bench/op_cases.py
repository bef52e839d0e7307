"""The calls that `./run bench --ops` times. Each is a function of operands that its parameters name."""

from collections.abc import Callable
from typing import Any

import numpy as np

N, C, H, W = IMAGES = 8, 64, 48, 48
CLASSES = 21


def normal(*shape: int) -> Callable[[Any], Any]:
    return lambda random: random.standard_normal(shape, np.float32)


def fractions(*shape: int) -> Callable[[Any], Any]:
    return lambda random: 0.05 + 0.9 * random.random(shape, np.float32)


def whole(limit: int, *shape: int, dtype: type = np.int64) -> Callable[[Any], Any]:
    return lambda random: random.integers(0, limit, shape).astype(dtype)


# Floats require a gradient, unless they are in CONSTANTS.
OPERANDS: dict[str, Callable[[Any], Any]] = {
    "x": normal(*IMAGES),
    "y": normal(*IMAGES),
    "target": fractions(*IMAGES),
    "p": fractions(*IMAGES),
    "nhwc": normal(N, H, W, C),
    "double": lambda random: random.standard_normal(IMAGES),
    "channel": fractions(C, 1, 1),
    "gate": fractions(N, C, 1, 1),
    "plane": fractions(N, 1, H, W),
    "row": fractions(W),
    "weight": fractions(C),
    "bias": normal(C),
    "running_mean": normal(C),
    "running_var": fractions(C),
    "small": normal(N, C, H // 2, W // 2),
    "signal": normal(N, C, H * W),
    "volume": normal(N, 16, 16, 24, 24),
    "logits": normal(256, 1000),
    "matrix": normal(1000, 256),
    "scores": normal(N, CLASSES, 96, 96),
    "filters": normal(C, C, 3, 3),
    "depthwise": normal(C, 1, 3, 3),
    "filters1d": normal(C, C, 3),
    "filters3d": normal(16, 16, 3, 3, 3),
    "labels": whole(1000, 256),
    "pixel_labels": whole(CLASSES, N, 96, 96),
    "channels": whole(C, C),
    "columns": whole(W, W),
    "picks": whole(C, N, 16, H, W),
    "longs": whole(100, *IMAGES),
    "ints": whole(100, *IMAGES, dtype=np.int32),
    "pixels": whole(256, *IMAGES, dtype=np.uint8),
    "photos": whole(256, N, 224, 224, 3, dtype=np.uint8),
    "mask": whole(2, *IMAGES, dtype=np.bool_),
    "plane_mask": whole(2, N, 1, H, W, dtype=np.bool_),
}
CONSTANTS = "target", "running_mean", "running_var"

Cases = dict[str, Callable[..., Any]]


def on(operand: str, module: Any, names: str) -> Cases:
    """Functions of one tensor, which is "x" or, if it must be positive, "p"."""

    def case(name: str) -> Callable[..., Any]:
        return (lambda x: getattr(module, name)(x)) if operand == "x" else lambda p: getattr(module, name)(p)

    return {name: case(name) for name in names.split()}


def assigned(tensor: Any, index: Any, value: Any) -> Any:
    tensor[index] = value
    return tensor


def pointwise(torch: Any, f: Any) -> Cases:
    return {
        **on("x", torch, "neg abs exp expm1 sin cos erf square round floor ceil trunc sign isnan isfinite"),
        **on("p", torch, "log log1p sqrt rsqrt reciprocal"),
        **on("x", f, "relu relu6 hardtanh leaky_relu gelu silu sigmoid tanh hardswish hardsigmoid"),
        **on("x", f, "elu celu selu mish softplus logsigmoid"),
        "gelu, tanh form": lambda x: f.gelu(x, approximate="tanh"),
        "prelu": lambda x, weight: f.prelu(x, weight),
        "clamp": lambda x: x.clamp(-1, 1),
        "dropout": lambda x: f.dropout(x, 0.2),
        "dropout2d": lambda x: f.dropout2d(x, 0.2),
        "add": lambda x, y: x + y,
        "sub": lambda x, y: x - y,
        "mul": lambda x, y: x * y,
        "div": lambda x, p: x / p,
        "pow": lambda p, y: p**y,
        "pow 3": lambda x: x**3,
        "pow 2.2": lambda p: p**2.2,
        "maximum": lambda x, y: torch.maximum(x, y),
        "minimum": lambda x, y: torch.minimum(x, y),
        "floor_divide": lambda x, p: torch.div(x, p, rounding_mode="floor"),
        "remainder": lambda x, p: x % p,
        "fmod": lambda x, p: torch.fmod(x, p),
        "lt": lambda x, y: x < y,
        "where": lambda mask, x, y: torch.where(mask, x, y),
        "masked_fill": lambda x, mask: x.masked_fill(mask, 0),
        "logical_and": lambda mask: mask & mask,
        "logical_not": lambda mask: ~mask,
        "add_": lambda x, y: (x * 2).add_(y),
        "mul_": lambda x, y: (x * 2).mul_(y),
        "relu_": lambda x: (x * 2).relu_(),
        "sigmoid_": lambda x: (x * 2).sigmoid_(),
    }


def broadcast(torch: Any, _: Any) -> Cases:
    return {
        "add a number": lambda x: x + 1,
        "mul by a number": lambda x: x * 2,
        "gt a number": lambda x: x > 0,
        "add per channel": lambda x, channel: x + channel,
        "mul per channel": lambda x, channel: x * channel,
        "div per channel": lambda x, channel: x / channel,
        "mul per image and channel": lambda x, gate: x * gate,
        "mul per pixel": lambda x, plane: x * plane,
        "add per column": lambda x, row: x + row,
        "where per pixel": lambda plane_mask, x: torch.where(plane_mask, x, 0),
    }


def strided(_: Any, f: Any) -> Cases:
    return {
        "contiguous of NHWC": lambda nhwc: nhwc.permute(0, 3, 1, 2).contiguous(),
        "contiguous as NHWC": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "relu of NHWC": lambda nhwc: f.relu(nhwc.permute(0, 3, 1, 2)),
        "add of NHWC": lambda x, nhwc: x + nhwc.permute(0, 3, 1, 2),
        "mean of NHWC": lambda nhwc: nhwc.permute(0, 3, 1, 2).mean((2, 3)),
        "relu of half the channels": lambda x: f.relu(x[:, : C // 2]),
        "sub of neighbours": lambda x: x[..., 1:] - x[..., :-1],
        "mul of every other pixel": lambda x, small: x[:, :, ::2, ::2] * small,
        "sum of a crop": lambda x: x[:, :, 4:-4, 4:-4].sum((2, 3)),
    }


def mixed_dtypes(_: Any, __: Any) -> Cases:
    return {
        "uint8 to float32": lambda pixels: pixels.float(),
        "float32 to uint8": lambda target: (target * 255).byte(),
        "float32 to float64": lambda x: x.double(),
        "uint8 NHWC / 255": lambda photos: (photos.permute(0, 3, 1, 2) / 255).contiguous(),
        "float32 * bool": lambda x, mask: x * mask,
        "float32 + int64": lambda x, longs: x + longs,
        "float32 * float64": lambda x, double: x * double,
        "int32 + int64": lambda ints, longs: ints + longs,
        "int64 == int64": lambda longs: longs == longs,
        "int64 // 7": lambda longs: longs // 7,
        "clamp of int64": lambda longs: longs.clamp(10, 90),
        "exp of float64": lambda double: double.exp(),
        "sum of float64": lambda double: double.sum(1),
        "sum of bool": lambda mask: mask.sum(),
        "amax of uint8": lambda pixels: pixels.amax((2, 3)),
    }


def reductions(torch: Any, _: Any) -> Cases:
    def along(name: str, dims: Any) -> Callable[..., Any]:
        options = {"p": 2} if name == "norm" else {}
        return lambda x: getattr(torch, name)(x, dim=dims, **options)

    places = {"channels": 1, "pixels": (2, 3), "all but channels": (0, 2, 3)}
    names = "sum", "mean", "amax", "var", "std", "norm", "logsumexp"
    return {
        **on("x", torch, "sum mean max argmax"),
        **{f"{name} over {place}": along(name, dims) for name in names for place, dims in places.items()},
        **{
            f"{name} over channels": along(name, 1)
            for name in ("max", "argmax", "cumsum", "softmax", "log_softmax")
        },
        **{
            f"{name} over rows": along(name, -1)
            for name in ("sum", "max", "cumsum", "softmax", "log_softmax")
        },
        "any": lambda mask: mask.any(),
        "all over channels": lambda mask: mask.all(1),
        "sort": lambda logits: logits.sort(1),
        "topk": lambda logits: logits.topk(5),
        "topk over channels": lambda scores: scores.topk(2, 1),
    }


def indexing(torch: Any, f: Any) -> Cases:
    return {
        "clone": lambda x: x.clone(),
        "cat": lambda x, y: torch.cat([x, y], 1),
        "stack": lambda x, y: torch.stack([x, y]),
        "chunk": lambda x: torch.mul(*x.chunk(2, 1)),
        "flip of rows": lambda x: x.flip(3),
        "flip of channels": lambda x: x.flip(1),
        "roll": lambda x: x.roll((3, 3), (2, 3)),
        "repeat": lambda small: small.repeat(1, 1, 2, 2),
        "index_select of channels": lambda x, channels: x.index_select(1, channels),
        "index_select of columns": lambda x, columns: x.index_select(3, columns),
        "gather": lambda x, picks: x.gather(1, picks),
        "scatter": lambda x, picks: x.scatter(1, picks, 1.0),
        "scatter_add": lambda x, picks, y: x.scatter_add(1, picks, y[:, :16]),
        "index by a mask": lambda x, mask: x[mask],
        "index by two lists": lambda x, columns: x[:, :, columns, columns],
        "assign by a mask": lambda x, mask: assigned(x * 2, mask, 0),
        "assign to a slice": lambda x, y: assigned(x * 2, np.s_[:, :16], y[:, :16]),
        "nonzero": lambda mask: mask.nonzero(),
        "one_hot": lambda pixel_labels: f.one_hot(pixel_labels, CLASSES),
        "pad": lambda x: f.pad(x, (1, 1, 1, 1)),
        "pad, reflect": lambda x: f.pad(x, (2, 2, 2, 2), "reflect"),
        "pixel_shuffle": lambda x: f.pixel_shuffle(x, 2),
        "pixel_unshuffle": lambda x: f.pixel_unshuffle(x, 2),
        "interpolate, nearest": lambda small: f.interpolate(small, scale_factor=2),
        "interpolate, bilinear": lambda small: f.interpolate(small, scale_factor=2, mode="bilinear"),
    }


def losses(_: Any, f: Any) -> Cases:
    def paired(name: str) -> Callable[..., Any]:
        return lambda p, target: getattr(f, name)(p, target, reduction="sum" if name == "kl_div" else "mean")

    names = "mse_loss l1_loss smooth_l1_loss huber_loss kl_div"
    names += " binary_cross_entropy binary_cross_entropy_with_logits"
    return {
        **{name: paired(name) for name in names.split()},
        "cross_entropy": lambda logits, labels: f.cross_entropy(logits, labels),
        "cross_entropy, smoothed": lambda logits, labels: f.cross_entropy(
            logits, labels, label_smoothing=0.1
        ),
        "cross_entropy of probabilities": lambda x, target: f.cross_entropy(x, target),
        "cross_entropy per pixel": lambda scores, pixel_labels: f.cross_entropy(scores, pixel_labels),
        "nll_loss per pixel": lambda scores, pixel_labels: f.nll_loss(scores, pixel_labels),
    }


def layers(_: Any, f: Any) -> Cases:
    return {
        "matmul": lambda logits, matrix: logits @ matrix,
        "linear": lambda logits: f.linear(logits, logits),
        "conv1d": lambda signal, filters1d: f.conv1d(signal, filters1d, padding=1),
        "conv2d": lambda small, filters: f.conv2d(small, filters, padding=1),
        "conv2d, depthwise": lambda x, depthwise: f.conv2d(x, depthwise, padding=1, groups=C),
        "conv3d": lambda volume, filters3d: f.conv3d(volume[:2], filters3d, padding=1),
        "conv_transpose2d": lambda small, filters: f.conv_transpose2d(small, filters, stride=2),
        "batch_norm": lambda x, weight, bias: f.batch_norm(x, None, None, weight, bias, True),
        "batch_norm, frozen": lambda x, running_mean, running_var: f.batch_norm(x, running_mean, running_var),
        "group_norm": lambda x, weight, bias: f.group_norm(x, 8, weight, bias),
        "layer_norm": lambda nhwc, weight, bias: f.layer_norm(nhwc, (C,), weight, bias),
        **on("x", f, "instance_norm normalize"),
        "local_response_norm": lambda small: f.local_response_norm(small, 5),
        "max_pool1d": lambda signal: f.max_pool1d(signal, 2),
        "max_pool2d": lambda x: f.max_pool2d(x, 3, 2, 1),
        "max_pool3d": lambda volume: f.max_pool3d(volume, 2),
        "avg_pool1d": lambda signal: f.avg_pool1d(signal, 2),
        "avg_pool2d": lambda x: f.avg_pool2d(x, 2),
        "avg_pool3d": lambda volume: f.avg_pool3d(volume, 2),
        "adaptive_avg_pool2d": lambda x: f.adaptive_avg_pool2d(x, 7),
        "adaptive_max_pool2d": lambda x: f.adaptive_max_pool2d(x, 7),
    }


def all_cases(torch: Any) -> Cases:
    families = pointwise, broadcast, strided, mixed_dtypes, reductions, indexing, losses, layers
    return {name: case for family in families for name, case in family(torch, torch.nn.functional).items()}
