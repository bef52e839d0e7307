"""The files of `torch.save`, read and written without PyTorch.

Such a file is a pickle, whose tensors point into storages that lie beside it in a zip archive, or behind it
in the older layout. The pickle can name only what `_Reader` lists, so reading it runs no code of its own.
"""

import argparse
import collections
import io
import json
import math
import os
import pickle
import pickletools
import shutil
import struct
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import _C
from ._errors import FileError
from ._tensor import Tensor
from ._types import DTYPES, Size
from .nn.parameter import Parameter

_ZIP_START, _OLDER_START = b"PK\3\4", b"\x80\2\x8a\nl\xfc\x9cF\xf9"
_MOST_NESTING = 100
_MOST_PICKLE_BYTES = 2**28
_MOST_GROWTH = 64  # of an archive that someone has compressed

# The name of a storage's class: the type of its elements in the file, and in our tensor.
_STORAGES = {
    "FloatStorage": ("f4", "float32"), "DoubleStorage": ("f8", "float64"), "LongStorage": ("i8", "int64"),
    "IntStorage": ("i4", "int32"), "ByteStorage": ("u1", "uint8"), "BoolStorage": ("u1", "bool"),
    "HalfStorage": ("f2", "float32"), "BFloat16Storage": ("u2", "float32"), "ShortStorage": ("i2", "int64"),
    "CharStorage": ("i1", "int64"),
}  # fmt: skip


_DTYPE_NAMES = {*DTYPES, "float16", "bfloat16", "int16", "int8"}


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _checked_pickle(file: IO[bytes]) -> bytes:
    """Reads the next one. Python's own reader would trust its lengths, its nesting and its memo's keys."""
    start = file.tell()
    content = io.BytesIO(file.read(_MOST_PICKLE_BYTES))
    depths: list[int] = []
    marks: list[int] = []
    memo: dict[Any, int] = {}
    for op, argument, _ in pickletools.genops(content):
        if op.name == "MARK":
            marks.append(len(depths))
        elif op.name.endswith(("PUT", "MEMOIZE")):
            _require(argument is None or argument <= content.tell(), "its pickle is damaged")
            memo[len(memo) if argument is None else argument] = depths[-1]
        elif op.name.endswith("GET"):
            depths.append(memo[argument])
        else:
            taken, mark = op.stack_before, pickletools.markobject
            first = marks.pop() - taken.index(mark) if mark in taken else len(depths) - len(taken)
            fills = op.name.startswith(("APPEND", "SETITEM", "ADDITEMS"))
            depth = max([inner + (i > 0 or not fills) for i, inner in enumerate(depths[first:])], default=0)
            _require(depth <= _MOST_NESTING, f"it is nested more than {_MOST_NESTING} deep")
            depths[first:] = [depth] * len(op.stack_after)
    file.seek(start + content.tell())
    return content.getvalue()[: content.tell()]


class _NumberType:
    """Stands for a NumPy dtype, whose own way of being unpickled trusts the file."""

    def __init__(self, code: str) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order

    def number(self, content: bytes) -> Any:
        _require(np.dtype(self.code).kind in "biuf", "it holds a NumPy value that is no number")
        return np.frombuffer(content, self.code).item()


class _Reader(pickle.Unpickler):
    """Without `storages` it makes no tensors, and only lists in `wanted` each storage's class and length."""

    def __init__(self, content: bytes, storages: dict[str, Any] | None = None) -> None:
        super().__init__(io.BytesIO(content), encoding="utf-8")
        self.storages = storages
        self.wanted: dict[str, tuple[str, int]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and (name in _STORAGES or name in _DTYPE_NAMES):
            return name
        module = {"__builtin__": "builtins"}.get(module, module.replace("numpy._core", "numpy.core"))
        # Each is made anew, as a pickle may set attributes of what it names.
        allowed: dict[str, Any] = {
            "collections.OrderedDict": lambda items=(): collections.OrderedDict(items),
            "collections.Counter": lambda counts: collections.Counter(dict(counts)),
            "builtins.set": lambda items: set(items),
            "builtins.bytes": lambda: b"",
            "argparse.Namespace": type("Namespace", (argparse.Namespace,), {}),
            "numpy.dtype": lambda code, *_: _NumberType(code),
            "numpy.core.multiarray.scalar": lambda kind, content: kind.number(content),
            "torch.torch_version.TorchVersion": type("Version", (str,), {}),
            "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
            "torch.Size": lambda sizes: Size(sizes),
            "torch.device": lambda *parts: ":".join(map(str, parts)),
            "torch._utils._rebuild_tensor": lambda *parts: self.tensor(*parts),
            "torch._utils._rebuild_tensor_v2": lambda *parts: self.tensor(*parts),
            "torch._utils._rebuild_parameter": lambda x, trains, _: x if x is None else Parameter(x, trains),
        }
        _require(
            f"{module}.{name}" in allowed,
            f"it holds a {module}.{name}, and only tensors and plain values are read; save a state_dict()",
        )
        return allowed[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> str:
        _, kind, key, _, length, *view = pid
        _require(
            kind in _STORAGES and type(length) is int and length >= 0 and not any(view),
            "a storage is damaged",
        )
        _require(
            self.wanted.setdefault(key, (kind, length)) == (kind, length), f"storage {key} has two types"
        )
        return str(key)

    def tensor(
        self,
        key: str,
        offset: int,
        shape: Any,
        strides: Any,
        trains: bool = False,
        _: Any = None,
        flags: Any = None,
    ) -> Tensor | None:
        _require(all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)), "a tensor is damaged")
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        _require(
            0 in shape or last < self.wanted[key][1], f"a tensor of shape {list(shape)} exceeds its storage"
        )
        _require(len(shape) <= 8, f"it holds a tensor of {len(shape)} dimensions, and the most is 8")
        _require(not flags, "it holds a negated view")
        if self.storages is None:
            return None
        values = self.storages[key][offset:]
        view = np.lib.stride_tricks.as_strided(values, shape, [step * values.itemsize for step in strides])
        return _C.from_array(view).requires_grad_(trains)


