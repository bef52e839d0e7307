"""Gradient clipping, and weights that are normalised on each call."""

from ._weight_norms import remove_weight_norm, spectral_norm, weight_norm
from .clip_grad import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "remove_weight_norm", "spectral_norm", "weight_norm"]
