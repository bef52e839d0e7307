"""Sums, statistics, extremes and orders along dimensions. Most are methods of `Tensor` too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from . import _C, _types
from ._errors import ArgumentError
from ._math import converted
from ._types import as_list, bool_, dtype_of, int64, numpy_names

if TYPE_CHECKING:
    from ._C import Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "argsort", "bincount", "count_nonzero", "cumsum",
    "diff", "logsumexp", "max", "mean", "min", "norm", "sort", "std", "std_mean", "sum", "topk", "unique",
    "var", "var_mean",
]  # fmt: skip

Dims: TypeAlias = int | Sequence[int] | None


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


@numpy_names
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _types.dtype | None = None
) -> Tensor:
    return converted(_C.sum(converted(input, dtype), as_list(dim), keepdim), dtype)


@numpy_names
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: _types.dtype | None = None
) -> Tensor:
    return _C.mean(converted(input, dtype), as_list(dim), keepdim)


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: _types.dtype | None = None) -> Tensor:
    return converted(_C.cumsum(converted(input, dtype), dim), dtype)


def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    if n < 0:
        raise ArgumentError(f"diff: n is {n}, but must not be negative")
    parts = (prepend, input, append) if n else (input,)
    result = _C.cat([part for part in parts if part is not None], dim)
    difference, size = _C.ne if dtype_of(result) is bool_ else _C.sub, _C.shape(result)[dim]
    for _ in range(size)[:n]:
        result = difference(_C.slice(result, dim, 1, size, 1), _C.slice(result, dim, 0, -1, 1))
    return result


@numpy_names
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return _C.logsumexp(input, as_list(dim), keepdim)


def _spread(
    input: Tensor, dim: Dims, unbiased: bool, keepdim: bool, correction: float | None, root: bool
) -> Tensor:
    if isinstance(dim, bool):  # PyTorch's var(input, unbiased)
        unbiased, dim = dim, None
    return _C.var(input, as_list(dim), float(unbiased) if correction is None else correction, keepdim, root)


@numpy_names
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _spread(input, dim, unbiased, keepdim, correction, root=False)


@numpy_names
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _spread(input, dim, unbiased, keepdim, correction, root=True)


def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    centre = mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return var(input, dim, unbiased, keepdim, correction=correction), centre


def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    centre = mean(input, None if isinstance(dim, bool) else dim, keepdim)
    return std(input, dim, unbiased, keepdim, correction=correction), centre


def norm(input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False) -> Tensor:
    power = 2 if p in ("fro", None) else p
    if not isinstance(power, int | float):
        raise NotImplementedError(f"norm: reelgrad does not support p={p!r}")
    return _C.norm(
        input if input.is_floating_point() else converted(input, _types.float32), power, as_list(dim), keepdim
    )


@numpy_names
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _C.any(input, as_list(dim), keepdim)


@numpy_names
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _C.all(input, as_list(dim), keepdim)


def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return _C.sum(_C.ne(input, 0), as_list(dim), False)


@numpy_names
def amax(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """If the result is NaN, the NaNs share the gradient. PyTorch gives NaN to every element."""
    return _C.amax(input, as_list(dim), keepdim)


@numpy_names
def amin(input: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
    """If the result is NaN, the NaNs share the gradient. PyTorch gives NaN to every element."""
    return _C.amin(input, as_list(dim), keepdim)


def _extreme(input: Tensor, dim: Any, keepdim: bool, overall: Any, pairwise: Any, along: Any) -> Any:
    if dim is None:
        return overall(input, (), keepdim)
    if isinstance(dim, _C.TensorBase):
        return pairwise(input, dim)
    return ValuesAndIndices(*along(input, dim, keepdim))


@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """Of all elements; or values and indices along `dim`; or elementwise with a second tensor."""
    return _extreme(input, dim, keepdim, _C.amax, _C.maximum, _C.max)


@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """See `max`."""
    return _extreme(input, dim, keepdim, _C.amin, _C.minimum, _C.min)


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _C.argmax(input, dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _C.argmin(input, dim, keepdim)


def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """Always stable."""
    return _C.argsort(input, dim, descending)


def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> ValuesAndIndices:
    """Equal values always keep their order."""
    return ValuesAndIndices(*_C.sort(input, dim, descending))


def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """Equal values always keep their order."""
    return ValuesAndIndices(*_C.topk(input, k, dim, largest))


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if input.ndim != 1 or input.is_floating_point():
        raise ArgumentError(
            f"bincount: the input is {dtype_of(input)} {_C.shape(input)}, not a row of integers"
        )
    size = amax(input).item() + 1 if input.numel() else 0
    if weights is not None and not weights.is_floating_point():
        weights = converted(weights, _types.float64)
    bins = _C.full(
        [size if size > minlength else minlength],
        0,
        (int64 if weights is None else dtype_of(weights)).stored_as,
    )
    return _C.scatter(bins, 0, converted(input, int64), 1 if weights is None else weights, True)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: None = None,
) -> Any:
    if dim is not None:
        raise NotImplementedError(f"unique: reelgrad does not support dim={dim!r}")
    values, order = _C.sort(_C.reshape(_C.detach(input), [-1]), 0, False)
    starts_run = _C.bitwise_or(_C.ne(values, _C.roll(values, [1], [0])), _C.eq(_C.arange(input.numel()), 0))
    runs = _C.sub(_C.cumsum(starts_run, 0), 1)
    results = [_C.index(values, [starts_run])]
    if return_inverse:
        results.append(_C.reshape(_C.scatter(runs, 0, order, runs, False), _C.shape(input)))
    if return_counts:
        results.append(bincount(runs))
    return tuple(results) if len(results) > 1 else results[0]
