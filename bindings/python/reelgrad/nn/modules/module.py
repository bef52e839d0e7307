"""The tree of modules."""

from __future__ import annotations

import builtins
import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import _C
from ..._errors import ArgumentError, refuse
from ..._hooks import RemovableHandle
from ..._tensor import Tensor, target_dtype
from ..._types import float16, float32, float64
from ..parameter import Parameter
from ._hooks import Hook, add_hook, call_with_hooks

if TYPE_CHECKING:
    from typing_extensions import Self

_STORES = ("_parameters", "_buffers", "_modules")
_EXTRA_STATE = "_extra_state"  # the key of what a subclass's `get_extra_state` returns
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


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
    """Subclass it, assign layers and parameters as attributes, and define `forward`.

    Names that PyTorch lacks start with `_rg_`, here and in the layers, so a subclass may use any other.
    """

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _backward_pre_hooks: dict[int, Hook]
    _backward_hooks: dict[int, Hook]
    _rg_settings: tuple[str, ...] = ()  # the attributes that printing shows
    _version = 1  # of a subclass's state. One that is loaded is taken to have the same

    def __init__(self) -> None:
        self.__dict__.update({name: {} for name in (*_STORES, *_HOOKS)})
        self.__dict__.update(training=True, _non_persistent_buffers_set=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_hooks or self._backward_pre_hooks or self._backward_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    # Hooks. One that returns something other than None replaces what is named after the arrow.

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args) -> args`, or `hook(module, args, kwargs) -> (args, kwargs)`."""
        return add_hook(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output) -> output`. With `always_call`, also if `forward` raises."""
        return add_hook(self._forward_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """`hook(module, grad_output) -> grad_output`."""
        return add_hook(self._backward_pre_hooks, Hook(hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output) -> grad_input`: tuples with an entry for each positional
        argument and each result."""
        return add_hook(self._backward_hooks, Hook(hook), prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """It is `register_full_backward_hook`, with a warning."""
        warnings.warn(
            "register_backward_hook acts as register_full_backward_hook: grad_input is that of the module's "
            "inputs, where PyTorch gives that of its last op",
            stacklevel=2,
        )
        return self.register_full_backward_hook(hook)

    # Registration

    def _rg_register(self, store: str, name: str, value: object, kind: builtins.type) -> None:
        if store not in self.__dict__:
            raise AttributeError(f"cannot assign {name!r} before the call of Module.__init__()")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not a {type(value).__name__}")
        if not name or "." in name:
            raise KeyError(f"{name!r} cannot name a part of a module: a name is not empty and has no dot")
        if name not in self.__dict__[store] and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self.__dict__[store][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._rg_register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._rg_register("_buffers", name, tensor, Tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        self._rg_register("_modules", name, module, Module)

    register_module = add_module

    def _rg_store_of(self, name: str) -> str | None:
        for store in _STORES:
            if name in self.__dict__.get(store, ()):
                return store
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        store = held_in = self._rg_store_of(name)
        if isinstance(value, Parameter | Module):
            store = "_parameters" if isinstance(value, Parameter) else "_modules"
            if store != held_in and (held_in or name in self.__dict__):
                delattr(self, name)
        if store is None:
            object.__setattr__(self, name, value)
        else:
            self._rg_register(store, name, value, (Parameter, Tensor, Module)[_STORES.index(store)])

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for store in _STORES:
            if name in (held := attributes.get(store, ())):
                return held[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __delattr__(self, name: str) -> None:
        if store := self._rg_store_of(name):
            del self.__dict__[store][name]
            self._non_persistent_buffers_set.discard(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for store in _STORES for name in self.__dict__[store])]

    # The tree

    def _rg_walk(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._rg_walk(_path(prefix, name))

    def named_modules(
        self, memo: None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        refuse("named_modules", memo=memo)
        return _distinct(self._rg_walk(prefix), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items())

    def _rg_members(self, store: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        for path, module in self._rg_walk(prefix) if recurse else [(prefix, self)]:
            yield from ((_path(path, name), value) for name, value in module.__dict__[store].items())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return _distinct(self._rg_members("_parameters", prefix, recurse), remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return _distinct(self._rg_members("_buffers", prefix, recurse), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        if (found := dict(self._rg_walk("")).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no submodule {target!r}")
        return found

    def get_parameter(self, target: str) -> Parameter:
        if (found := dict(self._rg_members("_parameters", "", True)).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no parameter {target!r}")
        return found  # type: ignore[no-any-return]

    def get_buffer(self, target: str) -> Tensor:
        if (found := dict(self._rg_members("_buffers", "", True)).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no buffer {target!r}")
        return found  # type: ignore[no-any-return]

    def set_submodule(self, target: str, module: Module) -> None:
        parent, _, name = target.rpartition(".")
        self.get_submodule(parent).add_module(name, module)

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

    # State. As in PyTorch, a subclass may override the two methods that save and load one module's part.

    def _rg_own_state(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (*self._parameters.items(), *self._buffers.items())
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._rg_own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Tensor]:
        """Parameters and persistent buffers. They share the module's memory."""
        destination = OrderedDict() if destination is None else destination
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for name, target in self._rg_own_state().items():
            if (key := prefix + name) not in state_dict:
                # Many published weights lack batch norm's count, and PyTorch loads them all the same.
                missing_keys += [key] * (name != "num_batches_tracked")
            elif (values := target.new_tensor(state_dict[key])).shape == target.shape:
                _C.copy_(target.detach(), values)
            else:
                error_msgs.append(
                    f'"{key}" is {list(values.shape)} in the state, but {list(target.shape)} in the model'
                )
        if hasattr(type(self), "set_extra_state"):
            if (key := prefix + _EXTRA_STATE) in state_dict:
                self.set_extra_state(state_dict.pop(key))
            else:
                missing_keys.append(key)

    def _rg_load(self, state: dict[str, Any], strict: bool) -> IncompatibleKeys:
        keys = IncompatibleKeys([], [])
        problems: list[str] = []
        known: set[str] = set()
        for path, module in self._rg_walk(""):
            prefix, metadata = f"{path}." if path else "", {"version": module._version}
            module._load_from_state_dict(state, prefix, metadata, strict, *keys, problems)
            known.update(prefix + name for name in module._rg_own_state())
        keys.unexpected_keys.extend(key for key in state if key not in known)
        problems += [f"{kind}: {names}" for kind, names in keys._asdict().items() if names and strict]
        if problems:
            title = f"load_state_dict: the state does not fit this {type(self).__name__}:"
            raise ArgumentError("\n  ".join([title, *problems]))
        return keys

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies in tensors, or anything else that NumPy can read. If it raises, no tensor has changed."""
        refuse("load_state_dict", assign=assign)
        before = {tensor: tensor.detach().clone() for tensor in (*self.parameters(), *self.buffers())}
        # Values that are the module's own memory, under other keys perhaps, must not change while they load.
        places = {_C.address(tensor) for tensor in before}
        state = {
            key: value.detach().clone()
            if isinstance(value, Tensor) and _C.address(value) in places
            else value
            for key, value in state_dict.items()
        }
        try:
            return self._rg_load(state, strict)
        except BaseException:
            for tensor, values in before.items():
                _C.copy_(tensor.data, values)
            raise

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._rg_settings)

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

    def cuda(self, device: object = None) -> Self:
        return self.to("cuda")

    def type(self, dst_type: Any) -> Self:
        return self.to(getattr(dst_type, "dtype", dst_type))

    def half(self) -> Self:
        return self.to(float16)

    def double(self) -> Self:
        return self.to(float64)

    def float(self) -> Self:
        return self.to(float32)
