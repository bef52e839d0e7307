"""Each replaces a module's weight by other parameters, from which a hook computes it before each call."""

from dataclasses import dataclass
from typing import TypeVar

from ... import _C
from ..._errors import ArgumentError
from ..._grad_mode import no_grad
from ..._tensor import Tensor
from ..modules.module import Module
from ..parameter import Parameter

AnyModule = TypeVar("AnyModule", bound=Module)


@dataclass
class _WeightNorm:
    name: str
    dim: int | None

    def lengths(self, weight: Tensor) -> Tensor:
        if self.dim is None or self.dim == -1:
            return weight.norm()
        others = [d for d in range(weight.ndim) if d != self.dim % weight.ndim]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def __call__(self, module: Module, _: object = None) -> None:
        length, direction = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        setattr(module, self.name, direction * (length / self.lengths(direction)))


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Trains the length of each slice along `dim`, `weight_g`, apart from its direction, `weight_v`."""
    hook, weight = _WeightNorm(name, dim), module.get_parameter(name).detach()
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(hook.lengths(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    module.register_forward_pre_hook(hook)
    hook(module)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    for number, hook in module._forward_pre_hooks.items():
        if isinstance(hook.function, _WeightNorm) and hook.function.name == name:
            hook.function(module)
            setattr(module, name, Parameter(getattr(module, name)))
            del module._parameters[f"{name}_g"], module._parameters[f"{name}_v"]
            del module._forward_pre_hooks[number]
            return module
    raise ArgumentError(f"remove_weight_norm: this {type(module).__name__} has no weight norm of {name!r}")


@dataclass
class _SpectralNorm:
    name: str
    iterations: int
    eps: float
    dim: int

    def matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def unit(self, vector: Tensor) -> Tensor:
        return _C.normalize(vector, 2, 0, self.eps)

    def __call__(self, module: Module, _: object) -> None:
        weight, u, v = (getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.matrix(weight)
        with no_grad():
            for _ in range(self.iterations if module.training else 0):
                v.copy_(self.unit(u @ matrix))
                u.copy_(self.unit(matrix @ v))
        # Copies, since a second call may change the vectors before this one's backward pass.
        setattr(module, self.name, weight / (u.clone() * (matrix @ v.clone())).sum())


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divides the weight by an estimate of its largest singular value, which each training call refines."""
    if dim is None:
        dim = int(getattr(module, "transposed", False))
    hook, weight = _SpectralNorm(name, n_power_iterations, eps, dim), module.get_parameter(name)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    for part, size in zip("uv", hook.matrix(weight).shape, strict=True):
        module.register_buffer(f"{name}_{part}", hook.unit(weight.new_empty(size).normal_()))
    setattr(module, name, weight.data)  # so that initialisers reach it
    module.register_forward_pre_hook(hook)
    return module
