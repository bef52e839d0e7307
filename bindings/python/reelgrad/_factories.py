"""Functions that make tensors, and the state of the random numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from . import _C, _types
from ._errors import ArgumentError
from ._types import DTYPES, Device, bool_, checked_dtype, float32, float64, int64, int_list

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._tensor import Tensor


class Options(TypedDict, total=False):
    dtype: _types.dtype | None
    device: Device
    requires_grad: bool


def _finish(
    values: Tensor,
    default: _types.dtype,
    dtype: _types.dtype | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    return values.to(device, checked_dtype(dtype, default)).requires_grad_(requires_grad)


def _shared(array: object) -> Tensor:
    result, is_bool = _C.from_array(array)
    result._is_bool, result._is_borrowed = is_bool, True
    return result


def from_numpy(ndarray: Any) -> Tensor:
    """Shares the array's memory, unless that is read-only: tensors can always be written, so it is copied."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, but got {type(ndarray).__name__}")
    if ndarray.dtype.name not in DTYPES:
        raise TypeError(f"the array holds {ndarray.dtype}; convert it to one of {', '.join(DTYPES)}")
    array = np.asarray(ndarray) if ndarray.flags.writeable else np.array(ndarray, order="C")
    if not array.dtype.isnative:
        raise ValueError(
            "from_numpy: the array's byte order is not this machine's; tensor() makes a copy that is"
        )
    if not array.flags.aligned or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise ValueError(
            f"from_numpy: the array is misaligned or has negative strides {array.strides}; use tensor()"
        )
    return _shared(array)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """Shares the memory of any object with `__dlpack__`, or of a DLPack capsule, as `from_numpy` does."""
    if isinstance(ext_tensor, _C.TensorBase):
        return ext_tensor.detach()  # type: ignore[attr-defined, no-any-return]
    if isinstance(ext_tensor, np.ndarray):
        return from_numpy(ext_tensor)
    try:
        return _shared(ext_tensor)
    except TypeError:
        if not hasattr(ext_tensor, "__dlpack__"):
            raise
    return from_numpy(np.from_dlpack(ext_tensor))  # read-only, or else this says what is wrong


def _plain(data: Any) -> Any:
    """Lists with the tensors in them as arrays."""
    if isinstance(data, _C.TensorBase):
        return data.detach().numpy()  # type: ignore[attr-defined]
    nested = isinstance(data, list | tuple) and data and not isinstance(data[0], int | float)
    return [_plain(entry) for entry in data] if nested else data


def _has_own_dtype(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return hasattr(data, "dtype")


def tensor(
    data: Any, *, dtype: _types.dtype | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`. Arrays and tensors keep their dtype, and Python's floats give float32."""
    array = np.asarray(_plain(data))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"tensor: {type(data).__name__} gives {array.dtype} rather than real numbers")
    if dtype is None and array.dtype == np.float64 and not _has_own_dtype(data):
        dtype = float32
    copy = from_numpy(
        array.astype(array.dtype.name if dtype is None else checked_dtype(dtype).name, order="C")
    )
    return _finish(copy, copy.dtype, None, device, requires_grad)


def as_tensor(data: Any, dtype: _types.dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but with no copy where that is possible."""
    if isinstance(data, np.ndarray):
        try:
            data = from_numpy(data)
        except (TypeError, ValueError):
            return tensor(data, dtype=dtype, device=device)
    if isinstance(data, _C.TensorBase):
        return data.to(device, dtype)  # type: ignore[attr-defined, no-any-return]
    return tensor(data, dtype=dtype, device=device)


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
    if kind.is_floating_point:
        return _finish(_C.full(size, fill_value, kind.stored_as), kind, **options)
    return _finish(tensor(fill_value, dtype=kind).expand(size).clone(), kind, **options)


def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return full(_shape(sizes, size), 0.0, **options)


def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return full(_shape(sizes, size), 1.0, **options)


def rand(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.rand(_shape(sizes, size), _dtype_in(options).stored_as), float32, **options)


def randn(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.randn(_shape(sizes, size), _dtype_in(options).stored_as), float32, **options)


def randint(low: Any = 0, high: Any = None, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    return _finish(_C.randint(low, high, size), int64, **options)


def randperm(n: int, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.randperm(n), int64, **options)


def arange(start: float = 0, end: float | None = None, step: float = 1, **options: Unpack[Options]) -> Tensor:
    if end is None:
        start, end = 0, start
    start, end, step = _number(start), _number(end), _number(step)
    if step == 0 or (end - start) / step < 0:
        raise ArgumentError(f"arange: step {step} does not lead from {start} to {end}")
    whole = all(isinstance(bound, int) for bound in (start, end, step))
    counted = _C.arange(math.ceil((end - start) / step)).to(int64 if whole else float64)
    return _finish(counted * step + start, int64 if whole else float32, **options)


def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    share = _C.arange(steps).double() / max(steps - 1, 1)
    return _finish(start * (1 - share) + end * share, float32, **options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    return _finish(_C.arange(n)[:, None] == _C.arange(n if m is None else m), float32, **options)


def options_like(input: Tensor, options: Options) -> Options:
    return {**options, "dtype": _dtype_in(options, input.dtype)}


def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return empty(input.shape, **options_like(input, options))


def full_like(input: Tensor, fill_value: float, **options: Unpack[Options]) -> Tensor:
    return full(input.shape, fill_value, **options_like(input, options))


def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return full_like(input, 0, **options)


def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return full_like(input, 1, **options)


def rand_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return rand(input.shape, **options_like(input, options))


def randn_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return randn(input.shape, **options_like(input, options))


def manual_seed(seed: int) -> None:
    """Restarts the calling thread's random numbers. They are not those that PyTorch draws from the seed."""
    _C.manual_seed(operator.index(seed) % 2**64)


def get_rng_state() -> Tensor:
    return from_numpy(np.array(_C.get_rng_state(), "<u8").view(np.uint8))


def set_rng_state(new_state: Tensor) -> None:
    if new_state.shape != (16,) or new_state.dtype.name != "uint8":
        raise ArgumentError("set_rng_state: the state is not one that get_rng_state returned")
    _C.set_rng_state(*new_state.clone().numpy().view("<u8").tolist())
