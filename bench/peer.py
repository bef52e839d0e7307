"""PyTorch's side of the benchmark. It answers the commands that worker.cpp describes, and a few more.

With the argument "reelgrad", the same code runs on reelgrad's Python module.
"""

import copy
import importlib
import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torchvision_source
from networks import CLASSES, Layers
from serving import LIBC, Worker, seconds_of, timed

ON_PYTORCH = sys.argv[1:] != ["reelgrad"]
if TYPE_CHECKING or ON_PYTORCH:
    import torch
    from safetensors.torch import load_file, save_file
    from torch import nn
else:
    import reelgrad as torch
    from reelgrad import load as load_file
    from reelgrad import nn
    from reelgrad import save as save_file


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Layers, skip: Layers) -> None:
        super().__init__()
        self.body, self.skip = build(body), build(skip)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.relu(self.body(x) + self.skip(x))


class Join(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Layers) -> None:
        super().__init__()
        self.body = build(body)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, self.body(x)], 1)


MODULES: dict[str, Callable[[dict[str, Any]], nn.Module]] = {
    "conv": lambda s: nn.Conv2d(
        s["in"], s["out"], s["kernel"], s["stride"], s["padding"], groups=s["groups"], bias=s["bias"]
    ),
    "batch_norm": lambda s: nn.BatchNorm2d(s["channels"]),
    "relu": lambda _: nn.ReLU(inplace=True),
    "max_pool": lambda s: nn.MaxPool2d(s["kernel"], s["stride"], s["padding"]),
    "avg_pool": lambda s: nn.AvgPool2d(s["kernel"], s["stride"], s["padding"]),
    "global_pool": lambda _: nn.AdaptiveAvgPool2d(1),
    "flatten": lambda _: nn.Flatten(),
    "linear": lambda s: nn.Linear(s["in"], s["out"]),
    "residual": lambda s: Residual(s["body"], s["skip"]),
    "join": lambda s: Join(s["body"]),
    "conv_transpose": lambda s: nn.ConvTranspose2d(s["in"], s["out"], 2, 2),
}


def build(layers: Layers) -> nn.Module:
    return nn.Sequential(*(MODULES[layer["type"]](layer) for layer in layers))


def make_model(
    layers: Layers | None = None, torchvision: str = "", options: Any = None, onnx: str = "", timm: str = ""
) -> Any:
    if timm:
        return importlib.import_module("timm").create_model(timm, num_classes=CLASSES)
    if onnx:
        return torch.onnx.load(onnx)
    return torchvision_source.build(torch, torchvision, **options) if torchvision else build(layers or [])


class Training:
    """A model, its batch and its optimiser."""

    def __init__(self, model: Any, batch: dict[str, Any], channels_last: bool, compiled: str) -> None:
        self.images, self.labels = batch["images"], batch["labels"]
        if channels_last:
            model.to(memory_format=torch.channels_last)
            self.images = self.images.contiguous(memory_format=torch.channels_last)
        self.sgd = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
        backend: Any = compiled
        if compiled == "reelgrad":  # a build folder has no entry point
            backend = importlib.import_module("reelgrad.pytorch").backend
        self.model = torch.compile(model, backend=backend) if compiled else model

    def set_mode(self, training: bool, random: bool = True) -> None:
        self.model.train(training)
        for module in self.model.modules():
            if not random and type(module).__name__ in ("Dropout", "StochasticDepth"):
                module.eval()

    def step(self, precision: AbstractContextManager[Any] | None = None) -> float:
        self.sgd.zero_grad()
        with precision or nullcontext():
            loss = nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.sgd.step()
        return float(loss.item())

    def evaluate(self, images: Any) -> Any:
        with torch.inference_mode():
            return self.model(images)


def load_weights(model: Any, path: Path) -> None:
    state = model.state_dict()  # which has the modules' versions, without which PyTorch's MNASNet refuses
    state.clear()  # so that a key which the file lacks is an error
    state.update(load_file(path))
    model.load_state_dict(state)


