"""Functions that make tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _C, _types
from ._errors import ArgumentError, refuse
from ._random import Generator, drawing_from
from ._types import DTYPES, Device, bool_, checked_dtype, dtype_of, float32, int64, int_list, strided

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._C import Tensor

__all__ = [
    "arange", "as_tensor", "bernoulli", "empty", "empty_like", "eye", "from_dlpack", "from_numpy", "full",
    "full_like", "linspace", "normal", "ones", "ones_like", "rand", "rand_like", "randint", "randint_like",
    "randn", "randn_like", "randperm", "tensor", "zeros", "zeros_like",
]  # fmt: skip


class Options(TypedDict, total=False):
    dtype: _types.dtype | None
    device: Device
    requires_grad: bool
    layout: object
    pin_memory: bool
    memory_format: _types.memory_format | None


def _finish(
    values: Tensor,
    default: _types.dtype,
    dtype: _types.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
    layout: object = None,
    pin_memory: bool = False,
    memory_format: object = None,
) -> Tensor:
    _types.device(device)
    refuse("a new tensor", layout=layout != strided and layout)
    values = _C.to(values, checked_dtype(dtype, default).stored_as)
    if requires_grad:
        _C.set_requires_grad(values, True)
    return values


def _dtype_of_array(array: Any) -> _types.dtype:
    if array.dtype.name not in DTYPES:
        raise TypeError(f"the array holds {array.dtype}; convert it to one of {', '.join(DTYPES)}")
    return DTYPES[array.dtype.name]


def _copy_of(array: Any, dtype: _types.dtype) -> Tensor:
    """In the library's own memory, which nothing can change unseen."""
    result = _C.empty(array.shape, dtype.stored_as)
    if array.dtype.kind == "b":
        array = array.view(np.uint8)  # Pillow's truth values are 255
    np.copyto(_C.to_numpy(result, lent=False), array, casting="unsafe")
    return result


def from_numpy(ndarray: Any) -> Tensor:
    """Shares the array's memory, unless that is read-only: tensors can always be written, so it is copied."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(ndarray).__name__}")
    array, dtype = np.asarray(ndarray), _dtype_of_array(ndarray)
    if not array.flags.writeable:
        return _copy_of(array, dtype)
    if not array.dtype.isnative:
        raise ValueError(
            "from_numpy: the array's byte order is not this machine's; tensor() makes a copy that is"
        )
    if not array.flags.aligned or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise ValueError(
            f"from_numpy: the array is misaligned or has negative strides {array.strides}; use tensor()"
        )
    return _C.from_array(array)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Shares the memory of any object with `__dlpack__`, or of a DLPack capsule, as `from_numpy` does."""
    if isinstance(ext_tensor, _C.Tensor):
        return _C.detach(ext_tensor)
    if isinstance(ext_tensor, np.ndarray):
        return from_numpy(ext_tensor)
    try:
        return _C.from_array(ext_tensor)
    except TypeError:
        if not hasattr(ext_tensor, "__dlpack__"):
            raise
    return from_numpy(np.from_dlpack(ext_tensor))  # read-only, or else this says what is wrong


def _plain(data: Any) -> Any:
    """Lists with the tensors in them as arrays."""
    if isinstance(data, _C.Tensor):
        return _C.to_numpy(data, lent=False)
    nested = isinstance(data, list | tuple) and data and not isinstance(data[0], int | float)
    return [_plain(entry) for entry in data] if nested else data


