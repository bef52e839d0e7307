"""Modules that a C++ layer runs."""

from typing import Any

from .. import _C
from .._tensor import Tensor
from .._types import Device, dtype
from ._module import Module
from .parameter import Parameter


class NativeLayer(Module):
    """Its attributes are the truth: when one changes, the C++ layer is made anew over the same tensors."""

    _layer: _C.Layer | None = None

    def _build(self) -> _C.Layer:
        """A C++ layer with the present options, and new tensors for those attributes that are not None."""
        raise NotImplementedError

    def _adopt(self, layer: _C.Layer, device: Device, dtype: dtype | None) -> None:
        """Takes the tensors that a new C++ layer has initialised."""
        for name, tensor in layer.tensors():
            if tensor.requires_grad:
                self.register_parameter(name, Parameter(tensor))
            else:
                self.register_buffer(name, tensor)
        self.to(device=device, dtype=dtype)
        self._bind(layer)
        # As in PyTorch, a subclass initialises the layer by overriding this. Ours would only draw again.
        reset = getattr(type(self), "reset_parameters")  # noqa: B009
        if not reset.__module__.startswith(f"{__package__}."):
            reset(self)

    def _bind(self, layer: _C.Layer) -> _C.Layer:
        for name, _ in layer.tensors():
            tensor = getattr(self, name)
            layer.replace_tensor(name, tensor)
            tensor._is_in_layer = True
        layer.train(bool(self.training))
        self.__dict__["_layer"] = layer
        return layer

    def _native(self) -> _C.Layer:
        if self._layer is not None:
            return self._layer
        random_state = _C.get_rng_state()
        try:
            return self._bind(self._build())
        finally:
            _C.set_rng_state(*random_state)

    def _changed(self, name: str) -> None:
        if name != "training":
            self.__dict__.pop("_layer", None)
        elif self._layer is not None:
            self._layer.train(bool(self.training))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_layer"}

    def _run(self, input: Tensor) -> Tensor:
        return _C.run_layers([self._native()], input)

    def forward(self, input: Tensor) -> Any:
        return self._run(input)

    def _can_fuse(self, first: bool) -> bool:
        """Whether a call only runs the C++ layer. The `first` of a run gets the caller's tensor."""
        return True


def can_fuse(module: object, first: bool) -> bool:
    return (
        isinstance(module, NativeLayer)
        and type(module).forward is _FORWARD
        and type(module).__call__ is _CALL
        and "forward" not in module.__dict__
        and not (module._forward_hooks or module._forward_pre_hooks)
        and module._can_fuse(first)
    )


_FORWARD, _CALL = NativeLayer.forward, Module.__call__