class Peer(Worker):
    def describe(self) -> str:
        if ON_PYTORCH:
            return f"PyTorch {torch.__version__} on {torch.backends.cpu.get_cpu_capability()}"
        return f"reelgrad {torch.__version__}"

    def has_bfloat16(self) -> bool:
        return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()))

    def set_threads(self, threads: int) -> None:
        torch.set_num_threads(threads)

    def load(
        self,
        folder: str,
        threads: int,
        layouts: tuple[str, ...] = ("NCHW",),
        compiled: str = "",
        create: dict[str, Any] | None = None,
        **recipe: Any,
    ) -> None:
        """With `create`, a seed and a batch's shape, it first writes the files that all sides start from."""
        torch.set_num_threads(threads)
        if ON_PYTORCH:
            torch.set_flush_denormal(True)  # momentum decays into denormals over many steps on one batch
        weights_file, batch_file = Path(folder, "weights.safetensors"), Path(folder, "batch.safetensors")
        torch.manual_seed(create["seed"] if create else 0)
        model = make_model(**recipe)
        if create:
            shape = create["batch_shape"]
            save_file(model.state_dict(), weights_file)
            save_file({"images": torch.randn(shape), "labels": torch.randint(CLASSES, shape[:1])}, batch_file)
        elif "onnx" not in recipe:
            load_weights(model, weights_file)
        models = [model, *(copy.deepcopy(model) for _ in layouts[1:])]
        self.trainings = {
            layout: Training(model, load_file(batch_file), layout == "channels-last", compiled)
            for layout, model in zip(layouts, models, strict=True)
        }
        if not ON_PYTORCH:
            torch.empty_cache()
        LIBC.malloc_trim(0)  # or training would get the memory of the file's tensors for free

    def ready(self, layout: str, training: bool, random: bool = True) -> Training:
        self.trainings[layout].set_mode(training, random)
        return self.trainings[layout]

    def step(self, layout: str = "NCHW") -> float:
        """Without dropout, whose masks differ between the frameworks."""
        return self.ready(layout, True, random=False).step()

    def train(self, seconds: float, layout: str = "NCHW", random: bool = True) -> list[float]:
        return timed(self.ready(layout, True, random).step, seconds)

    def train_in_bfloat16(self, seconds: float, layout: str) -> list[float]:
        training = self.ready(layout, True)
        return timed(lambda: training.step(torch.autocast("cpu", torch.bfloat16)), seconds)

    def infer(self, seconds: float, layout: str = "NCHW", batch: int = 1) -> list[float]:
        training = self.ready(layout, False)
        images = training.images[:batch]
        return timed(lambda: training.evaluate(images), seconds)

    def logits(self, batch: int) -> Any:
        training = self.ready("NCHW", False)
        return training.evaluate(training.images[:batch]).tolist()

    def profile(self, imagined_threads: int, batch: int = 0) -> tuple[float, Any]:
        """Of a training step, or of evaluating `batch` images."""
        training, times = self.ready("NCHW", batch == 0), []
        action = (lambda: training.evaluate(training.images[:batch])) if batch else training.step
        rows = torch._C.profile(lambda: times.append(seconds_of(action)), imagined_threads)
        return times[0], rows

    def export(self, folder: str, batch_shape: list[int]) -> None:
        """Writes the model to ONNX with batch norm folded and unfolded, its weights, and a batch.

        A step leaves no equal weights for the exporter to merge, and a pass gives batch norm real statistics.
        """
        training = self.ready("NCHW", True)
        for module in training.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        training.step()
        images = torch.randn(batch_shape)
        with torch.no_grad():
            training.model(images[:4])
        save_file(training.model.eval().state_dict(), Path(folder, "weights.safetensors"))
        Path(folder, "large").mkdir(exist_ok=True)
        save_file({"images": images, "labels": training.labels}, Path(folder, "large", "batch.safetensors"))
        warnings.simplefilter("ignore", DeprecationWarning)
        for name in "folded", "unfolded":
            torch.onnx.export(
                training.model,
                (images[:1],),
                Path(folder, f"{name}.onnx"),
                input_names=["images"],
                dynamic_axes={"images": {0: "batch"}},
                do_constant_folding=name == "folded",
                dynamo=False,  # several times quicker than the current exporter
            )


if __name__ == "__main__":
    if ON_PYTORCH:
        importlib.import_module("torch._dynamo")  # or the optimiser would, in each forked copy
    Peer().serve()
