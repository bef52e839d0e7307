"""Runs the same code on PyTorch and on reelgrad, and compares all that comes of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import reelgrad
import torch

# Of the largest expected magnitude, or of 1 if that is less.
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}


def assert_same(ours: Any, theirs: Any, what: str = "", tolerance: float | None = None) -> None:
    actual, expected = (x.detach().numpy() if hasattr(x, "detach") else x for x in (ours, theirs))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), what
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, what)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(
        actual, expected, 0, (tolerance or TOLERANCES[expected.dtype.name]) * scale, err_msg=what
    )


def _derivatives(t: Any, outputs: Sequence[Any], inputs: Sequence[Any], keep: bool) -> list[Any]:
    """Of a fixed, curved function of the outputs, so that even a linear op has second derivatives."""
    weights = [t.tensor(np.cos(np.arange(y.numel())).reshape(tuple(y.shape)), dtype=y.dtype) for y in outputs]
    terms = [(y * y * w + y * w).sum() for y, w in zip(outputs, weights, strict=True) if y.requires_grad]
    if not terms:
        return [t.zeros_like(x) for x in inputs]
    return list(
        t.autograd.grad(sum(terms), inputs, create_graph=keep, retain_graph=True, materialize_grads=True)
    )


def _results(t: Any, function: Callable[..., Any], arrays: Sequence[Any], dtype: str) -> dict[str, list[Any]]:
    tensors = [
        t.tensor(a.astype(dtype), requires_grad=True) if a.dtype.kind == "f" else t.tensor(a) for a in arrays
    ]
    inputs = [x for x in tensors if x.requires_grad]
    result = function(t, t.nn.functional, *tensors)
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    # A backward pass that is recorded takes other kernels than one that is not.
    plain, recorded = (_derivatives(t, outputs, inputs, keep) for keep in (False, True))
    second = _derivatives(t, recorded, inputs, False) if dtype == "float64" else []
    return {"output": outputs, "gradient": plain, "recorded gradient": recorded, "second derivative": second}


def compare(function: Callable[..., Any], *arrays: Any, reference: Callable[..., Any] | None = None) -> None:
    """`function(framework, functional, *tensors)`, in both dtypes. PyTorch runs `reference`, if any."""
    for dtype in TOLERANCES:
        ours = _results(reelgrad, function, arrays, dtype)
        for kind, expected in _results(torch, reference or function, arrays, dtype).items():
            for i, pair in enumerate(zip(ours[kind], expected, strict=True)):
                assert_same(*pair, what=f"{dtype} {kind} {i} for shapes {[a.shape for a in arrays]}")
