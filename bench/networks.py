"""The benchmark's networks: torchvision's, and lists of layers that each side builds from its own modules."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

Layers = list[dict[str, Any]]

CLASSES = 10
RELU: Layers = [{"type": "relu"}]


@dataclass(frozen=True)
class Network:
    """A model and the shape of the batch that it trains on."""

    batch_shape: tuple[int, int, int, int]
    layers: Layers = field(default_factory=list)  # none for a model of torchvision
    options: dict[str, Any] = field(default_factory=dict)  # for torchvision's builder
    in_python: bool = False  # for layers that the C++ worker lacks

    @property
    def runs_in_cpp(self) -> bool:
        return bool(self.layers) and not self.in_python


def conv(
    cin: int, cout: int, kernel: int, stride: int = 1, groups: int = 1, *, bias: bool = True, pad: bool = True
) -> Layers:
    sizes = {"in": cin, "out": cout, "kernel": kernel, "stride": stride, "groups": groups}
    return [{"type": "conv", **sizes, "padding": kernel // 2 if pad else 0, "bias": bias}]


def conv_bn(cin: int, cout: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> Layers:
    return [*conv(cin, cout, kernel, stride, groups, bias=False), {"type": "batch_norm", "channels": cout}]


def unit(cin: int, cout: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> Layers:
    return conv_bn(cin, cout, kernel, stride, groups) + RELU


def pool(kind: str = "max", kernel: int = 2, padding: int = 0) -> Layers:
    return [{"type": f"{kind}_pool", "kernel": kernel, "stride": 2, "padding": padding}]


def dense(*widths: int) -> Layers:
    layers: Layers = [{"type": "flatten"}]
    for cin, cout in pairwise((*widths, CLASSES)):
        layers += [{"type": "linear", "in": cin, "out": cout}, *RELU]
    return layers[:-1]


def head(channels: int) -> Layers:
    return [{"type": "global_pool"}, *dense(channels)]


def residual(body: Layers, cin: int, cout: int, stride: int) -> Layers:
    skip = conv_bn(cin, cout, 1, stride) if stride > 1 or cin != cout else []
    return [{"type": "residual", "body": body, "skip": skip}]


def resnet(*widths: int) -> Layers:
    """Basic blocks, which halve the image where they widen, and the head."""
    layers: Layers = []
    for cin, cout in pairwise(widths):
        stride = 2 if cout > cin else 1
        layers += residual(unit(cin, cout, 3, stride) + conv_bn(cout, cout), cin, cout, stride)
    return layers + head(widths[-1])


def bottlenecks(*widths: int) -> Layers:
    layers: Layers = []
    for cin, cout in pairwise(widths):
        stride, narrow = 2 if cout > cin else 1, cout // 4
        body = unit(cin, narrow, 1) + unit(narrow, narrow, 3, stride) + conv_bn(narrow, cout, 1)
        layers += residual(body, cin, cout, stride)
    return layers + head(widths[-1])


def separable(kernel: int, *stages: tuple[int, int, int]) -> Layers:
    """Depthwise and pointwise pairs of (in, out, stride), and the head."""
    layers: Layers = []
    for cin, cout, stride in stages:
        layers += unit(cin, cin, kernel, stride, groups=cin) + unit(cin, cout, 1)
    return layers + head(stages[-1][1])


def vgg(*widths: int) -> Layers:
    """Pairs of biased convolutions with no batch norm, each pair pooled, and the head."""
    layers: Layers = []
    for cin, cout in pairwise(widths):
        layers += conv(cin, cout, 3) + RELU + conv(cout, cout, 3) + RELU + pool()
    return layers + head(widths[-1])


def unet(cin: int, width: int, *wider: int) -> Layers:
    """Two convolutions, and then the wider levels at half the size, whose result is joined to theirs."""
    layers = unit(cin, width) + unit(width, width)
    if not wider:
        return layers
    grow = {"type": "conv_transpose", "in": wider[0], "out": width}
    below = {"type": "join", "body": [*pool(), *unet(width, *wider), grow]}
    return [*layers, below, *unit(2 * width, width), *unit(width, width)]


RESNET18 = unit(3, 64, 7, 2) + pool("max", 3, 1) + resnet(64, 64, 64, 128, 128, 256, 256, 512, 512)

MAIN = {
    "mlp": Network((128, 1, 28, 28), dense(784, 512, 256)),
    "lenet": Network(
        (64, 1, 28, 28),
        conv(1, 6, 5) + RELU + pool() + conv(6, 16, 5, pad=False) + RELU + pool() + dense(400, 120, 84),
    ),
    "convnet": Network(
        (128, 1, 28, 28),
        unit(1, 32) + unit(32, 32) + pool() + unit(32, 64) + unit(64, 64) + pool() + dense(3136, 128),
    ),
    "resnet20": Network((128, 3, 32, 32), unit(3, 16) + resnet(*[16] * 4, *[32] * 3, *[64] * 3)),
    "dscnn": Network(
        (64, 3, 32, 32),
        unit(3, 32) + separable(3, (32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)),
    ),
}

# Shapes that the main five lack, to show whether the speed is general.
SWEEP = {
    "odd-channels": Network(
        (48, 3, 30, 30), unit(3, 13) + unit(13, 27) + pool() + unit(27, 50) + unit(50, 75) + head(75)
    ),
    "odd-image": Network((24, 2, 37, 53), unit(2, 20) + resnet(20, 20, 40, 72)),
    "vgg-112": Network((8, 3, 112, 112), vgg(3, 24, 48, 96)),
    "kernel-5": Network(
        (32, 3, 48, 48),
        unit(3, 24, 5) + pool("avg") + unit(24, 48, 5) + pool("avg") + unit(48, 64, 5) + head(64),
    ),
    "kernel-7": Network(
        (8, 3, 100, 100), unit(3, 16, 7, 2) + unit(16, 32, 7) + pool() + unit(32, 48, 7) + head(48)
    ),
    "strided": Network(
        (32, 3, 64, 64),
        conv(3, 32, 5, 2) + RELU + conv(32, 64, 3, 2) + RELU + conv(64, 128, 3, 2) + RELU + dense(8192, 64),
    ),
    "separable-160": Network(
        (4, 3, 160, 160),
        unit(3, 24, 3, 2) + separable(5, (24, 40, 1), (40, 72, 2), (72, 120, 2), (120, 200, 2)),
    ),
    "bottleneck": Network((8, 3, 56, 56), unit(3, 64) + bottlenecks(64, 64, 128, 128, 256, 256)),
    "grouped": Network(
        (32, 3, 32, 32),
        unit(3, 48)
        + unit(48, 96, 3, 1, 4)
        + pool()
        + unit(96, 96, 3, 1, 12)
        + unit(96, 96, 1, 1, 2)
        + head(96),
    ),
    "resnet18-224": Network((4, 3, 224, 224), RESNET18),
    "resnet18-32": Network((32, 3, 32, 32), RESNET18),
    "batch-1": Network((1, 3, 128, 128), unit(3, 32) + pool() + resnet(32, 32, 64, 128)),
    "batch-2": Network((2, 3, 32, 32), MAIN["resnet20"].layers),
    "unet": Network((8, 3, 96, 96), unet(3, 16, 32, 64, 128) + conv(16, 4, 1) + head(4), in_python=True),
}

# These run from torchvision's source, and so through the Python module.
TORCHVISION = {
    "resnet18": Network((16, 3, 128, 128)),
    "resnet50": Network((8, 3, 128, 128)),
    "mobilenet_v2": Network((16, 3, 128, 128)),
    "mobilenet_v3_small": Network((32, 3, 96, 96)),
    "efficientnet_b0": Network((16, 3, 128, 128)),
    "shufflenet_v2_x1_0": Network((32, 3, 96, 96)),
    "densenet121": Network((8, 3, 96, 96)),
    "convnext_tiny": Network((8, 3, 96, 96)),
}

# Nothing is tuned on these, so they show what a user's own network may expect.
HELD_OUT = {
    "efficientnet_v2_s": Network((8, 3, 96, 96)),
    "googlenet": Network((16, 3, 112, 112), options={"aux_logits": False, "init_weights": False}),
    "mnasnet1_0": Network((16, 3, 112, 112)),
    "mobilenet_v3_large": Network((16, 3, 112, 112)),
    "regnet_y_400mf": Network((16, 3, 112, 112)),
    "resnext50_32x4d": Network((8, 3, 112, 112)),
    "squeezenet1_1": Network((16, 3, 160, 160)),
    "vgg11_bn": Network((8, 3, 112, 112)),
}

# Small CNNs of timm, each of another family, for evaluation as ONNX files.
SMALL = {
    name: Network((2, 3, 96, 96))
    for name in (
        *("mobilenetv2_050", "mobilenetv3_small_075", "mobilenetv4_conv_small", "lcnet_075", "tinynet_e"),
        *("mnasnet_small", "ghostnet_050", "regnetx_002", "resnet10t", "convnext_atto"),
    )
}

GROUPS = {"torchvision": TORCHVISION, "held-out": HELD_OUT, "layers": MAIN, "sweep": SWEEP, "timm": SMALL}
NETWORKS = TORCHVISION | HELD_OUT | MAIN | SWEEP | SMALL


def recipe(name: str) -> dict[str, Any]:
    """What the command `load` needs to build the network."""
    network = NETWORKS[name]
    if network.layers:
        return {"layers": network.layers}
    if name in SMALL:
        return {"timm": name}
    return {"torchvision": name, "options": network.options | {"num_classes": CLASSES}}
