"""A side of `./run bench --ops`. Its argument names the package: torch or reelgrad."""

import importlib
import inspect
import sys
import zlib
from functools import cache
from typing import Any

import numpy as np
from op_cases import CONSTANTS, OPERANDS, all_cases
from serving import Worker, timed

torch: Any = importlib.import_module(sys.argv[1])
CASES = all_cases(torch)


@cache
def operand(name: str) -> Any:
    """The same values on both sides, in the package's own memory."""
    tensor = torch.tensor(OPERANDS[name](np.random.default_rng(zlib.crc32(name.encode()))))
    return tensor.requires_grad_(tensor.is_floating_point() and name not in CONSTANTS)


@cache
def gradient_for(shape: tuple[int, ...], dtype: Any) -> Any:
    return torch.linspace(0.5, 1.5, int(np.prod(shape))).to(dtype).reshape(shape)


class OpWorker(Worker):
    def names(self) -> list[str]:
        return list(CASES)

    def load(self, name: str, threads: int) -> list[float]:
        """Gives the mean magnitude of the result and of each gradient."""
        torch.set_num_threads(threads)
        self.case = CASES[name]
        self.operands = [operand(parameter) for parameter in inspect.signature(self.case).parameters]
        results = [self._step(), *(tensor.grad for tensor in self.operands if tensor.grad is not None)]
        return [float(np.abs(tensor.detach().numpy()).mean(dtype=np.float64)) for tensor in results]

    def time(self, seconds: float) -> list[float]:
        return timed(self._step, seconds)

    def _step(self) -> Any:
        for tensor in self.operands:
            tensor.grad = None
        result = self.case(*self.operands)
        result = result[0] if isinstance(result, tuple) else result
        result.data_ptr()  # which computes a pending result
        if result.requires_grad:
            result.backward(gradient_for(tuple(result.shape), result.dtype))
        return result


if __name__ == "__main__":
    OpWorker().serve()
