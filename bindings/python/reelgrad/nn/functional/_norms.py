"""Batch normalisation."""

from typing import Any

from ... import _C
from ..._tensor import Tensor


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    biased_running_var: bool = False,
    use_global_stats: bool = False,
    fix_gamma: bool = False,
    relu: bool = False,
    return_stats: bool = False,
) -> Any:
    """Normalises each channel of [N, C, ...]. Beyond PyTorch's options:

    biased_running_var: the running variance takes the batch's without the factor n / (n - 1).
    use_global_stats: normalise with the running statistics even while training, and leave them as they are.
    fix_gamma: scale by 1 whatever the weight holds.
    relu: apply ReLU in the same pass.
    return_stats: return the output, the mean and 1 / sqrt(variance + eps).
    """
    extras = biased_running_var, use_global_stats, fix_gamma, relu, return_stats
    results = _C.batch_norm_with_stats(
        input, running_mean, running_var, weight, bias, training, momentum, eps, *extras, None
    )
    return tuple(results) if return_stats else results[0]
