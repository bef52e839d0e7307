"""Dtypes, sizes, layouts and the one device."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from . import _C

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class dtype:
    name: str
    itemsize: int
    _scalar_type: _C.ScalarType | None = None

    @property
    def stored_as(self) -> _C.ScalarType:
        if self._scalar_type is None:
            raise NotImplementedError(f"reelgrad has no {self.name} tensors, only {', '.join(DTYPES)}")
        return self._scalar_type

    @property
    def is_floating_point(self) -> bool:
        return "float" in self.name

    def __repr__(self) -> str:
        return f"reelgrad.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


float32 = dtype("float32", 4, _C.ScalarType.float32)
float64 = dtype("float64", 8, _C.ScalarType.float64)
int64 = dtype("int64", 8, _C.ScalarType.int64)
int32 = dtype("int32", 4, _C.ScalarType.int32)
uint8 = dtype("uint8", 1, _C.ScalarType.uint8)
bool_ = dtype("bool", 1, _C.ScalarType.bool_)
DTYPES = {kind.name: kind for kind in (float32, float64, int64, int32, uint8, bool_)}
_BY_SCALAR_TYPE = {kind.stored_as: kind for kind in DTYPES.values()}

# A script may name these, as in `autocast(..., dtype=float16, enabled=False)`, but no tensor can have them.
float16, bfloat16, int16, int8 = (
    dtype("float16", 2),
    dtype("bfloat16", 2),
    dtype("int16", 2),
    dtype("int8", 1),
)

# What PyTorch's classes such as `LongTensor` are called.
TYPE_NAMES = {float32: "Float", float64: "Double", int64: "Long", int32: "Int", uint8: "Byte", bool_: "Bool"}


def dtype_of(tensor: Any) -> dtype:
    return _BY_SCALAR_TYPE[_C.scalar_type(tensor)]


def checked_dtype(given: object, default: dtype = float32) -> dtype:
    if given is None:
        return default
    if not isinstance(given, dtype):
        raise TypeError(f"dtype is {given!r}, but must be one of {list(DTYPES.values())}")
    return _BY_SCALAR_TYPE[given.stored_as]


@dataclass(frozen=True, repr=False)
class memory_format:
    """A wish for an order in memory. It changes no value, and the kernels choose their own."""

    name: str

    def __repr__(self) -> str:
        return f"reelgrad.{self.name}"


contiguous_format, preserve_format = memory_format("contiguous_format"), memory_format("preserve_format")
channels_last, channels_last_3d = memory_format("channels_last"), memory_format("channels_last_3d")
strided = "strided"  # the one layout


class device:
    """The CPU. Naming any other device is an error."""

    type = "cpu"
    index = None

    def __init__(self, type: object = "cpu", index: int | None = None) -> None:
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


def numpy_names(function: Function) -> Function:
    """Lets `axis` and `keepdims` stand for `dim` and `keepdim`, as they do in PyTorch."""

    @functools.wraps(function)
    def renamed(*args: Any, **kwargs: Any) -> Any:
        for alias, name in ("axis", "dim"), ("keepdims", "keepdim"):
            if alias in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return cast(Function, renamed)
