"""The C++ library's ready-made models, as ordinary modules whose parts can be replaced, frozen and hooked.

The ResNets and MobileNets have torchvision's children and state-dict keys.
"""

from collections.abc import Sequence
from typing import Any, Protocol

from . import _C, nn
from ._errors import ArgumentError
from ._tensor import Tensor
from .nn import functional as F

__all__ = [
    "list_models",
    "make_model",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "resnet18",
    "resnet34",
    "resnet50",
    "unet",
]

# The library says what a model consists of. These classes only say how its blocks call their children.


class _Block(nn.Module):
    def __init__(self, **children: Any) -> None:
        super().__init__()
        for name, child in children.items():
            setattr(self, name, None if name == "downsample" and len(child) == 0 else child)


class Residual(_Block):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x), inplace=True)


class BasicBlock(_Block):
    def forward(self, x: Tensor) -> Any:
        branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(_Block):
    def forward(self, x: Tensor) -> Any:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(branch)))))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class ResNet(_Block):
    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        return self.fc(self.avgpool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


class InvertedResidual(_Block):
    def __init__(self, **children: Any) -> None:
        super().__init__(**children)
        convs = [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)]
        strided = any(conv.stride != (1, 1) for conv in convs)
        self.use_res_connect = not strided and convs[0].in_channels == convs[-1].out_channels

    def forward(self, x: Tensor) -> Any:
        branch = self.conv(x) if "conv" in self._modules else self.block(x)
        return branch + x if self.use_res_connect else branch


class SqueezeExcitation(_Block):
    def __init__(self, **children: Any) -> None:
        gates = {"activation": nn.ReLU(), "scale_activation": nn.Hardsigmoid()}
        super().__init__(avgpool=nn.AdaptiveAvgPool2d(1), **children, **gates)

    def forward(self, x: Tensor) -> Any:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class MobileNetV2(_Block):
    def forward(self, x: Tensor) -> Any:
        return self.classifier(F.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


class MobileNetV3(_Block):
    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


class UNetLevel(_Block):
    def forward(self, x: Tensor) -> Any:
        coarse = F.interpolate(self.inner(self.down(x)), x.shape[2:], mode="bilinear")
        return self.up(_C.cat([x, coarse], 1))


class UNet(_Block):
    def forward(self, x: Tensor) -> Any:
        return self.head(self.levels(self.stem(x)))


_BLOCKS = {block.__name__: block for block in _Block.__subclasses__()}
# The class of each model that is no Sequential, and the library's layers that its forward stands in for.
_ROOTS = {
    **dict.fromkeys(("resnet18", "resnet34", "resnet50"), ("ResNet", ("flatten",))),
    "mobilenet_v2": ("MobileNetV2", ("avgpool", "flatten")),
    "mobilenet_v3_small": ("MobileNetV3", ("flatten",)),
    "unet": ("UNet", ()),
}


def _module(kind: str, arguments: Sequence[Any], parts: dict[str, Any]) -> Any:
    children = {name: _module(*part) for name, part in parts.items()}
    if kind in _BLOCKS:
        return _BLOCKS[kind](**children)
    return nn.Sequential(children) if kind == "Sequential" else getattr(nn, kind)(*arguments)


def list_models() -> list[str]:
    return [*_C.model_names(), "unet"]


def make_model(name: str, image_shape: Sequence[int], classes: int) -> Any:
    """A new model for images [channels, height, width], with the weights that the seed gives in C++."""
    if name not in list_models():
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(list_models())}")
    original = _C.make_model(name, image_shape, classes)
    kind, left_out = _ROOTS.get(name, ("Sequential", ()))
    parts = {key: part for key, part in original.describe()[2].items() if key not in left_out}
    random_state = _C.get_rng_state()
    model = _module(kind, (), parts)
    _C.set_rng_state(*random_state)
    model.load_state_dict(original.state_dict())
    return model


class _Builder(Protocol):
    def __call__(
        self, *, weights: None = None, pretrained: bool = False, num_classes: int = ..., in_channels: int = 3
    ) -> Any: ...


def _builder(name: str, classes: int = 1000) -> _Builder:
    def build(
        *, weights: None = None, pretrained: bool = False, num_classes: int = classes, in_channels: int = 3
    ) -> Any:
        """For images of any size."""
        if weights is not None or pretrained:
            raise NotImplementedError(
                f"{name}: reelgrad downloads no weights; use model.load_state_dict(reelgrad.load(file))"
            )
        return make_model(name, (in_channels, 224, 224), num_classes)

    build.__name__ = build.__qualname__ = name
    return build


resnet18 = _builder("resnet18")
resnet34 = _builder("resnet34")
resnet50 = _builder("resnet50")
mobilenet_v2 = _builder("mobilenet_v2")
mobilenet_v3_small = _builder("mobilenet_v3_small")
unet = _builder("unet", classes=2)
