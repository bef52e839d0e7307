"""Settings of PyTorch's that have one value here, and the limits of dtypes."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ._types import checked_dtype, dtype, float32

__all__ = [
    "are_deterministic_algorithms_enabled", "compile", "finfo", "get_default_dtype", "iinfo",
    "set_default_dtype", "set_float32_matmul_precision", "use_deterministic_algorithms",
]  # fmt: skip


def get_default_dtype() -> dtype:
    return float32


def set_default_dtype(d: dtype) -> None:
    """Only float32 is accepted."""
    if d is not float32:
        raise NotImplementedError(f"set_default_dtype: reelgrad's is float32; convert a model with .to({d})")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """They all are."""


def are_deterministic_algorithms_enabled() -> bool:
    return True


def set_float32_matmul_precision(precision: str) -> None:
    """It allows less precision, and products keep all of theirs."""


def compile(model: Any = None, **_: object) -> Any:
    """Returns the model, or a decorator that does: ops fuse as they run."""
    return compile if model is None else model


def finfo(type: dtype = float32) -> SimpleNamespace:
    limits = np.finfo(checked_dtype(type).name)
    names = "eps", "max", "min", "resolution", "smallest_normal", "tiny"
    return SimpleNamespace(bits=limits.bits, **{name: float(getattr(limits, name)) for name in names})


def iinfo(type: dtype) -> SimpleNamespace:
    limits = np.iinfo(checked_dtype(type).name)
    return SimpleNamespace(bits=limits.bits, max=limits.max, min=limits.min)
