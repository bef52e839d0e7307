"""The C++ library's ready-made models, as ordinary modules whose parts can be replaced, frozen and hooked.

The ResNets and MobileNets have torchvision's state-dict keys. Each model is a `Sequential`.
"""

import ast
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


class Residual(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.skip(x), inplace=True)


class BasicBlock(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return F.relu(branch + self.downsample(x), inplace=True)


class Bottleneck(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        branch = self.relu(self.bn1(self.conv1(x)))
        branch = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(branch)))))
        return F.relu(branch + self.downsample(x), inplace=True)


class InvertedResidual(nn.Module):
    _settings = ("residual",)

    def __init__(self, residual: bool) -> None:
        super().__init__()
        self.residual = residual

    def forward(self, x: Tensor) -> Any:
        (body,) = self._modules.values()
        return body(x) + x if self.residual else body(x)


class SqueezeExcitation(nn.Module):
    def forward(self, x: Tensor) -> Any:
        return x * F.hardsigmoid(self.fc2(F.relu(self.fc1(F.adaptive_avg_pool2d(x, 1)))))


class UNetLevel(nn.Module):
    def forward(self, x: Tensor) -> Any:
        coarse = F.interpolate(self.inner(self.down(x)), x.shape[2:], mode="bilinear")
        return self.up(_C.cat([x, coarse], 1))


def _module(kind: str, settings: str) -> Any:
    """From what the C++ module prints, such as `Conv2d` and `3, 64, kernel_size=(7, 7), bias=false`."""
    call: Any = ast.parse(
        f"f({settings.replace('=true', '=True').replace('=false', '=False')})", mode="eval"
    ).body
    options = {option.arg: ast.literal_eval(option.value) for option in call.keywords}
    return (globals().get(kind) or getattr(nn, kind))(*map(ast.literal_eval, call.args), **options)


def list_models() -> list[str]:
    return [*_C.model_names(), "unet"]


def make_model(name: str, image_shape: Sequence[int], classes: int) -> nn.Sequential:
    """A new model for images [channels, height, width], with the weights that the seed gives in C++."""
    if name not in list_models():
        raise ArgumentError(f"there is no model {name!r}; choose from {', '.join(list_models())}")
    original = _C.make_model(name, image_shape, classes)
    random_state, modules = _C.get_rng_state(), {}
    for path, kind, settings in original.modules():
        modules[path] = _module(kind, settings)
        if path:
            parent, _, own_name = path.rpartition(".")
            modules[parent].add_module(own_name, modules[path])
    _C.set_rng_state(*random_state)
    model: nn.Sequential = modules[""]
    model.load_state_dict(original.state_dict())
    return model


class _Builder(Protocol):
    def __call__(
        self, *, weights: None = None, pretrained: bool = False, num_classes: int = ..., in_channels: int = 3
    ) -> nn.Sequential: ...


def _builder(name: str, classes: int = 1000) -> _Builder:
    def build(
        *, weights: None = None, pretrained: bool = False, num_classes: int = classes, in_channels: int = 3
    ) -> nn.Sequential:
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
