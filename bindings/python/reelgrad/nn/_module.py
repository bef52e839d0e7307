"""The tree of modules."""

from __future__ import annotations

import itertools
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _C
from .._errors import ArgumentError, refuse
from .._tensor import Tensor, target_dtype
from .._types import float32, float64
from .parameter import Parameter

if TYPE_CHECKING:
    from typing_extensions import Self

Hook = Callable[..., Any]
_STORES = ("_parameters", "_buffers", "_modules")
_hook_numbers = itertools.count()


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class RemovableHandle:
    def __init__(self, hooks: dict[int, Hook], hook: Hook) -> None:
        self._hooks, self._number = hooks, max(next(_hook_numbers), max(hooks, default=0) + 1)
        hooks[self._number] = hook

    def remove(self) -> None:
        self._hooks.pop(self._number, None)


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, Any]], remove_duplicate: bool = True) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in named:
        if value is not None and not (remove_duplicate and id(value) in seen):
            seen.add(id(value))
            yield name, value


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            _C.set_grad(parameter, None)
        elif (grad := parameter.grad) is not None:
            parameter.grad = grad.detach().zero_()


class Module:
    """Subclass it, assign layers and parameters as attributes, and define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _transient_buffers: set[str]
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _settings: tuple[str, ...] = ()  # the attributes that printing shows

    def __init__(self) -> None:
        self.__dict__.update({name: {} for name in (*_STORES, "_forward_pre_hooks", "_forward_hooks")})
        self.__dict__.update(training=True, _transient_buffers=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self._forward_hooks.values()):
            if (changed := hook(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle(self._forward_hooks, hook)

    # Registration

    def _changed(self, name: str) -> None:
        """Called after an attribute has been set or deleted."""

    def _register(self, store: str, name: str, value: object, kind: type) -> None:
        if store not in self.__dict__:
            raise AttributeError(f"cannot assign {name!r} before the call of Module.__init__()")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not a {type(value).__name__}")
        if not name or "." in name:
            raise KeyError(f"{name!r} cannot name a part of a module: a name is not empty and has no dot")
        if name not in self.__dict__[store] and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self.__dict__[store][name] = value
        self._changed(name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor, Tensor)
        (self._transient_buffers.discard if persistent else self._transient_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module, Module)

    register_module = add_module

    def _store_of(self, name: str) -> str | None:
        return next((store for store in _STORES if name in self.__dict__.get(store, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        store = held_in = self._store_of(name)
        if isinstance(value, Parameter | Module):
            store = "_parameters" if isinstance(value, Parameter) else "_modules"
            if store != held_in and (held_in or name in self.__dict__):
                delattr(self, name)
        if store is None:
            object.__setattr__(self, name, value)
            self._changed(name)
        else:
            self._register(store, name, value, (Parameter, Tensor, Module)[_STORES.index(store)])

    def __getattr__(self, name: str) -> Any:
        for store in _STORES:
            if name in (held := self.__dict__.get(store, ())):
                return held[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __delattr__(self, name: str) -> None:
        if store := self._store_of(name):
            del self.__dict__[store][name]
            self._transient_buffers.discard(name)
        else:
            object.__delattr__(self, name)
        self._changed(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for store in _STORES for name in self.__dict__[store])]

    # The tree

    def _walk(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._walk(_path(prefix, name))

    def named_modules(
        self, memo: None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        refuse("named_modules", memo=memo)
        return _distinct(self._walk(prefix), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items())

    def _members(self, store: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            yield from ((_path(path, name), value) for name, value in module.__dict__[store].items())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return _distinct(self._members("_parameters", prefix, recurse), remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return _distinct(self._members("_buffers", prefix, recurse), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        if (found := dict(self._walk("")).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no submodule {target!r}")
        return found

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode is {mode!r}, but must be True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    # State

    def _state(self, prefix: str = "") -> dict[str, Tensor]:
        return {
            prefix + _path(path, name): tensor
            for path, module in self._walk("")
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None and name not in module._transient_buffers
        }

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Parameters and persistent buffers. They share the module's memory."""
        return OrderedDict(
            (key, value if keep_vars else value.detach()) for key, value in self._state(prefix).items()
        )

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies in tensors, or anything else that NumPy can read. If it raises, nothing has changed."""
        refuse("load_state_dict", assign=assign)
        own = self._state()
        # Many published weights lack batch norm's count, and PyTorch loads them all the same.
        missing = [
            key for key in own if key not in state_dict and key.split(".")[-1] != "num_batches_tracked"
        ]
        keys = IncompatibleKeys(missing, [key for key in state_dict if key not in own])
        loaded = {key: target.new_tensor(state_dict[key]) for key, target in own.items() if key in state_dict}
        problems = [
            f'"{key}" is {list(values.shape)} in the state, but {list(own[key].shape)} in the model'
            for key, values in loaded.items()
            if values.shape != own[key].shape
        ]
        problems += [f"{kind}: {names}" for kind, names in keys._asdict().items() if names and strict]
        if problems:
            raise ArgumentError(
                "\n  ".join(
                    [f"load_state_dict: the state does not fit this {type(self).__name__}:", *problems]
                )
            )
        for key, values in loaded.items():
            _C.copy_(own[key].detach(), values)
        return keys

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._settings)

    def __repr__(self) -> str:
        lines = [
            *self.extra_repr().splitlines(),
            *(f"({name}): {child!r}" for name, child in self._modules.items()),
        ]
        if not self._modules and len(lines) < 2:
            return f"{type(self).__name__}({''.join(lines)})"
        return "\n".join([f"{type(self).__name__}(", *(textwrap.indent(line, "  ") for line in lines), ")"])

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Converts floating-point parameters, gradients and buffers. An optimiser that holds them follows."""
        if (dtype := target_dtype(args, **kwargs)) is None:
            return self
        if not dtype.is_floating_point:
            raise TypeError(f"to: a module cannot be {dtype}, only float32 or float64")
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.is_floating_point() and tensor.dtype is not dtype:
                tensor.data = tensor.data.to(dtype)
        return self

    def cpu(self) -> Self:
        return self

    def double(self) -> Self:
        return self.to(float64)

    def float(self) -> Self:
        return self.to(float32)
