"""Modes of the calling thread, as `with` blocks and decorators."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _C

Function = TypeVar("Function", bound=Callable[..., Any])


class _Mode:
    _read = staticmethod(_C.is_grad_enabled)
    _write = staticmethod(_C.set_grad_enabled)

    def __init__(self, mode: bool) -> None:
        self.mode = bool(mode)
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(self._read())
        self._write(self.mode)

    def __exit__(self, *_: object) -> None:
        self._write(self._previous.pop())

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function):
            raise NotImplementedError("a grad mode cannot decorate a generator; use `with` inside it")

        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            previous = self._read()
            self._write(self.mode)
            try:
                return function(*args, **kwargs)
            finally:
                self._write(previous)

        return cast(Function, decorated)


class _EagerMode(_Mode):
    """Also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._previous:
            super().__enter__()

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)


class _NamedMode(_Mode):
    """Also decorates without brackets."""

    def __new__(cls, function: Any = None, **_: bool) -> Any:
        return cls()(function) if callable(function) else super().__new__(cls)


class no_grad(_NamedMode):
    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_NamedMode):
    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_NamedMode):
    """The same as `no_grad`."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_EagerMode):
    pass


class detect_anomaly(_Mode):
    """The first op to produce a NaN or an infinity, forward or backward, raises an error that names it."""

    _read = staticmethod(_C.is_anomaly_enabled)
    _write = staticmethod(_C.set_anomaly_enabled)

    def __init__(self) -> None:
        super().__init__(True)


class set_detect_anomaly(_EagerMode):
    _read = staticmethod(_C.is_anomaly_enabled)
    _write = staticmethod(_C.set_anomaly_enabled)
