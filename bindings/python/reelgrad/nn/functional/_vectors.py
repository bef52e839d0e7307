"""Functions of feature vectors: looking them up, and comparing them."""

from ... import _C
from ..._errors import refuse
from ..._tensor import Tensor


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: None = None) -> Tensor:
    refuse("embedding", max_norm=max_norm)
    rows = weight.index_select(0, input.reshape(-1)).reshape(*input.shape, weight.size(1))
    if padding_idx is None:
        return rows
    return rows.where(input.ne(range(len(weight))[padding_idx]).unsqueeze(-1), rows.detach())


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = (x1.detach() + x2.detach()).shape
    first, second = (_C.normalize(x.expand(shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    excess = (margin + pairwise_distance(anchor, positive, p, eps) - far).clamp(min=0)
    return _C.l1_loss(excess, excess.new_zeros(excess.shape), reduction)
