"""The functions that are methods of `Tensor` too, and its operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from . import _C, _factories, _in_place, _indexing, _math, _reductions, _views

if TYPE_CHECKING:
    from ._C import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_OPERANDS = (_C.TensorBase, int, float)


def _method(
    function: Callable[Concatenate[Tensor, Parameters], Result],
) -> Callable[Concatenate[Tensor, Parameters], Result]:
    """A compiled function does not bind to an instance by itself."""
    return lambda self, /, *args, **kwargs: function(self, *args, **kwargs)


def _operator(function: Callable[..., Tensor], reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray | np.number | np.bool_):
                return NotImplemented
            other = _factories.as_tensor(other) if isinstance(other, np.ndarray) else other.item()
        return function(other, self) if reflected else function(self, other)

    return method


class Methods(_C.TensorBase):
    __getitem__ = _indexing.getitem
    __setitem__ = _indexing.setitem
    gather = _indexing.gather
    index_put_ = _indexing.index_put_
    index_select = _indexing.index_select
    masked_select = _indexing.masked_select
    nonzero = _indexing.nonzero
    scatter = _indexing.scatter
    scatter_add = _indexing.scatter_add

    broadcast_to = _views.broadcast_to
    chunk = _views.chunk
    clone = _views.clone
    expand = _views.expand
    flatten = _views.flatten
    flip = _views.flip
    movedim = _views.movedim
    permute = _views.permute
    repeat = _views.repeat
    repeat_interleave = _views.repeat_interleave
    reshape = _views.reshape
    roll = _views.roll
    select = _views.select
    split = _views.split
    squeeze = _views.squeeze
    t = _views.t
    tile = _views.tile
    transpose = swapaxes = _views.transpose
    unbind = _views.unbind
    unflatten = _views.unflatten
    unsqueeze = _views.unsqueeze
    view = _views.view
    detach = _method(_C.detach)
    narrow = _method(_C.narrow)

    bernoulli = _factories.bernoulli
    new_empty = _factories.new_empty
    new_full = _factories.new_full
    new_ones = _factories.new_ones
    new_tensor = _factories.new_tensor
    new_zeros = _factories.new_zeros

    add = _math.add
    addcdiv = _math.addcdiv
    addcmul = _math.addcmul
    addmm = _math.addmm
    allclose = _method(_C.allclose)
    bmm = _math.bmm
    clamp = clip = _math.clamp
    clamp_max = _math.clamp_max
    clamp_min = _math.clamp_min
    div = divide = true_divide = _math.div
    dot = _math.dot
    equal = _method(_C.equal)
    isclose = _method(_C.isclose)
    lerp = _math.lerp
    log2 = _math.log2
    log10 = _math.log10
    log_softmax = _math.log_softmax
    logical_and = _method(_C.logical_and)
    logical_not = _method(_C.logical_not)
    logical_or = _method(_C.logical_or)
    logical_xor = _method(_C.logical_xor)
    mm = _method(_C.mm)
    nan_to_num = _math.nan_to_num
    neg = _math.neg
    outer = _math.outer
    pow = _math.pow
    round = _math.round
    softmax = _math.softmax
    sub = subtract = _math.sub
    tril = _math.tril
    triu = _math.triu
    abs = _method(_C.abs)
    bitwise_and = _method(_C.bitwise_and)
    bitwise_not = _method(_C.bitwise_not)
    bitwise_or = _method(_C.bitwise_or)
    bitwise_xor = _method(_C.bitwise_xor)
    ceil = _method(_C.ceil)
    cos = _method(_C.cos)
    eq = _method(_C.eq)
    erf = _method(_C.erf)
    exp = _method(_C.exp)
    expm1 = _method(_C.expm1)
    floor = _method(_C.floor)
    floor_divide = _method(_C.floor_divide)
    fmod = _method(_C.fmod)
    ge = _method(_C.ge)
    gt = _method(_C.gt)
    isfinite = _method(_C.isfinite)
    isinf = _method(_C.isinf)
    isnan = _method(_C.isnan)
    le = _method(_C.le)
    log = _method(_C.log)
    log1p = _method(_C.log1p)
    lt = _method(_C.lt)
    masked_fill = _method(_C.masked_fill)
    matmul = _method(_C.matmul)
    maximum = _method(_C.maximum)
    minimum = _method(_C.minimum)
    mul = multiply = _method(_C.mul)
    ne = _method(_C.ne)
    reciprocal = _method(_C.reciprocal)
    relu = _method(_C.relu)
    remainder = _method(_C.remainder)
    rsqrt = _method(_C.rsqrt)
    sigmoid = _method(_C.sigmoid)
    sign = _method(_C.sign)
    sin = _method(_C.sin)
    sqrt = _method(_C.sqrt)
    square = _method(_C.square)
    tanh = _method(_C.tanh)
    trunc = _method(_C.trunc)

    all = _reductions.all
    amax = _reductions.amax
    amin = _reductions.amin
    any = _reductions.any
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    argsort = _reductions.argsort
    bincount = _reductions.bincount
    count_nonzero = _reductions.count_nonzero
    cumsum = _reductions.cumsum
    diff = _reductions.diff
    logsumexp = _reductions.logsumexp
    max = _reductions.max
    mean = _reductions.mean
    min = _reductions.min
    norm = _reductions.norm
    sort = _reductions.sort
    std = _reductions.std
    sum = _reductions.sum
    topk = _reductions.topk
    unique = _reductions.unique
    var = _reductions.var

    add_ = _in_place.add_
    addcdiv_ = _in_place.addcdiv_
    addcmul_ = _in_place.addcmul_
    bernoulli_ = _in_place.bernoulli_
    copy_ = _in_place.copy_
    detach_ = _in_place.detach_
    div_ = _in_place.div_
    fill_ = _in_place.fill_
    mul_ = _in_place.mul_
    normal_ = _in_place.normal_
    random_ = _in_place.random_
    sub_ = _in_place.sub_
    uniform_ = _in_place.uniform_
    zero_ = _in_place.zero_
    abs_ = _in_place.method_of(_math.abs)
    ceil_ = _in_place.method_of(_math.ceil)
    clamp_ = clip_ = _in_place.method_of(_math.clamp)
    clamp_max_ = _in_place.method_of(_math.clamp_max)
    clamp_min_ = _in_place.method_of(_math.clamp_min)
    erf_ = _in_place.method_of(_math.erf)
    exp_ = _in_place.method_of(_math.exp)
    floor_ = _in_place.method_of(_math.floor)
    floor_divide_ = _in_place.method_of(_math.floor_divide)
    lerp_ = _in_place.method_of(_math.lerp)
    log_ = _in_place.method_of(_math.log)
    masked_fill_ = _in_place.method_of(_math.masked_fill)
    nan_to_num_ = _in_place.method_of(_math.nan_to_num)
    neg_ = _in_place.method_of(_math.neg)
    pow_ = _in_place.method_of(_math.pow)
    reciprocal_ = _in_place.method_of(_math.reciprocal)
    relu_ = _in_place.method_of(_math.relu)
    remainder_ = _in_place.method_of(_math.remainder)
    round_ = _in_place.method_of(_math.round)
    rsqrt_ = _in_place.method_of(_math.rsqrt)
    sigmoid_ = _in_place.method_of(_math.sigmoid)
    sign_ = _in_place.method_of(_math.sign)
    sqrt_ = _in_place.method_of(_math.sqrt)
    square_ = _in_place.method_of(_math.square)
    tanh_ = _in_place.method_of(_math.tanh)
    trunc_ = _in_place.method_of(_math.trunc)
    scatter_ = _in_place.method_of(_indexing.scatter)
    scatter_add_ = _in_place.method_of(_indexing.scatter_add)

    __iadd__, __isub__, __imul__, __itruediv__ = add_, sub_, mul_, div_
    __ifloordiv__, __imod__, __ipow__ = floor_divide_, remainder_, pow_
    __iand__ = _in_place.method_of(_C.bitwise_and)
    __ior__ = _in_place.method_of(_C.bitwise_or)
    __ixor__ = _in_place.method_of(_C.bitwise_xor)
    __neg__, __abs__, __invert__ = neg, abs, bitwise_not
    __add__, __radd__ = _operator(_C.add), _operator(_C.add, reflected=True)
    __sub__, __rsub__ = _operator(_C.sub), _operator(_C.sub, reflected=True)
    __mul__, __rmul__ = _operator(_C.mul), _operator(_C.mul, reflected=True)
    __truediv__, __rtruediv__ = _operator(_C.div), _operator(_C.div, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(_C.floor_divide), _operator(_C.floor_divide, reflected=True)
    __mod__, __rmod__ = _operator(_C.remainder), _operator(_C.remainder, reflected=True)
    __pow__, __rpow__ = _operator(_C.pow), _operator(_C.pow, reflected=True)
    __matmul__, __rmatmul__ = _operator(_C.matmul), _operator(_C.matmul, reflected=True)
    __and__ = __rand__ = _operator(_C.bitwise_and)
    __or__ = __ror__ = _operator(_C.bitwise_or)
    __xor__ = __rxor__ = _operator(_C.bitwise_xor)
    __eq__ = _operator(_C.eq)  # type: ignore[assignment]
    __ne__ = _operator(_C.ne)  # type: ignore[assignment]
    __lt__ = _operator(_C.lt)
    __le__ = _operator(_C.le)
    __gt__ = _operator(_C.gt)
    __ge__ = _operator(_C.ge)
