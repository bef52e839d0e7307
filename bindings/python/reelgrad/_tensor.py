"""The class of tensors."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from . import _C, _factories, _in_place, _indexing, _math, _types, _views
from ._errors import AutogradError, refuse
from ._math import Operand
from ._types import Size, bool_, checked_dtype, cpu, float32, float64, int64, uint8

if TYPE_CHECKING:
    from typing_extensions import Unpack

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_STORED_DTYPES = {kind.stored_as: kind for kind in (float32, float64, int64, uint8)}
_OPERANDS = (_C.TensorBase, int, float, np.number, np.bool_)


def _method(
    function: Callable[Concatenate[Tensor, Parameters], Result],
) -> Callable[Concatenate[Tensor, Parameters], Result]:
    """A compiled function does not bind to an instance by itself."""
    return lambda self, /, *args, **kwargs: function(self, *args, **kwargs)


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = _factories.as_tensor(other)
        return function(other, self) if reflected else function(self, other)

    return method


def target_dtype(
    args: Sequence[Any],
    device: object = None,
    dtype: object = None,
    non_blocking: bool = False,
    memory_format: object = None,
) -> _types.dtype | None:
    """The dtype, if any, that the arguments of a call of `to` ask for."""
    refuse("to", memory_format=memory_format)
    for argument in args:
        if isinstance(argument, Tensor | _types.dtype):
            dtype = getattr(argument, "dtype", argument)
        elif argument is not None and not isinstance(argument, bool):
            device = argument
    _types.device(device)
    return None if dtype is None else checked_dtype(dtype)


def _unpickle(cls: type[Tensor], values: Any, requires_grad: bool) -> Tensor:
    result = cls.__new__(cls)
    Tensor.__init__(result, _factories.tensor(values))
    return result.requires_grad_(requires_grad)


class Tensor(_C.TensorBase):
    """A strided view of memory that the C++ library computes with."""

    _is_bool = False
    _base: weakref.ref[Tensor] | None = None  # what this is a view of
    _is_borrowed = False  # whether its memory was first an array's or another tensor's
    _was_written_through = False  # whether that memory has taken a result that needs a gradient
    _is_in_layer = False  # whether a C++ layer computes with it
    __array_priority__ = 1000
    device = cpu
    is_cuda = False

    def __init__(self, *data: Any) -> None:
        """From a tensor, whose memory it shares; or float32 from values, or uninitialised from sizes."""
        if len(data) == 1 and isinstance(data[0], Tensor):
            source = data[0]
        elif len(data) == 1 and not isinstance(data[0], int | Size):
            source = _factories.tensor(data[0], dtype=float32)
        else:
            source = _factories.empty(*data or (0,))
        super().__init__(source)
        self._is_bool = source._is_bool

    @property
    def shape(self) -> Size:
        return Size(_C.shape(self))

    @property
    def ndim(self) -> int:
        return len(_C.shape(self))

    @property
    def dtype(self) -> _types.dtype:
        return bool_ if self._is_bool else _STORED_DTYPES[_C.scalar_type(self)]

    @property
    def T(self) -> Tensor:
        return self.permute(list(range(self.ndim))[::-1])

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else _C.shape(self)[dim]

    def stride(self, dim: int | None = None) -> Any:
        return tuple(_C.strides(self)) if dim is None else _C.strides(self)[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(_C.shape(self))

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    nelement, ndimension = numel, dim
    data_ptr = _method(_C.data_ptr)
    is_contiguous = _method(_C.is_contiguous)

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
    def is_leaf(self) -> bool:
        return _C.is_leaf(self)

    @property
    def grad(self) -> Tensor | None:
        grad = _C.get_grad(self)
        if grad is not None:  # a new object each time, so pointing it elsewhere would change nothing
            grad._is_borrowed, grad._base = True, weakref.ref(self) if grad.requires_grad else None
        return grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        _C.set_grad(self, grad)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        _C.set_data(self, values)
        self._is_bool = values._is_bool

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: None = None,
    ) -> None:
        refuse("backward", inputs=inputs)
        _C.backward(self, gradient, bool(retain_graph), create_graph)

    # To and from Python

    def item(self) -> Any:
        return bool(_C.item(self)) if self._is_bool else _C.item(self)

    def numpy(self, *, force: bool = False) -> Any:
        """An array over the same memory."""
        if _C.is_recorded(self) and not force:
            raise AutogradError("numpy: the tensor requires a gradient; use tensor.detach().numpy()")
        array = _C.to_numpy(self, False)
        return array.view(np.bool_) if self._is_bool else array

    def tolist(self) -> Any:
        return self.numpy(force=True).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False and dtype is not None and dtype != self.dtype.name:
            raise ValueError(f"{self.dtype} cannot become {dtype} without a copy")
        return self.numpy().astype(self.dtype.name if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.numpy(force=True), self.requires_grad)

    def __repr__(self) -> str:
        parts = [
            np.array2string(
                self.numpy(force=True), 80, 4, separator=", ", prefix="tensor(", floatmode="maxprec_equal"
            )
        ]
        parts += [f"size={tuple(self.shape)}"] * (self.numel() == 0 and self.ndim > 1)
        parts += [f"dtype={self.dtype}"] * (self.dtype in (float64, uint8))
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

    # Views and copies

    __getitem__ = _indexing.getitem
    __setitem__ = _indexing.setitem
    argsort = _indexing.argsort
    flip = _indexing.flip
    gather = _indexing.gather
    index_select = _indexing.index_select
    nonzero = _indexing.nonzero
    sort = _indexing.sort
    topk = _indexing.topk
    chunk = _views.chunk
    clone = _views.clone
    detach = _views.detach
    expand = _views.expand
    flatten = _views.flatten
    narrow = _views.narrow
    permute = _views.permute
    repeat = _views.repeat
    reshape = _views.reshape
    select = _views.select
    split = _views.split
    squeeze = _views.squeeze
    t = _views.t
    transpose = _views.transpose
    unbind = _views.unbind
    unsqueeze = _views.unsqueeze
    view = _views.view

    def view_as(self, other: Tensor) -> Tensor:
        return self.view(other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return self.reshape(other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return self.expand(other.shape)

    def contiguous(self) -> Tensor:
        return self if self.is_contiguous() else self.clone()

    def to(self, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
        dtype = target_dtype(args, **kwargs)
        if dtype is None or dtype is self.dtype:
            return self.clone() if copy else self
        if dtype is bool_:
            return self.ne(0)
        return _C.clone(self) if dtype is uint8 and self._is_bool else _C.to(self, dtype.stored_as)

    def type_as(self, other: Tensor) -> Tensor:
        return self.to(other.dtype)

    def new_tensor(self, data: Any, **options: Unpack[_factories.Options]) -> Tensor:
        return _factories.tensor(data, **_factories.options_like(self, options))

    def new_full(
        self, size: Sequence[int], fill_value: float, **options: Unpack[_factories.Options]
    ) -> Tensor:
        return _factories.full(size, fill_value, **_factories.options_like(self, options))

    def new_zeros(self, *size: Any, **options: Unpack[_factories.Options]) -> Tensor:
        return _factories.zeros(*size, **_factories.options_like(self, options))

    def new_ones(self, *size: Any, **options: Unpack[_factories.Options]) -> Tensor:
        return _factories.ones(*size, **_factories.options_like(self, options))

    # In-place changes

    add_ = _in_place.add_
    copy_ = _in_place.copy_
    detach_ = _in_place.detach_
    div_ = _in_place.div_
    fill_ = _in_place.fill_
    mul_ = _in_place.mul_
    normal_ = _in_place.normal_
    sub_ = _in_place.sub_
    uniform_ = _in_place.uniform_
    zero_ = _in_place.zero_
    clamp_ = clip_ = _in_place.method_of(_math.clamp)
    masked_fill_ = _in_place.method_of(_math.masked_fill)
    abs_ = _in_place.method_of(_C.abs)
    exp_ = _in_place.method_of(_C.exp)
    neg_ = _in_place.method_of(_math.neg)
    pow_ = _in_place.method_of(_math.pow)
    relu_ = _in_place.method_of(_C.relu)
    sigmoid_ = _in_place.method_of(_C.sigmoid)
    sqrt_ = _in_place.method_of(_C.sqrt)
    tanh_ = _in_place.method_of(_C.tanh)

    # Operators

    __iadd__ = add_
    __isub__ = sub_
    __imul__ = mul_
    __itruediv__ = div_
    __ipow__ = pow_
    __iand__ = _in_place.method_of(_math.bitwise(_math.logical_and))
    __ior__ = _in_place.method_of(_math.bitwise(_math.logical_or))
    __ixor__ = _in_place.method_of(_math.bitwise(_math.logical_xor))
    __neg__ = _math.neg
    __abs__ = _method(_C.abs)
    __invert__ = _math.bitwise(_math.logical_not)
    __add__ = _operator(_math.add)
    __radd__ = _operator(_math.add, reflected=True)
    __sub__ = _operator(_math.sub)
    __rsub__ = _operator(_math.sub, reflected=True)
    __mul__ = _operator(_math.mul)
    __rmul__ = _operator(_math.mul, reflected=True)
    __truediv__ = _operator(_math.div)
    __rtruediv__ = _operator(_math.div, reflected=True)
    __pow__ = _operator(_math.pow)
    __rpow__ = _operator(_math.pow, reflected=True)
    __matmul__ = _operator(_C.matmul)
    __rmatmul__ = _operator(_C.matmul, reflected=True)
    __and__ = __rand__ = _operator(_math.bitwise(_math.logical_and))
    __or__ = __ror__ = _operator(_math.bitwise(_math.logical_or))
    __xor__ = __rxor__ = _operator(_math.bitwise(_math.logical_xor))
    __eq__ = _operator(_math.eq)  # type: ignore[assignment]
    __ne__ = _operator(_math.ne)  # type: ignore[assignment]
    __lt__ = _operator(_math.lt)
    __le__ = _operator(_math.le)
    __gt__ = _operator(_math.gt)
    __ge__ = _operator(_math.ge)

    def __pos__(self) -> Tensor:
        return self

    # Arithmetic. Some of these names hide built-in ones, so they come last.

    abs = _method(_C.abs)
    exp = _method(_C.exp)
    log = _method(_C.log)
    matmul = _method(_C.matmul)
    maximum = _method(_C.maximum)
    minimum = _method(_C.minimum)
    relu = _method(_C.relu)
    sigmoid = _method(_C.sigmoid)
    sqrt = _method(_C.sqrt)
    tanh = _method(_C.tanh)
    add = _math.add
    all = _math.all
    allclose = _math.allclose
    amax = _math.amax
    amin = _math.amin
    any = _math.any
    argmax = _math.argmax
    argmin = _math.argmin
    bmm = _math.bmm
    clamp = clip = _math.clamp
    div = _math.div
    dot = _math.dot
    eq = _math.eq
    equal = _math.equal
    ge = _math.ge
    gt = _math.gt
    isclose = _math.isclose
    isfinite = _math.isfinite
    isinf = _math.isinf
    isnan = _math.isnan
    le = _math.le
    log_softmax = _math.log_softmax
    logical_and = _math.logical_and
    logical_not = _math.logical_not
    logical_or = _math.logical_or
    logical_xor = _math.logical_xor
    lt = _math.lt
    masked_fill = _math.masked_fill
    max = _math.max
    mean = _math.mean
    min = _math.min
    mm = _math.mm
    mul = _math.mul
    ne = _math.ne
    neg = _math.neg
    norm = _math.norm
    pow = _math.pow
    rsqrt = _math.rsqrt
    softmax = _math.softmax
    square = _math.square
    std = _math.std
    sub = _math.sub
    sum = _math.sum
    var = _math.var

    def cpu(self) -> Tensor:
        return self

    def type(self, dtype: _types.dtype) -> Tensor:
        return self.to(checked_dtype(dtype))

    def double(self) -> Tensor:
        return self.to(float64)

    def long(self) -> Tensor:
        return self.to(int64)

    def byte(self) -> Tensor:
        return self.to(uint8)

    def float(self) -> Tensor:
        return self.to(float32)

    def bool(self) -> Tensor:
        return self.to(bool_)


_C.set_tensor_class(Tensor)


def is_tensor(obj: object) -> bool:
    return isinstance(obj, Tensor)


def maybe_in_place(op: Callable[..., Tensor], input: Tensor, inplace: bool, *options: Any) -> Tensor:
    """`op(input, *options)`. With `inplace`, `input` takes the result and is returned."""
    return _in_place.method_of(op)(input, *options) if inplace else op(input, *options)
