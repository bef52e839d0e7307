"""The backend for `torch.compile(model, backend="reelgrad")`. Only this package imports PyTorch."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from torch import fx

from ._graph import name_of, tensors_of
from ._partition import partition

__all__ = ["backend", "report"]

_reports: list[str] = []


def backend(module: fx.GraphModule, example_inputs: object, **_options: object) -> Callable[..., Any]:
    """Puts one call into reelgrad in the place of each run of nodes that holds a convolution."""
    runs = partition(module)
    ours = [node for run in runs for node in run]
    known = {"placeholder", "output", "get_attr", "call_module"}
    theirs = [node for node in module.graph.nodes if node.op not in known]
    parts = f"{len(runs)} part{'s' * (len(runs) != 1)}"
    _reports.append(f"  reelgrad, in {parts}: {_tally(ours)}\n  PyTorch: {_tally(theirs)}")
    return module.forward  # type: ignore[no-any-return]


def report() -> str:
    """Says, for each graph that has been compiled so far, which ops run in reelgrad and which in PyTorch."""
    graphs = [f"graph {number}\n{text}" for number, text in enumerate(_reports, 1)]
    return "\n".join(graphs) or "no graph has been compiled; that happens when the model is first called"


def _tally(nodes: Iterable[fx.Node]) -> str:
    counts = Counter(name_of(node) for node in nodes if tensors_of(node))
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"
