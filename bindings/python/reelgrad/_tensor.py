"""The class of tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import _C, _factories, _in_place, _types
from ._errors import ArgumentError, AutogradError
from ._hooks import RemovableHandle
from ._math import Operand
from ._methods import Methods
from ._types import TYPE_NAMES, Size, bool_, checked_dtype, cpu, float32, float64, int32, int64, uint8

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "IntTensor", "LongTensor", "Tensor",
    "is_floating_point", "is_tensor", "numel",
]  # fmt: skip

# The layout stays, but a tensor is copied where PyTorch copies it, as a script may then write to the copy.
_CHANNELS_LAST = _types.channels_last, _types.channels_last_3d


def target_dtype(
    args: Sequence[Any],
    device: object = None,
    dtype: object = None,
    non_blocking: bool = False,
    memory_format: object = None,
) -> _types.dtype | None:
    """The dtype, if any, that the arguments of a call of `to` ask for."""
    for argument in args:
        if isinstance(argument, Tensor | _types.dtype):
            dtype = getattr(argument, "dtype", argument)
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    _types.device(device)
    return None if dtype is None else checked_dtype(dtype)


def _unpickle(cls: type[Tensor], values: Any, requires_grad: bool) -> Tensor:
    """A leaf over the memory of a tensor, or a copy of an array. Pickles name this function."""
    result = cls.__new__(cls)
    Tensor.__init__(result, values if isinstance(values, Tensor) else _factories.tensor(values))
    return result.requires_grad_(requires_grad)


class Tensor(Methods):
    """A strided view of memory that the C++ library computes with."""

    __array_priority__ = 1000
    device = cpu
    layout = _types.strided
    is_cpu = True
    is_cuda = is_sparse = False

    def __init__(self, *data: Any) -> None:
        """From a tensor, whose memory it shares; or float32 from values, or uninitialised from sizes."""
        shares = len(data) == 1 and isinstance(data[0], Tensor)
        super().__init__(data[0] if shares else _factories.from_sizes_or_values(float32, data))

    @property
    def shape(self) -> Size:
        return Size(_C.shape(self))

    @property
    def dtype(self) -> _types.dtype:
        return _types.dtype_of(self)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else _C.shape(self)[dim]

    def stride(self, dim: int | None = None) -> Any:
        return tuple(_C.strides(self)) if dim is None else _C.strides(self)[dim]

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_contiguous(self, memory_format: _types.memory_format = _types.contiguous_format) -> bool:
        if memory_format in _CHANNELS_LAST:
            rank = 4 if memory_format == _types.channels_last else 5
            return self.ndim == rank and _C.is_contiguous(self.movedim(1, -1))
        return _C.is_contiguous(self)

    nelement, ndimension = Methods.numel, Methods.dim

    # Gradients

    @property
    def requires_grad(self) -> bool:
        return _C.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        _C.set_requires_grad(self, bool(requires_grad))

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        return _C.get_grad(self)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        _C.set_grad(self, grad)

    @property
    def data(self) -> Tensor:
        """The same memory, whose changes the tape neither records nor notices."""
        return _C.variable_data(self)

    @data.setter
    def data(self, values: Tensor) -> None:
        _C.set_data(self, values)

    @property
    def _version(self) -> int:
        return _C.change_count(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Calls `hook` with each gradient of the present values. A tensor that it returns is used instead."""

        def checked(gradient: Tensor) -> Tensor | None:
            if not isinstance(result := hook(gradient), Tensor | None):
                raise TypeError(f"a hook must return a tensor or None, not a {type(result).__name__}")
            return result

        return RemovableHandle(_C.register_hook(self, checked))

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """With `inputs`, only their `.grad` changes."""
        if inputs is None:
            return _C.backward(self, gradient, bool(retain_graph), create_graph)
        wanted = list({id(x): x for x in ([inputs] if isinstance(inputs, Tensor) else inputs)}.values())
        found = _C.grad([self], wanted, [gradient], bool(retain_graph), create_graph, True)
        for x, part in zip(wanted, found, strict=True):
            if part is not None and not x.retains_grad:  # then the pass has added it
                x.grad = part.clone() if x.grad is None else x.grad + part

    # To and from Python

    def numpy(self, *, force: bool = False) -> Any:
        """An array over the same memory."""
        if _C.is_recorded(self) and not force:
            raise AutogradError("numpy: the tensor requires a gradient; use tensor.detach().numpy()")
        return _C.to_numpy(self, lent=True)

    def tolist(self) -> Any:
        return _C.to_numpy(self, lent=False).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False and dtype is not None and dtype != self.dtype.name:
            raise ValueError(f"{self.dtype} cannot become {dtype} without a copy")
        return self.numpy().astype(self.dtype.name if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), _C.to_numpy(self, lent=False).copy(), self.requires_grad), vars(self)

    def __copy__(self) -> Tensor:
        twin = _unpickle(type(self), self.data, self.requires_grad)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        """Tensors that are copied together share memory wherever the originals do."""
        if not self.is_leaf:
            raise AutogradError("deepcopy: the tensor is the result of a recorded op; detach() it first")
        values = memo.setdefault(_C.DeepCopier, _C.DeepCopier()).copy(self)
        twin = memo[id(self)] = _unpickle(type(self), values, self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __repr__(self) -> str:
        parts = [
            np.array2string(
                _C.to_numpy(self, lent=False),
                80,
                4,
                separator=", ",
                prefix="tensor(",
                floatmode="maxprec_equal",
            )
        ]
        parts += [f"size={tuple(self.shape)}"] * (self.numel() == 0 and self.ndim > 1)
        parts += [f"dtype={self.dtype}"] * (self.dtype in (float64, int32, uint8))
        parts += ["requires_grad=True"] * self.requires_grad
        return f"tensor({', '.join(parts)})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 else object.__format__(self, spec)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.is_floating_point() or self.numel() != 1:
            raise TypeError("only an integer tensor with one element can be an index")
        return int(self)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor with no dimensions has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self.select(0, i) for i in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(self.eq(value).any())

    def __hash__(self) -> int:
        return id(self)

    def __pos__(self) -> Tensor:
        return self

    # Views and copies

    @property
    def T(self) -> Tensor:
        return self.permute(list(range(self.ndim))[::-1])

    @property
    def mT(self) -> Tensor:
        return self.transpose(-2, -1)

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def contiguous(self, memory_format: _types.memory_format = _types.contiguous_format) -> Tensor:
        moves = memory_format in _CHANNELS_LAST and not self.is_contiguous(memory_format)
        return self if _C.is_contiguous(self) and not moves else _C.clone(self)

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        return _C.where(condition, self, other)

    def new(self, *data: Any) -> Tensor:
        return _factories.from_sizes_or_values(self.dtype, data)

    def _become(self, view: Tensor) -> Tensor:
        """Takes the shape of a view of itself. Other objects of the same tensor keep theirs."""
        if self.requires_grad and self.is_leaf:
            raise AutogradError("a leaf that requires a gradient cannot change its shape in place")
        _C.point_at(self, view)
        return self

    def squeeze_(self, dim: int | Sequence[int] | None = None) -> Tensor:
        return self._become(self.squeeze(dim))

    def unsqueeze_(self, dim: int) -> Tensor:
        return self._become(self.unsqueeze(dim))

    # Conversions. Some of these names hide built-in ones, so they come last.

    def to(self, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
        """The only device is the CPU, and a `memory_format` copies but changes no layout."""
        dtype = target_dtype(args, **kwargs)
        if dtype is None or dtype is self.dtype:
            return _C.clone(self) if copy or kwargs.get("memory_format") in _CHANNELS_LAST else self
        return _C.to(self, dtype.stored_as)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.dtype)

    def cpu(self, memory_format: object = None) -> Tensor:
        return self.to(memory_format=memory_format)

    def cuda(self, *_: object, **__: object) -> Tensor:
        return self.to("cuda")

    def pin_memory(self) -> Tensor:
        return self

    def is_pinned(self) -> bool:
        return False

    def type(self, dtype: _types.dtype | TensorType | str | None = None, non_blocking: bool = False) -> Any:
        """Converts to a dtype, a class such as `LongTensor`, or its name. Without one, gives that name."""
        if dtype is None:
            return f"reelgrad.{TYPE_NAMES[self.dtype]}Tensor"
        if isinstance(dtype, str):
            named = {f"{name}Tensor": kind for kind, name in TYPE_NAMES.items()}
            if (kind := named.get(dtype.partition(".")[2])) is None:
                raise ArgumentError(f"type: {dtype!r} is none of reelgrad's {', '.join(named)}")
            return self.to(kind)
        return self.to(checked_dtype(float32 if dtype is Tensor else getattr(dtype, "dtype", dtype)))

    def double(self) -> Tensor:
        return self.to(float64)

    def half(self) -> Tensor:
        return self.to(_types.float16)

    def long(self) -> Tensor:
        return self.to(int64)

    def byte(self) -> Tensor:
        return self.to(uint8)

    def int(self) -> Tensor:
        return self.to(int32)

    def float(self) -> Tensor:
        return self.to(float32)

    def bool(self) -> Tensor:
        return self.to(bool_)


_C.set_tensor_class(Tensor)


class TensorType:
    """One of PyTorch's older classes, such as `LongTensor`: it makes and recognises tensors of a dtype."""

    def __init__(self, dtype: _types.dtype) -> None:
        self.dtype = dtype

    def __call__(self, *data: Any) -> Tensor:
        return _factories.from_sizes_or_values(self.dtype, data)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype is self.dtype


FloatTensor, DoubleTensor, LongTensor = TensorType(float32), TensorType(float64), TensorType(int64)
IntTensor, ByteTensor, BoolTensor = TensorType(int32), TensorType(uint8), TensorType(bool_)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return input.is_floating_point()


def numel(input: Tensor) -> int:
    return input.numel()


def maybe_in_place(op: Callable[..., Tensor], input: Tensor, inplace: bool, *options: Any) -> Tensor:
    """`op(input, *options)`. With `inplace`, `input` takes the result and is returned."""
    return _in_place.method_of(op)(input, *options) if inplace else op(input, *options)
