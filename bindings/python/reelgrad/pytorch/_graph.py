"""What the nodes of a graph show, through the fake value that PyTorch has traced for each."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

NUMBERS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool


def name_of(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", str(node.target))


def value_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    value = value_of(node)
    return [x for x in (value if isinstance(value, tuple | list) else [value]) if isinstance(x, torch.Tensor)]


def gives_numbers(node: fx.Node) -> bool:
    return isinstance(value_of(node), (*NUMBERS, torch.Size))


def requires_grad(node: fx.Node) -> bool:
    return any(x.requires_grad for x in tensors_of(node))


def memory_of(nodes: Iterable[fx.Node]) -> set[int]:
    """A number for each storage that the nodes' results lie in."""
    return {x.untyped_storage()._cdata for n in nodes for x in tensors_of(n) if x.layout == torch.strided}


def is_alias(node: fx.Node) -> bool:
    """Whether it is a view of an operand, or an operand that it has changed in place."""
    return bool(memory_of([node]) & memory_of(node.all_input_nodes))


def is_watched(node: fx.Node) -> bool:
    """Whether the user can get at its gradient, which must then pass through PyTorch whole."""
    return any(
        user.op == "output"
        or name_of(user) in ("register_hook", "retain_grad")
        or isinstance(user.target, torch._ops.HigherOrderOperator)
        or (bool(memory_of([user]) & memory_of([node])) and is_watched(user))
        for user in node.users
    )


def order_in_memory(tensor: torch.Tensor) -> list[int]:
    """Its dimensions, from the slowest to the fastest."""
    strides = [step if isinstance(step, int) else step.node.hint for step in tensor.stride()]
    return sorted(range(tensor.dim()), key=lambda dim: -strides[dim])
