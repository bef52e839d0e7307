"""PyTorch's side of the benchmark. It answers the commands that worker.cpp describes.

With the argument "reelgrad", the same code runs on reelgrad's Python module.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from networks import CLASSES, Layers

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
}


def build(layers: Layers) -> nn.Module:
    return nn.Sequential(*(MODULES[layer["type"]](layer) for layer in layers))


def timed(action: Callable[[], object], seconds: float) -> list[float]:
    """The time of each of at least three calls, after one that warms the caches."""
    action()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return times


class Peer:
    """Each public method is a command."""

    def describe(self) -> str:
        return f"PyTorch {torch.__version__} on {torch.backends.cpu.get_cpu_capability()}"

    def create(self, layers: Layers, batch_shape: list[int], folder: str, seed: int = 0) -> None:
        """Writes the weights and the batch that both sides start from."""
        torch.manual_seed(seed)
        save_file(build(layers).state_dict(), Path(folder, "weights.safetensors"))
        batch = {"images": torch.randn(batch_shape), "labels": torch.randint(CLASSES, batch_shape[:1])}
        save_file(batch, Path(folder, "batch.safetensors"))

    def load(
        self, layers: Layers, folder: str, threads: int, channels_last: bool = False, compiled: bool = False
    ) -> None:
        torch.set_num_threads(threads)
        self.model: Any = build(layers)
        self.model.load_state_dict(load_file(Path(folder, "weights.safetensors")))
        batch = load_file(Path(folder, "batch.safetensors"))
        self.images, self.labels = batch["images"], batch["labels"]
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
            self.images = self.images.contiguous(memory_format=torch.channels_last)
        self.sgd = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9, fused=True)
        if compiled:
            self.model = torch.compile(self.model)

    def step(self) -> float:
        self.sgd.zero_grad()
        loss = nn.functional.cross_entropy(self.model(self.images), self.labels)
        loss.backward()
        self.sgd.step()
        return float(loss.item())

    def train(self, seconds: float) -> list[float]:
        return timed(self.step, seconds)

    def infer(self, seconds: float) -> list[float]:
        self.model.eval()
        image = self.images[:1]
        with torch.inference_mode():
            times = timed(lambda: self.model(image), seconds)
        self.model.train()
        return times


def main() -> None:
    if ON_PYTORCH:
        torch.set_flush_denormal(True)  # momentum decays into denormals over thousands of steps on one batch
    peer = Peer()
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(getattr(peer, request.pop("command"))(**request)), flush=True)


if __name__ == "__main__":
    main()
