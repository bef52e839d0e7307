"""Fully connected layers, and tables of vectors."""

import math
from collections.abc import Sequence
from typing import Any

from ..._errors import refuse
from ..._factories import empty
from ..._tensor import Tensor
from ..._types import Device, dtype
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _WeightedLayer(Module):
    weight: Parameter
    bias: Parameter | None

    def _rg_create(
        self, shape: Sequence[int], biases: int | None, device: Device, dtype: dtype | None
    ) -> None:
        self.weight = Parameter(empty(shape, dtype=dtype, device=device))
        self.register_parameter("bias", None if biases is None else Parameter(empty(biases, dtype=dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fan_in = math.prod(self.weight.shape[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(_WeightedLayer):
    _rg_settings = ("in_features", "out_features")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._rg_create((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """The row `padding_idx` starts as zeros and gets no gradient."""

    _rg_settings = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: None = None,
        *,
        device: Device = None,
        dtype: dtype | None = None,
    ) -> None:
        super().__init__()
        refuse("Embedding", max_norm=max_norm)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = Parameter(empty(num_embeddings, embedding_dim, dtype=dtype, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)
