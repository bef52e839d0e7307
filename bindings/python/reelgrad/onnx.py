"""Export to ONNX."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _C
from ._serialization import Path, encoded_path
from ._tensor import Tensor
from ._types import as_list
from .nn import Module

__all__ = ["export"]

_OPSET = 17


def export(
    model: Callable[[Tensor], Tensor],
    args: Tensor | tuple[Tensor],
    f: Path,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Any] | None = None,
    opset_version: int | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> None:
    """Writes what a model with one input and one output computes in evaluation mode.

    `dynamic_axes={"input": {0: "batch"}}` allows any batch size. The last three options change nothing.
    """
    inputs, names = as_list(args), [*(input_names or ["input"]), *(output_names or ["output"])]
    if len(inputs) != 1 or len(names) != 2:
        raise NotImplementedError("export: reelgrad exports models with one input and one output")
    axes = {axis for entry in (dynamic_axes or {}).values() for axis in entry}
    if axes - {0}:
        raise NotImplementedError(f"export: only axis 0 can be dynamic, but dynamic_axes is {dynamic_axes}")
    if not export_params or opset_version not in (None, _OPSET):
        raise NotImplementedError(f"export: reelgrad writes opset {_OPSET} only, and with the parameters")

    def run(input: Tensor) -> Tensor:
        output = model(input)
        if not isinstance(output, Tensor):
            raise NotImplementedError(
                f"export: the model must return one tensor, not a {type(output).__name__}"
            )
        return output

    root = model if isinstance(model, Module) else Module()
    modes = [(module, module.training) for module in root.modules()]
    try:
        _C.export_onnx(
            run, inputs[0], encoded_path(f), root.eval().state_dict(), names[0], names[1], bool(axes)
        )
    finally:
        for module, training in modes:
            module.training = training
