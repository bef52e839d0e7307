"""Import from and export to ONNX."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _C
from ._errors import ArgumentError
from ._serialization import Path, encoded_path
from ._tensor import Tensor
from .nn import Module, Parameter

__all__ = ["OnnxModel", "export", "load", "operators"]

_OPSET = 17


class OnnxGroup(Module):
    """Holds the tensors whose names start alike."""


class _SharedGraph:
    """The graph never changes, so copies of a model share it."""

    def __init__(self, native: _C.OnnxGraph) -> None:
        self.native = native

    def __deepcopy__(self, memo: object) -> "_SharedGraph":
        return self


class OnnxModel(Module):
    """What `load` returns. Parameters and buffers have the file's names; each dot in a name makes a child."""

    def __init__(self, graph: _C.OnnxGraph) -> None:
        super().__init__()
        self._rg_graph = _SharedGraph(graph)
        self.input_names, self.output_names = graph.input_names(), graph.output_names()
        self.value_names, self.metadata = graph.value_names(), graph.metadata()
        self.layers = graph.layers()
        trained, tensors = {name for layer in self.layers for name in layer}, graph.state_dict()
        # The stores are written directly, as a file's names may be those of a module's methods.
        self._rg_places: list[tuple[Module, str, str]] = []
        for name in graph.state_names():
            *path, leaf = name.split(".")
            holder: Module = self
            for step in path:
                holder = holder._modules.setdefault(step, OnnxGroup())
            store = "_parameters" if name in trained else "_buffers"
            holder.__dict__[store][leaf] = Parameter(tensors[name]) if name in trained else tensors[name]
            self._rg_places.append((holder, store, leaf))
        self.eval()

    def run(self, inputs: Sequence[Tensor], values: Sequence[str] = ()) -> list[Tensor]:
        """The outputs, or else any of `value_names`. Only what leads to them is computed."""
        if isinstance(inputs, Tensor) or isinstance(values, str):
            raise TypeError("run: give a list of inputs and a list of names")
        state = [holder.__dict__[store][leaf] for holder, store, leaf in self._rg_places]
        modes = [bool(place[0].training) for place in self._rg_places]
        return self._rg_graph.native.run(state, modes, bool(self.training), list(inputs), list(values))

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        """A tensor, or a tuple if the file has several outputs. Inputs may be given by the file's names."""
        rest = self.input_names[len(inputs) :]
        if set(named) != set(rest):
            raise TypeError(
                f"the ONNX model takes {self.input_names}, but got {len(inputs)} and {list(named)}"
            )
        outputs = self.run([*inputs, *(named[name] for name in rest)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def freeze(self, prefix: str, frozen: bool = True) -> None:
        """Stops or resumes the training of the parameters whose names start with `prefix`."""
        chosen = [parameter for name, parameter in self.named_parameters() if name.startswith(prefix)]
        if not chosen:
            raise ArgumentError(f"freeze: no parameter's name starts with {prefix!r}")
        for parameter in chosen:
            parameter.requires_grad_(not frozen)


def load(f: Path) -> OnnxModel:
    """The file as a module, in evaluation mode."""
    return OnnxModel(_C.import_onnx(encoded_path(f)))


def operators() -> list[str]:
    """Those that `load` supports."""
    return _C.onnx_operators()


def _tensors_in(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in _tensors_in(part)]


def _with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """`value`, with the next of `tensors` in the place of each of its own."""
    if isinstance(value, Tensor):
        return tensors.pop(0)
    if isinstance(value, Mapping):
        return {key: _with_tensors(part, tensors) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [_with_tensors(part, tensors) for part in value]
        return parts if isinstance(value, list) else getattr(value, "_make", tuple)(parts)
    return value


def export(
    model: Callable[..., Any],
    args: Any,
    f: Path,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    opset_version: int | None = None,
    export_params: bool = True,
    metadata: Mapping[str, str] | None = None,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> None:
    """Writes what a model computes in evaluation mode. Each tensor in its arguments and result is a value.

    `dynamic_axes={"input": {0: "batch"}}` allows any batch size. The last three options change nothing.
    """
    call = tuple(args) if isinstance(args, list | tuple) else (args,), kwargs or {}
    examples = _tensors_in(call)
    if {axis for entry in (dynamic_axes or {}).values() for axis in entry} - {0}:
        raise NotImplementedError(f"export: only axis 0 can be dynamic, but dynamic_axes is {dynamic_axes}")
    if not export_params or opset_version not in (None, _OPSET):
        raise NotImplementedError(f"export: reelgrad writes opset {_OPSET} only, and with the parameters")
    names = list(input_names or (model.input_names if isinstance(model, OnnxModel) else ()))
    names += [f"input_{i}" if i else "input" for i in range(len(names), len(examples))]
    if output_names is None and isinstance(model, OnnxModel):
        output_names = model.output_names
    dynamic = {name for name, axes in (dynamic_axes or {}).items() if axes}
    unbatched = [name for name in names if name not in dynamic] if dynamic & set(names) or not dynamic else []

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        positional, named = _with_tensors(call, list(inputs))
        return _tensors_in(model(*positional, **named))

    root = model if isinstance(model, Module) else Module()
    modes = [(module, module.training) for module in root.modules()]
    try:
        state, outputs = root.eval().state_dict(), list(output_names or ())
        _C.export_onnx(run, examples, encoded_path(f), state, names, outputs, unbatched, dict(metadata or {}))
    finally:
        for module, training in modes:
            module.training = training
