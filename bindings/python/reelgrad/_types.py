"""Dtypes, sizes and the one device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _C


@dataclass(frozen=True, eq=False)
class dtype:
    name: str
    itemsize: int
    stored_as: _C.ScalarType

    @property
    def is_floating_point(self) -> bool:
        return self.name.startswith("float")

    def __repr__(self) -> str:
        return f"reelgrad.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


float32 = dtype("float32", 4, _C.ScalarType.float32)
float64 = dtype("float64", 8, _C.ScalarType.float64)
int64 = dtype("int64", 8, _C.ScalarType.int64)
uint8 = dtype("uint8", 1, _C.ScalarType.uint8)
bool_ = dtype("bool", 1, _C.ScalarType.uint8)  # to C++, a uint8 mask of 0 and 1
DTYPES = {kind.name: kind for kind in (float32, float64, int64, uint8, bool_)}


def checked_dtype(given: object, default: dtype = float32) -> dtype:
    if given is None:
        return default
    if not isinstance(given, dtype):
        raise TypeError(f"dtype is {given!r}, but must be one of {list(DTYPES.values())}")
    return given


class device:
    """The CPU. Naming any other device is an error."""

    type = "cpu"
    index = None

    def __init__(self, type: object = "cpu") -> None:
        if type is not None and str(type) not in ("cpu", "cpu:0"):
            raise NotImplementedError(f"reelgrad runs on the CPU only, not on {type!r}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device)

    def __hash__(self) -> int:
        return hash("cpu")

    def __str__(self) -> str:
        return "cpu"

    def __repr__(self) -> str:
        return "device(type='cpu')"


cpu = device()
Device = device | str | None


class Size(tuple[int, ...]):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Size(found) if isinstance(index, slice) else found

    def numel(self) -> int:
        return math.prod(self)

    def __repr__(self) -> str:
        return f"reelgrad.Size({list(self)})"


def int_list(arguments: Sequence[Any]) -> list[int]:
    """Of a call written as either f(2, 3) or f((2, 3))."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments)


def as_list(values: Any) -> list[Any]:
    """None gives nothing, and a lone value a list of it."""
    return [] if values is None else list(values) if isinstance(values, tuple | list) else [values]
