"""`save` and `load`, for safetensors files and for PyTorch's own."""

import json
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _C, _torch_files
from ._errors import FileError
from ._tensor import Tensor
from ._types import device

Path = str | os.PathLike[str]

# Anything but a flat dict of tensors has its structure in this entry of the metadata, as JSON.
_STRUCTURE_KEY = "reelgrad.structure"
_STRUCTURE_VERSION = 1
# A flat one has the order of its keys here, as a JSON list. The file itself holds them sorted.
_ORDER_KEY = "reelgrad.order"


def encoded_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} holds a null character")
    return encoded


def _flatten(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    def child(key: object, entry: Any) -> Any:
        return _flatten(entry, f"{name}.{key}" if name else str(key), tensors)

    if isinstance(value, Tensor):
        while not name or name in tensors:
            name += "_"
        tensors[name] = value
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": [[child(key, key), child(key, entry)] for key, entry in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [child(*entry) for entry in enumerate(value)]}
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    where = f" at {name!r}" if name else ""
    raise TypeError(
        f"save: cannot store the {type(value).__name__}{where}; save a state_dict() or plain values"
    )


def _upgrade(node: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Version 0.1 stored truth values as bytes, in a node of their own kind."""
    if "mask" not in node:
        return node
    tensors[node["mask"]] = tensors[node["mask"]].bool()
    return {"tensor": node["mask"]}


def _rebuild(node: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dict":
        return {_rebuild(key, tensors): _rebuild(entry, tensors) for key, entry in content}
    return {"list": list, "tuple": tuple}[kind](_rebuild(entry, tensors) for entry in content)


def save(obj: Any, f: Path) -> None:
    """Writes a state dict, or any dicts, lists and tuples of tensors, numbers and strings.

    A name that ends in `.pt` or `.pth` gets the format of `torch.save`, and any other gets safetensors.
    """
    tensors: dict[str, Tensor] = {}
    structure = _flatten(obj, "", tensors)
    if os.fsdecode(f).lower().endswith((".pt", ".pth")):
        _torch_files.write(obj, pathlib.Path(os.fsdecode(f)))
        return
    is_flat = structure == {"dict": [[name, {"tensor": name}] for name in tensors]}
    metadata = (
        {"format": "pt", _ORDER_KEY: json.dumps(list(tensors))}
        if is_flat
        else {_STRUCTURE_KEY: json.dumps({"version": _STRUCTURE_VERSION, "root": structure})}
    )
    _C.save(tensors, encoded_path(f), metadata)


def load(
    f: Path, map_location: object = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Reads what `save` or `torch.save` wrote, or any safetensors file as a dict of tensors.

    The file's content says which it is. Unlike PyTorch's, this never runs code, whatever `weights_only` says.
    """
    if not callable(map_location) and not isinstance(map_location, Mapping):  # those only move to the CPU
        device(map_location)
    os.stat(f)  # for FileNotFoundError
    if os.path.isfile(f) and _torch_files.is_torch_file(path := pathlib.Path(os.fsdecode(f))):
        return _torch_files.read(path)
    tensors, metadata = _C.load(encoded_path(f))
    try:
        if _STRUCTURE_KEY not in metadata:
            order = json.loads(metadata.get(_ORDER_KEY, "[]"))
            return {name: tensors[name] for name in order if name in tensors} | tensors
        structure = json.loads(metadata[_STRUCTURE_KEY], object_hook=lambda node: _upgrade(node, tensors))
        if structure["version"] != _STRUCTURE_VERSION:
            raise FileError(
                f"{f} has structure version {structure['version']}, but only {_STRUCTURE_VERSION} is known"
            )
        return _rebuild(structure["root"], tensors)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise FileError(f"{f}: its metadata is damaged: {error!r}") from error
