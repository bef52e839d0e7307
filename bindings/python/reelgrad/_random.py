"""Sources of random numbers. A seed gives other numbers than it does in PyTorch."""

from __future__ import annotations

import contextlib
import operator
import os
import struct
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _C, _types
from ._errors import ArgumentError

if TYPE_CHECKING:
    from ._C import Tensor

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_STATE = struct.Struct("<QQ")  # the seed, and the number of draws since
_turn = threading.RLock()  # threads that share a generator draw one after another


class Generator:
    """Random numbers of its own, for the functions that take `generator=`."""

    device = _types.cpu

    def __init__(self, device: _types.Device = None) -> None:
        _types.device(device)
        self._state = 0, 0

    def _read(self) -> tuple[int, int]:
        return self._state

    def _write(self, seed: int, draws: int) -> None:
        self._state = seed, draws

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (), {"_state": self._read()}

    def manual_seed(self, seed: int) -> Generator:
        """Seeds the calling thread's random numbers, which are others than PyTorch's."""
        self._write(operator.index(seed) % 2**64, 0)
        return self

    def seed(self) -> int:
        """Restarts from a seed that the system chooses, and returns that."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        return self._read()[0]

    def get_state(self) -> Tensor:
        return _C.from_array(np.frombuffer(bytearray(_STATE.pack(*self._read())), np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        if _C.shape(new_state) != [_STATE.size] or _types.dtype_of(new_state) is not _types.uint8:
            raise ArgumentError("the state is not one that get_rng_state or a Generator returned")
        self._write(*_STATE.unpack(_C.to_numpy(new_state, lent=False).tobytes()))
        return self


class _ThreadGenerator(Generator):
    """The numbers that the calling thread draws when it is given no generator."""

    def _read(self) -> tuple[int, int]:
        return _C.get_rng_state()

    def _write(self, seed: int, draws: int) -> None:
        _C.set_rng_state(seed, draws)

    def manual_seed(self, seed: int) -> Generator:
        _C.manual_seed(operator.index(seed) % 2**64)
        return self


default_generator: Generator = _ThreadGenerator()
manual_seed, seed = default_generator.manual_seed, default_generator.seed
initial_seed, get_rng_state = default_generator.initial_seed, default_generator.get_state
seed()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextlib.contextmanager
def _in_place_of_the_default(generator: Generator) -> Iterator[None]:
    with _turn:
        own = _C.get_rng_state()
        _C.set_rng_state(*generator._read())
        try:
            yield
        finally:
            generator._write(*_C.get_rng_state())
            _C.set_rng_state(*own)


def drawing_from(generator: Generator | None) -> contextlib.AbstractContextManager[Any]:
    """Inside this `with` block, all that the thread draws comes from `generator`."""
    if generator is None or generator is default_generator:
        return contextlib.nullcontext()
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a reelgrad.Generator, not a {type(generator).__name__}")
    return _in_place_of_the_default(generator)
