"""Runs the model sources of the installed torchvision, unchanged, on PyTorch or on reelgrad.

    model = build(reelgrad, "resnet18", num_classes=10)
    block = load(torch, "models.resnet").BasicBlock(16, 16)

Each framework gets a private copy of the package, in which `import torch` gives that framework. So one
process can hold both, beside the real torchvision, and reelgrad's copy never loads PyTorch. Only what
surrounds the models is stood in for: picture transforms, downloads, usage logging and hints for TorchScript.
"""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

# How a model's name starts, and the file under torchvision/models that defines it.
FAMILIES = {
    "alexnet": "alexnet",
    "convnext": "convnext",
    "deeplabv3": "segmentation.deeplabv3",
    "densenet": "densenet",
    "efficientnet": "efficientnet",
    "fcn": "segmentation.fcn",
    "googlenet": "googlenet",
    "inception": "inception",
    "lraspp": "segmentation.lraspp",
    "mnasnet": "mnasnet",
    "mobilenet_v2": "mobilenetv2",
    "mobilenet_v3": "mobilenetv3",
    "regnet": "regnet",
    "resnet": "resnet",
    "resnext": "resnet",
    "shufflenet": "shufflenetv2",
    "squeezenet": "squeezenet",
    "vgg": "vgg",
    "wide_resnet": "resnet",
}


def unchanged(value: object) -> object:
    return value


def repeated(value: object, count: int) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def unavailable(*_: object, **__: object) -> None:
    raise NotImplementedError("only the models of torchvision are loaded, without downloads or transforms")


# The members of those torchvision modules that are not read from its source.
STAND_INS: dict[str, dict[str, object]] = {
    "_internally_replaced_utils": {"load_state_dict_from_url": unavailable},
    "transforms._presets": {
        "ImageClassification": unavailable,
        "SemanticSegmentation": unavailable,
        "InterpolationMode": SimpleNamespace(BILINEAR="bilinear", BICUBIC="bicubic"),
    },
    "utils": {"_log_api_usage_once": unchanged, "_make_ntuple": repeated},
}


def with_hints(framework: ModuleType) -> Any:
    """The framework, with those of PyTorch's names that matter only to TorchScript and tracing."""
    if framework.__name__ == "torch":
        return framework
    jit = SimpleNamespace(unused=unchanged, _overload_method=unchanged, is_scripting=bool, is_tracing=bool)
    hints = {"jit": jit, "fx": SimpleNamespace(wrap=unchanged), "utils": SimpleNamespace(checkpoint=None)}
    top = ModuleType(framework.__name__)
    vars(top).update(hints, __getattr__=lambda name: getattr(framework, name))
    return top


class Copy:
    """torchvision's modules on one framework, each executed when it is first imported."""

    def __init__(self, framework: ModuleType) -> None:
        installed = importlib.util.find_spec("torchvision")
        if installed is None or installed.origin is None:
            raise ModuleNotFoundError("torchvision is not installed", name="torchvision")
        self.folder = Path(installed.origin).parent
        self.framework = framework.__name__
        self.torch = with_hints(framework)
        self.package = f"torchvision_on_{framework.__name__}"

    def module(self, name: str) -> ModuleType:
        """`name` is relative to torchvision. A package stays empty, as its own file would import all."""
        full_name = f"{self.package}.{name}".rstrip(".")
        if full_name in sys.modules:
            return sys.modules[full_name]
        module = sys.modules[full_name] = ModuleType(full_name)
        path = self.folder.joinpath(*name.split("."))
        try:
            if name in STAND_INS:
                vars(module).update(STAND_INS[name])
            elif name == "ops":
                vars(module).update(StochasticDepth=self.module("ops.stochastic_depth").StochasticDepth)
            elif not path.is_dir():
                source = path.with_suffix(".py")
                vars(module).update(__builtins__=vars(builtins) | {"__import__": self.import_})
                vars(module).update(__file__=str(source), __package__=full_name.rpartition(".")[0])
                exec(compile(source.read_bytes(), source, "exec"), vars(module))
        except BaseException:
            del sys.modules[full_name]
            raise
        return module

    def import_(
        self, name: str, scope: Any = None, _: Any = None, members: Sequence[str] = (), level: int = 0
    ) -> Any:
        """What an import statement in those modules calls."""
        if level > 0:
            name = importlib.util.resolve_name("." * level + name, scope["__package__"])
        top, _, rest = name.partition(".")
        if top in ("torchvision", self.package):
            return self.module(rest)
        if top == "torch" and self.framework != "torch":
            return importlib.import_module(f"{self.framework}.{rest}") if members and rest else self.torch
        return builtins.__import__(name, scope, None, members)


copy_on = cache(Copy)


def load(framework: ModuleType, name: str) -> Any:
    """The module `torchvision.<name>`, such as "models.resnet" or "ops.misc", with `framework` as torch."""
    return copy_on(framework).module(name)


def build(framework: ModuleType, name: str, **options: Any) -> Any:
    """`torchvision.models.get_model(name, **options)`, with `framework` as torch."""
    for start, file in FAMILIES.items():
        if name.startswith(start):
            return getattr(load(framework, f"models.{file}"), name)(**options)
    raise ValueError(f"{name!r} starts with none of {', '.join(FAMILIES)}")
