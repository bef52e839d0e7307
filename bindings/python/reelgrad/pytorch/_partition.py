"""Finds the runs of a graph's nodes that reelgrad takes, and puts one call in the place of each.

A run is computed where its last node stood. So a node of PyTorch's ends it, unless that node touches none of
the run's memory. Inside a run nothing is changed in place, and a view that leaves it is taken again in
PyTorch, so results share memory just as they do without us.
"""

import operator

import torch
from torch import fx

from ._graph import (
    gives_numbers,
    is_alias,
    is_watched,
    memory_of,
    name_of,
    requires_grad,
    tensors_of,
    value_of,
)
from ._ops import CONVOLUTIONS, Call, is_pytorchs_own, translate
from ._part import Part

Run = dict[fx.Node, Call]

# After these, the traced values no longer show what earlier nodes gave, or tensors are no plain ones.
_UNTRACEABLE = {
    "as_strided_", "detach_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_", "swapdims_", "t_",
    "transpose_", "unsqueeze_", "_enter_dual_level", "_grad_increment_nesting", "_jvp_increment_nesting",
    "_vmap_increment_nesting",
}  # fmt: skip
_WITHOUT_EFFECT = {"_log_api_usage_once", "_assert", "_assert_scalar", "_check"}


def partition(module: fx.GraphModule) -> list[Run]:
    graph = module.graph
    names = set(map(name_of, graph.nodes))
    if names & _UNTRACEABLE or not names & CONVOLUTIONS:
        return []
    for node in list(graph.nodes):
        _simplify(node)
    runs = [run for run in _runs(graph) if any(call.name in CONVOLUTIONS for call in run.values())]
    for number, run in reversed(list(enumerate(runs))):  # as a run's calls name the nodes of earlier ones
        _replace(module, run, f"reelgrad_{number}")
    module.recompile()
    return runs


def _simplify(node: fx.Node) -> None:
    """Takes away what would end a run for no reason."""
    name, source = name_of(node), node.args[0] if node.args else None
    if not isinstance(source, fx.Node) or not tensors_of(source) or not is_pytorchs_own(node):
        return
    if name in ("new_empty", "new_zeros", "new_ones", "new_full"):
        kind = {"dtype": value_of(source).dtype, "device": value_of(source).device}
        with node.graph.inserting_before(node):
            stand_in = node.graph.call_function(torch.empty, (0,), kind)
        stand_in.meta["example_value"] = value_of(node)
        node.update_arg(0, stand_in)
    drops_nothing = name in ("dropout", "dropout2d") and len(node.args) > 2 and not all(node.args[1:3])
    if drops_nothing or (name in ("to", "float", "type_as") and is_alias(node)):
        node.replace_all_uses_with(source)
        node.graph.erase_node(node)


def _runs(graph: fx.Graph) -> list[Run]:
    runs: list[Run] = [{}]
    touched: set[int] = set()  # the memory that the last run reads and writes
    viewed: set[int] = set()
    earlier: set[fx.Node] = set()

    def end_run() -> None:
        runs.append({})
        touched.clear()

    for node in list(graph.nodes):
        earlier.add(node)
        if node.op in ("placeholder", "get_attr", "output"):
            continue
        call, operands = translate(node), node.all_input_nodes
        target = node.args[0] if call and call.in_place else None
        if any(x in runs[-1] and x is not target and requires_grad(x) and is_watched(x) for x in operands):
            end_run()
        if target is not None and (target not in runs[-1] or memory_of([target]) & viewed):
            call = None
        if any(
            x not in runs[-1] and tensors_of(x) and isinstance(value_of(x), tuple | list) for x in operands
        ):
            call = None  # PyTorch's tape would not see the tensors in it
        if target is None and is_alias(node):
            viewed |= memory_of([node])
            call = None if requires_grad(node) and is_watched(node) else call

        is_plain = tensors_of(node) or gives_numbers(node) or name_of(node) in _WITHOUT_EFFECT
        is_apart = is_plain and not memory_of(operands) & touched and not any(x in runs[-1] for x in operands)
        if call and (not is_apart or requires_grad(node) or call.name in CONVOLUTIONS):
            runs[-1][node] = call
            touched |= memory_of([node, *operands])
            if target is not None:
                target.replace_all_uses_with(node, lambda user: user not in earlier)
        elif not is_apart:
            end_run()
    return runs


def _replace(module: fx.GraphModule, run: Run, name: str) -> None:
    graph = module.graph
    outputs, views = [], []
    needed: set[fx.Node] = set()  # by PyTorch
    for node in reversed(run):
        if any(user not in run or user in needed for user in node.users):
            if is_alias(node) and not run[node].in_place:
                needed.add(node)
                views.append(node)
            else:
                outputs.append(node)
    inputs = list({x: None for node in run for x in node.all_input_nodes if x not in run})
    module.add_submodule(name, Part(run, inputs, outputs))
    with graph.inserting_before(next(reversed(run)).next):
        results = graph.call_module(name, tuple(inputs))
        taken = {node: graph.call_function(operator.getitem, (results, i)) for i, node in enumerate(outputs)}
        for node in reversed(views):
            taken[node] = graph.node_copy(node, lambda operand: taken.get(operand, operand))
    for node, stand_in in taken.items():
        node.replace_all_uses_with(stand_in, lambda user: user not in run)
    for node in reversed(run):
        graph.erase_node(node)
