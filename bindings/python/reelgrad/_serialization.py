"""`save` and `load`. Files are safetensors, never pickles, so loading one runs no code."""

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _C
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
    """Writes a state dict, or any dicts, lists and tuples of tensors, numbers and strings."""
    tensors: dict[str, Tensor] = {}
    structure = _flatten(obj, "", tensors)
    is_flat = structure == {"dict": [[name, {"tensor": name}] for name in tensors]}
    metadata = (
        {"format": "pt", _ORDER_KEY: json.dumps(list(tensors))}
        if is_flat
        else {_STRUCTURE_KEY: json.dumps({"version": _STRUCTURE_VERSION, "root": structure})}
    )
    _C.save(tensors, encoded_path(f), metadata)


def _refuse_pickle(path: Path) -> None:
    with contextlib.suppress(IsADirectoryError, PermissionError), open(path, "rb") as file:
        start = file.read(9)
        if start.startswith((b"PK\3\4", b"\x80")) and not start.endswith(b"{"):
            raise FileError(
                f"{path} is a pickle, as torch.save writes, and loading one can run any code. "
                "Convert it where "
                f"PyTorch is installed: safetensors.torch.save_file(torch.load({os.fspath(path)!r}, "
                "map_location='cpu', weights_only=True), 'model.safetensors'). Of a checkpoint that holds "
                "more than tensors, pass only the state dict."
            ) from None


def load(
    f: Path, map_location: object = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Reads what `save` wrote, or any safetensors file as a dict of tensors."""
    if not callable(map_location) and not isinstance(map_location, Mapping):  # those only move to the CPU
        device(map_location)
    os.stat(f)  # for FileNotFoundError
    try:
        tensors, metadata = _C.load(encoded_path(f))
    except FileError:
        _refuse_pickle(f)
        raise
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
