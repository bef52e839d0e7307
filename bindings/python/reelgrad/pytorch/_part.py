"""Runs a part of a graph on our tape, in PyTorch's memory and threads, as one node of PyTorch's tape."""

import ctypes
import enum
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils.dlpack import to_dlpack
from torch.utils.weak import WeakIdKeyDictionary

from .. import _C
from .._grad_mode import set_grad_enabled
from .._tensor import Tensor
from ._graph import memory_of, order_in_memory, requires_grad, tensors_of, value_of
from ._ops import CONVOLUTIONS, PRODUCTS, SAVING_LAYERS, Call

_library = ctypes.CDLL(torch._C.__file__)
_OPENMP = [
    ctypes.cast(function, ctypes.c_void_p).value or 0
    for function in (_library.GOMP_parallel, _library.omp_get_thread_num)
]

# For a weight that does not train: its place in memory, and our tensor there, which keeps its packed form.
_frozen_weights = WeakIdKeyDictionary()


class _Keeping(enum.Enum):
    """How an input is held until the backward pass."""

    SAVED = enum.auto()  # PyTorch would save it too, and raises if it has changed
    SHARED = enum.auto()  # running statistics, which we write
    COPIED = enum.auto()  # the program is free to change it


def _on_pytorchs_threads(action: Callable[[], Any]) -> Any:
    return _C.call_on_openmp(action, torch.get_num_threads(), *_OPENMP)


def _borrowed(tensor: torch.Tensor, is_steady: bool = True) -> Tensor:
    return _C.from_array(to_dlpack(tensor.detach().resolve_neg()), is_steady)


def _borrowed_weight(weight: torch.Tensor) -> Tensor:
    place = weight.data_ptr(), weight.shape, weight.stride()
    known = _frozen_weights.get(weight)
    if known is None or known[0] != place:
        known = _frozen_weights[weight] = place, _borrowed(weight)
    return known[1]  # type: ignore[no-any-return]


def _lent(value: Any) -> Any:
    return torch.from_numpy(_C.to_numpy(value, lent=True)) if isinstance(value, Tensor) else value


class _Slot(int):
    """Stands for a node's value among a call's arguments."""


class Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, run: dict[fx.Node, Call], inputs: list[fx.Node], outputs: list[fx.Node]) -> None:
        super().__init__()
        slots = {node: _Slot(i) for i, node in enumerate([*inputs, *run])}
        last_users = {x: node for node in run for x in node.all_input_nodes if x not in outputs}
        self.steps = [
            (
                call.function,
                fx.node.map_arg(call.arguments, slots.__getitem__),
                [slots[x] for x in node.all_input_nodes if last_users.get(x) is node],
            )
            for node, call in run.items()
        ]
        self.outputs = [(slots[x], order_in_memory(value_of(x)) if tensors_of(x) else []) for x in outputs]

        norms = [call for call in run.values() if call.name == "batch_norm"]
        statistics = memory_of(x for call in norms for x in call.arguments[1:3] if x is not None)
        weights = {call.arguments[1] for call in run.values() if call.name in CONVOLUTIONS}
        self.keeping, self.is_weight, self.has_own_gradient = [], [], []
        for x in inputs:
            users = [user for user in x.users if user in run]
            products = [user for user in users if run[user].name in PRODUCTS]
            is_parameter = isinstance(value_of(x), torch.nn.Parameter)
            is_saved = any(run[user].name in SAVING_LAYERS and requires_grad(user) for user in users)
            if memory_of([x]) & statistics:
                self.keeping.append(_Keeping.SHARED)
            elif tensors_of(x) and (is_saved or (is_parameter and (products or requires_grad(x)))):
                self.keeping.append(_Keeping.SAVED)
            else:
                self.keeping.append(_Keeping.COPIED)
            self.is_weight.append(is_parameter and x in weights)
            self.has_own_gradient.append(products == users and any(t.dim() > 1 for t in tensors_of(x)))

    def forward(self, *inputs: Any) -> Sequence[Any]:
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            return _Recorded.apply(self, *inputs)  # type: ignore[no-any-return]
        return self.run(inputs, [False] * len(inputs))[2]

    def run(self, inputs: Sequence[Any], trains: Sequence[bool]) -> tuple[list[Any], list[Any], list[Any]]:
        """Gives our inputs, our outputs, and PyTorch's outputs."""
        records = any(trains)
        # Under `saved_tensors_hooks`, PyTorch does not notice that a saved tensor has changed.
        unguarded = records and torch._C._autograd._top_saved_tensors_default_hooks(False) is not None

        def ours(i: int, x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            if self.is_weight[i] and not trains[i] and not unguarded:
                return _borrowed_weight(x)
            tensor = _borrowed(x, not records or self.keeping[i] is not _Keeping.SHARED)
            if (records and self.keeping[i] is _Keeping.COPIED) or (
                unguarded and self.keeping[i] is _Keeping.SAVED
            ):
                tensor = _C.clone(tensor)
            _C.set_requires_grad(tensor, trains[i])
            return tensor

        def compute() -> tuple[list[Any], list[Any], list[Any]]:
            leaves = [ours(i, x) for i, x in enumerate(inputs)]
            values = leaves.copy()

            def filled(argument: Any) -> Any:
                return values[argument] if type(argument) is _Slot else argument

            for function, arguments, finished in self.steps:
                values.append(function(*fx.node.map_aggregate(arguments, filled)))
                for slot in finished:
                    values[slot] = None
            outputs = [_laid_out(values[slot], order) for slot, order in self.outputs]
            return leaves, outputs, list(map(_lent, outputs))

        with set_grad_enabled(records):
            return _on_pytorchs_threads(compute)  # type: ignore[no-any-return]


def _laid_out(value: Any, order: list[int]) -> Any:
    """With PyTorch's strides, in memory that our tape does not read. Pending values go only there."""
    if not isinstance(value, Tensor):
        return value
    if order == sorted(order):
        return _C.clone(value)
    return _C.permute(_C.clone(_C.permute(value, order)), [order.index(dim) for dim in range(len(order))])


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, part: Part, *inputs: Any) -> tuple[Any, ...]:
        leaves, outputs, results = part.run(inputs, context.needs_input_grad[1:])
        context.part, context.tape = part, (leaves, outputs)
        context.save_for_backward(
            *(x for x, how in zip(inputs, part.keeping, strict=True) if how is _Keeping.SAVED)
        )
        pairs = zip(results, outputs, strict=True)
        context.mark_non_differentiable(
            *(y for y, ours in pairs if isinstance(ours, Tensor) and not ours.requires_grad)
        )
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, *gradients: torch.Tensor | None) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "the reelgrad backend has no second derivatives; use create_graph on the model itself"
            )
        _ = context.saved_tensors  # raises if one has changed, or after a pass without retain_graph
        if context.tape is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time; give the first pass retain_graph"
            )
        leaves, outputs = context.tape
        retain_graph = torch._C._autograd._get_current_graph_task_keep_graph()
        if not retain_graph:
            context.tape = None
        wanted = [i for i, needed in enumerate(context.needs_input_grad[1:]) if needed]
        given = [(y, _borrowed(dy)) for y, dy in zip(outputs, gradients, strict=True) if dy is not None]
        results = [None] * len(leaves)

        def compute() -> None:
            ys, dys = zip(*given, strict=True)
            found = _C.grad(ys, [leaves[i] for i in wanted], dys, retain_graph, False, True)
            for i, dx in zip(wanted, found, strict=True):
                # PyTorch adds to a gradient in place, so no two may share memory.
                results[i] = _lent(dx if dx is None or context.part.has_own_gradient[i] else _C.clone(dx))

        if given:
            _on_pytorchs_threads(compute)
        return None, *results
