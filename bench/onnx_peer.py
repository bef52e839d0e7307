"""ONNX Runtime's side of the benchmark, with all its graph optimisations."""

from pathlib import Path
from typing import Any

import onnxruntime
from safetensors.numpy import load_file
from serving import Worker, timed


class Runtime(Worker):
    def describe(self) -> str:
        return f"ONNX Runtime {onnxruntime.__version__}"

    def load(self, folder: str, threads: int, onnx: str) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self.session = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
        self.images = load_file(Path(folder, "batch.safetensors"))["images"]

    def evaluate(self, batch: int) -> Any:
        return self.session.run(None, {"images": self.images[:batch]})[0]

    def infer(self, seconds: float, batch: int) -> list[float]:
        return timed(lambda: self.evaluate(batch), seconds)

    def logits(self, batch: int) -> Any:
        return self.evaluate(batch).tolist()


if __name__ == "__main__":
    Runtime().serve()
