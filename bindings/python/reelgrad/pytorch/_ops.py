"""The calls that reelgrad computes as PyTorch does, and the function of ours for each."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .. import _C, _math, _reductions, _views
from ..nn import functional as F
from ._graph import NUMBERS, gives_numbers, name_of, tensors_of, value_of

CONVOLUTIONS = {"conv1d", "conv2d", "conv_transpose2d"}
PRODUCTS = {*CONVOLUTIONS, "linear"}
SAVING_LAYERS = {*CONVOLUTIONS, "batch_norm", "group_norm", "layer_norm"}  # in PyTorch, of their input

_MOST_DIMENSIONS = 6
_MOST_POOLED_PIXELS = 2**25


class Call(NamedTuple):
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    in_place: bool = False  # in PyTorch; our function never is


def _numbers(*values: Any) -> bool:
    return all(
        _numbers(*x) if isinstance(x, tuple | list) else x is None or isinstance(x, NUMBERS) for x in values
    )


def _is_basic_index(index: Any) -> bool:
    if isinstance(index, slice):
        return _numbers(index.start, index.stop, index.step)
    return index is None or index is ... or type(index) in (int, torch.SymInt)


def _fits(dimensions: int, *windows: Any) -> bool:
    return all(not isinstance(sizes, tuple | list) or len(sizes) == dimensions for sizes in windows)


# For each name: our function, and one that has the arguments that it takes, in its order, and says whether it
# takes these values.
_OPS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def _add(names: str, source: object, takes: Callable[..., Any]) -> None:
    _OPS.update({name: (getattr(source, name), takes) for name in names.split()})


_add(
    "conv1d conv2d",
    _C,
    lambda input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: (
        input.dim() == weight.dim() and _fits(input.dim() - 2, stride, padding, dilation)
    ),
)
_add(
    "conv_transpose2d",
    _C,
    lambda input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1: (
        input.dim() == 4 and _fits(2, stride, padding, output_padding, dilation)
    ),
)
_add(
    "linear",
    _C,
    lambda input, weight, bias=None: weight.dim() == 2 and (bias is None or bias.shape == weight.shape[:1]),
)
_add(
    "batch_norm",
    F,
    lambda input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5: (
        _numbers(momentum, eps)
        and all(x is None or x.stride() == (1,) for x in (running_mean, running_var, weight, bias))
    ),
)
_add("group_norm", _C, lambda input, num_groups, weight=None, bias=None, eps=1e-5: True)
_add("layer_norm", _C, lambda input, normalized_shape, weight=None, bias=None, eps=1e-5: True)

_add("relu relu6 silu hardswish hardsigmoid mish", F, lambda input, inplace=False: True)
_add("leaky_relu", F, lambda input, negative_slope=0.01, inplace=False: _numbers(negative_slope))
_add("hardtanh", F, lambda input, min_val=-1.0, max_val=1.0, inplace=False: _numbers(min_val, max_val))
_add("elu", F, lambda input, alpha=1.0, inplace=False: _numbers(alpha))
_add("gelu", _C, lambda input, approximate="none": True)
_add("prelu", _C, lambda input, weight: weight.dim() == 1 and input.dim() > 1)
_add("softmax", _C, lambda input, dim: dim is not None)
_add("sigmoid tanh neg exp sqrt rsqrt square abs", _C, lambda input: True)
_add("add sub mul div", _C, lambda input, other: True)
_add("pow", _C, lambda input, exponent: _numbers(exponent))
_add("addcmul", _math, lambda input, tensor1, tensor2: True)
_add("clamp", _C, lambda input, min=None, max=None: _numbers(min, max))
_add("sum mean amax", _reductions, lambda input, dim=None, keepdim=False: input.dim() > 0)
_add("norm", _reductions, lambda input, p="fro", dim=None, keepdim=False: p == 2 and input.dim() > 0)

_add(
    "max_pool2d",
    F,
    lambda input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False: (
        _fits(2, kernel_size, stride, padding)
        and dilation in (1, (1, 1), [1, 1])
        and input.shape[-2:].numel() <= _MOST_POOLED_PIXELS
    ),
)
_add("adaptive_avg_pool2d", F, lambda input, output_size: _fits(2, output_size))


def _pools_plainly(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> bool:
    return _fits(2, kernel_size, stride, padding) and divisor_override is None


def _resizes_plainly(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: bool = False,
) -> bool:
    return (
        input.dim() == 4
        and mode in ("nearest", "bilinear")
        and _numbers(size, scale_factor)
        and not antialias
    )


_add("avg_pool2d", _C, _pools_plainly)
_add("interpolate", F, _resizes_plainly)
_add(
    "pad",
    _C,
    lambda input, pad, mode="constant", value=None: (
        mode == "constant" and _numbers(pad, value) and all(x >= 0 for x in pad)
    ),
)
_add("pixel_shuffle", _C, lambda input, upscale_factor: input.dim() == 4)

_add("cat stack", _C, lambda tensors, dim=0: True)
_add("chunk", _views, lambda input, chunks, dim=0: True)
_add("split", _views, lambda tensor, split_size_or_sections, dim=0: True)
_add("reshape permute expand", _views, lambda input, *sizes: _numbers(sizes))
_add("flatten", _views, lambda input, start_dim=0, end_dim=-1: input.dim() > 0)
_add("transpose", _views, lambda input, dim0, dim1: input.dim() > 0)
_add("squeeze unsqueeze", _views, lambda input, dim: True)
_add("clone", _C, lambda input: True)
_OPS["view"] = _OPS["reshape"]  # our strides may be others
_OPS["contiguous"] = lambda input: input.contiguous(), lambda input: True
_OPS["reshape_as"] = _OPS["view_as"] = lambda input, other: input.reshape_as(other), lambda input, other: True
_OPS["expand_as"] = lambda input, other: input.expand_as(other), lambda input, other: True
_OPS["size"] = (
    lambda input, dim: torch.Size(input.shape) if dim is None else input.size(dim),
    lambda input, dim=None: True,
)
_OPS["getitem"] = (
    operator.getitem,
    lambda input, index: all(map(_is_basic_index, index if isinstance(index, tuple) else [index])),
)

_OPERATORS = {"iadd": "add_", "isub": "sub_", "imul": "mul_", "truediv": "div", "itruediv": "div_"}


def _is_plain(tensor: torch.Tensor) -> bool:
    """Float32 on the CPU, with sizes that do not depend on values, and not empty."""
    kind = type(tensor), tensor.dtype, tensor.device.type, tensor.layout, tensor.is_nested
    if kind != (FakeTensor, torch.float32, "cpu", torch.strided, False) or free_unbacked_symbols(tensor):
        return False
    return tensor.dim() <= _MOST_DIMENSIONS and not any(isinstance(n, int) and n == 0 for n in tensor.shape)


def is_pytorchs_own(node: fx.Node) -> bool:
    """Rather than another function of the same name."""
    sources = torch, torch.nn.functional, torch._C._nn, operator
    return node.op == "call_method" or any(getattr(s, name_of(node), None) is node.target for s in sources)


def translate(node: fx.Node) -> Call | None:
    """None if the node must run in PyTorch."""
    operands = node.all_input_nodes
    tensors = [x for n in (node, *operands) for x in tensors_of(n)]
    if not all(tensors_of(n) or gives_numbers(n) for n in (node, *operands)):
        return None
    if not tensors:  # arithmetic on sizes
        return Call("", node.target, node.args) if node.op == "call_function" and not node.kwargs else None
    name = _OPERATORS.get(name_of(node), name_of(node))
    known = _OPS.get(name.removesuffix("_"))
    if known is None or not is_pytorchs_own(node) or not all(map(_is_plain, tensors)):
        return None
    if free_unbacked_symbols([value_of(n) for n in operands if isinstance(value_of(n), torch.SymInt)]):
        return None
    function, takes = known
    try:
        bound = inspect.signature(takes).bind(*node.args, **node.kwargs)
    except TypeError:  # an option that is not listed above
        return None
    bound.apply_defaults()
    if not takes(*fx.node.map_arg(bound.args, value_of)):
        return None
    in_place = bool(bound.arguments.pop("inplace", False)) or name.endswith("_")
    return Call(name.removesuffix("_"), function, bound.args, in_place)
