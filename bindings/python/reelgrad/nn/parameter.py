from .._factories import empty
from .._tensor import Tensor

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf over the memory of `data`, which a module registers when it is assigned as an attribute."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Parameter: data must be a tensor, not a {type(data).__name__}")
        super().__init__(empty(0) if data is None else data.detach())
        self.requires_grad = requires_grad

    def __deepcopy__(self, memo: object) -> "Parameter":
        """As in PyTorch, the copy has memory of its own, and neither the gradient nor the attributes."""
        return type(self)(self.detach().clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
