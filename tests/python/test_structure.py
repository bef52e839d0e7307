"""How the package's modules depend on each other, on NumPy and on the order of imports."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import reelgrad as rg

FOLDER = Path(__file__).parents[2] / "bindings/python"
SOURCES = {
    ".".join(path.relative_to(FOLDER).with_suffix("").parts).removesuffix(".__init__"): path
    for path in FOLDER.glob("reelgrad/**/*.py")
}


def imported_by(module):
    """Wherever the statement stands: in a function, or under TYPE_CHECKING."""
    package = module if SOURCES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES or name == "reelgrad._C" else source for name in members)


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imported_by(module)) & SOURCES.keys() for module in SOURCES}
    assert "reelgrad._tensor" in graph["reelgrad"]
    graphlib.TopologicalSorter(graph).prepare()  # raises, with the circle


def test_no_op_computes_through_numpy():
    """Only these take arrays in, hand them out, or ask for a dtype's limits."""
    converters = {
        "_factories",
        "_in_place",
        "_methods",
        "_random",
        "_serialization",
        "_settings",
        "_tensor",
        "_torch_files",
    }
    allowed = {"reelgrad", "reelgrad.utils.data.dataloader", *(f"reelgrad.{name}" for name in converters)}
    assert {module for module in SOURCES if "numpy" in imported_by(module)} <= allowed


def test_every_listed_name_exists():
    for module in map(importlib.import_module, SOURCES):
        assert not [name for name in getattr(module, "__all__", ()) if not hasattr(module, name)], module


def test_a_new_process_loads_numpy_first_and_has_a_seed_of_its_own():
    """In a conda environment NumPy brings the C++ runtime that PyTorch needs, and ours would shadow it."""
    script = """
import sys
order = []
sys.addaudithook(lambda event, arguments: event == "import" and order.append(arguments[0]))
import reelgrad
assert order.index("numpy") < order.index("reelgrad._C") and "torch" not in sys.modules
print(reelgrad.rand(4).tolist())
"""
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in range(2)}) == 2
    assert rg.manual_seed(5).initial_seed() == rg.initial_seed() == 5