def _has_own_dtype(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "dtype")


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`. Arrays and tensors keep their dtype, and Python's floats give float32."""
    if isinstance(data, _C.Tensor):
        return _finish(_C.clone(_C.detach(data)), dtype_of(data), **options)
    array = np.asarray(_plain(data))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"tensor: {type(data).__name__} gives {array.dtype} rather than real numbers")
    if options.get("dtype") is not None:
        dtype = _dtype_in(options)
    else:
        dtype = float32 if array.dtype == np.float64 and not _has_own_dtype(data) else _dtype_of_array(array)
    return _finish(_copy_of(array, bool_ if array.dtype.kind == "b" else dtype), dtype, **options)


def as_tensor(data: Any, dtype: _types.dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but with no copy where that is possible."""
    if isinstance(data, np.ndarray):
        with contextlib.suppress(TypeError, ValueError):
            data = from_numpy(data)
    if not isinstance(data, _C.Tensor):
        return tensor(data, dtype=dtype, device=device)
    _types.device(device)
    return data if dtype in (None, dtype_of(data)) else _C.to(data, checked_dtype(dtype).stored_as)


def _dtype_in(options: Options, default: _types.dtype = float32) -> _types.dtype:
    return checked_dtype(options.get("dtype"), default)


def _shape(sizes: Sequence[Any], size: Sequence[int] | None) -> Sequence[int]:
    return int_list(sizes) if size is None else size


def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.empty(_shape(sizes, size), _dtype_in(options).stored_as), float32, **options)


def _number(value: Any) -> Any:
    """The Python number in a NumPy scalar or a tensor."""
    return value.item() if hasattr(value, "item") else value


def full(size: Sequence[int], fill_value: float, **options: Unpack[Options]) -> Tensor:
    fill_value = _number(fill_value)
    natural = bool_ if isinstance(fill_value, bool) else int64 if isinstance(fill_value, int) else float32
    kind = _dtype_in(options, natural)
    if isinstance(fill_value, int) and abs(fill_value) > 2**53:  # more digits than a float holds
        return _finish(_C.clone(_C.expand(tensor(fill_value, dtype=kind), size)), kind, **options)
    return _finish(_C.full(size, fill_value, kind.stored_as), kind, **options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return full(_shape(sizes, size), 0.0, **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return full(_shape(sizes, size), 1.0, **options)


def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    with drawing_from(generator):
        return _finish(_C.rand(_shape(sizes, size), _dtype_in(options).stored_as), float32, **options)


def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    with drawing_from(generator):
        return _finish(_C.randn(_shape(sizes, size), _dtype_in(options).stored_as), float32, **options)


def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    with drawing_from(generator):
        return _finish(_C.randint(low, high, size), int64, **options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    with drawing_from(generator):
        return _finish(_C.randperm(n), int64, **options)


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 with the probabilities in `input`, and else 0."""
    result = empty_like(input)
    with drawing_from(generator):
        _C.bernoulli_(result, input)
    return result


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Without `size`, one value for each pair of a mean and a deviation."""
    if _C.any(_C.lt(std, 0), (), False).item():
        raise ArgumentError("normal: std must not be negative")
    if size is None:
        template = _C.add(mean, std)
        size, options = _C.shape(template), options_like(template, options)
    noise = randn(size, generator=generator, dtype=options.get("dtype"))
    return _finish(_C.detach(_C.add(_C.mul(noise, std), mean)), float32, **options)


def arange(start: float = 0, end: float | None = None, step: float = 1, **options: Unpack[Options]) -> Tensor:
    if end is None:
        start, end = 0, start
    dtype = None if options.get("dtype") is None else _dtype_in(options).stored_as
    values = _C.arange(_number(end), _number(start), _number(step), dtype)
    return _finish(values, dtype_of(values), **options)


def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.linspace(start, end, steps, _dtype_in(options).stored_as), float32, **options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.eq(_C.unsqueeze(_C.arange(n), 1), _C.arange(n if m is None else m)), float32, **options)


def options_like(input: Tensor, options: Options) -> Options:
    return {**options, "dtype": _dtype_in(options, dtype_of(input))}


def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return empty(_C.shape(input), **options_like(input, options))


def full_like(input: Tensor, fill_value: float, **options: Unpack[Options]) -> Tensor:
    return full(_C.shape(input), fill_value, **options_like(input, options))


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return full_like(input, 1, **options)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    return rand(_C.shape(input), generator=generator, **options_like(input, options))


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    return randn(_C.shape(input), generator=generator, **options_like(input, options))


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Unpack[Options]) -> Tensor:
    return randint(low, high, _C.shape(input), **options_like(input, options))


def new_tensor(self: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    return tensor(data, **options_like(self, options))


def new_empty(
    self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    return empty(*sizes, size=size, **options_like(self, options))


def new_full(self: Tensor, size: Sequence[int], fill_value: float, **options: Unpack[Options]) -> Tensor:
    return full(size, fill_value, **options_like(self, options))


def new_zeros(
    self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    return new_full(self, _shape(sizes, size), 0, **options)


def new_ones(
    self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    return new_full(self, _shape(sizes, size), 1, **options)


def from_sizes_or_values(dtype: _types.dtype, data: Sequence[Any]) -> Tensor:
    """What `Tensor(2, 3)` and `LongTensor([2, 3])` make."""
    if len(data) == 1 and not isinstance(data[0], int | np.integer | _types.Size):
        return tensor(data[0], dtype=dtype)
    return empty(*data or (0,), dtype=dtype)