def _bytes_of(kind: str, length: int) -> int:
    return int(_STORAGES[kind][0][1]) * length


def _read_storage(file: IO[bytes], kind: str, length: int, order: str = "<") -> Any:
    stored, ours = _STORAGES[kind]
    content = file.read(_bytes_of(kind, length))
    _require(len(content) == _bytes_of(kind, length), "it is cut short")
    values = np.frombuffer(content, order + stored)
    return (values.astype("u4") << 16).view("f4") if kind == "BFloat16Storage" else values.astype(ours)


def _wanted_by(content: bytes, room: int) -> dict[str, tuple[str, int]]:
    reader = _Reader(content)
    reader.load()
    _require(
        sum(_bytes_of(*storage) for storage in reader.wanted.values()) <= room, "its tensors exceed its size"
    )
    return reader.wanted


def _read_archive(file: IO[bytes], size: int) -> tuple[bytes, dict[str, Any]]:
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        _require("data.pkl" in members, "it is a zip archive, but none that torch.save wrote")
        content = _checked_pickle(archive.open(members["data.pkl"]))
        order = (
            ">" if "byteorder" in members and archive.open(members["byteorder"]).read(3) == b"big" else "<"
        )
        return content, {
            key: _read_storage(archive.open(members[f"data/{key}"]), *storage, order)
            for key, storage in _wanted_by(content, _MOST_GROWTH * size).items()
        }


def _read_older(file: IO[bytes], size: int) -> tuple[bytes, dict[str, Any]]:
    *_, content, keys = (_checked_pickle(file) for _ in range(5))  # after a number, a version and the system
    wanted, storages = _wanted_by(content, size), {}
    for key in _Reader(keys).load():
        _require(file.read(8) == struct.pack("<q", wanted[key][1]), "it is cut short or damaged")
        storages[key] = _read_storage(file, *wanted[key])
    return content, storages


def is_torch_file(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(len(_OLDER_START))
    return start.startswith((_ZIP_START, _OLDER_START)) and not start.endswith(b"{")


def read(path: Path) -> Any:
    with open(path, "rb") as file:
        read_parts = _read_archive if file.peek().startswith(_ZIP_START) else _read_older
        try:
            return _Reader(*read_parts(file, path.stat().st_size)).load()
        except (
            ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, OSError,
            RuntimeError, pickle.UnpicklingError, zipfile.BadZipFile, zlib.error,
        ) as error:  # fmt: skip
            problem = error if type(error) is ValueError else f"it is cut short or damaged: {error!r}"
            raise FileError(f"{path}: {problem}") from error


def _pickled(value: Any, storages: dict[Any, tuple[str, Tensor]]) -> bytes:
    """Python's own writer names only what it can import. Tensors that are one view share a storage."""

    def each(*items: Any) -> bytes:
        return b"".join(_pickled(item, storages) for item in items)

    if isinstance(value, Tensor):
        view = _C.address(value), value.dtype, value.shape, value.stride()
        key, _ = storages.setdefault(view, (str(len(storages)), value))
        kind = next(name for name, (_, ours) in _STORAGES.items() if ours == value.dtype.name)
        strides = tuple(math.prod(value.shape[dim + 1 :]) for dim in range(value.ndim))
        storage = b"(%bctorch\n%b\n%btQ" % (each("storage"), kind.encode(), each(key, "cpu", value.numel()))
        parts = storage + each(0, tuple(value.shape), strides, False) + b"ccollections\nOrderedDict\n)R"
        return b"ctorch._utils\n_rebuild_tensor_v2\n(%btR" % parts
    if isinstance(value, Mapping):
        return b"}(%bu" % each(*(part for item in value.items() for part in item))
    if isinstance(value, list | tuple):
        return (b"](%be" if isinstance(value, list) else b"(%bt") % each(*value)
    plain = value.item() if isinstance(value, np.generic) else value
    return pickle.dumps(json.loads(json.dumps(plain)), 2)[2:-1]  # JSON drops a subclass, such as an enum


def write(value: Any, path: Path) -> None:
    """A crash leaves the old file whole."""
    storages: dict[Any, tuple[str, Tensor]] = {}
    content = b"\x80\2%b." % _pickled(value, storages)
    path = path.resolve()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, data in ("data.pkl", content), ("byteorder", b"little"), ("version", b"3\n"):
                    archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
                for key, tensor in storages.values():
                    entry = zipfile.ZipInfo(f"archive/data/{key}")
                    # Aligned, for `torch.load(mmap=True)`. 54 bytes of the header are fixed.
                    padding = -(file.tell() + len(entry.filename) + 54) % 64
                    entry.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
                    with archive.open(entry, "w", force_zip64=True) as member:
                        member.write(_C.to_numpy(tensor, lent=False).tobytes())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        raise FileError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()
