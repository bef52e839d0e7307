"""Orders in which to read a data set. Each pass over a random one draws anew."""

import bisect
import heapq
import itertools
import math
import types
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

from ..._factories import as_tensor, rand, randint, randperm
from ..._random import Generator
from ..._types import float64

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]


def _positive(caller: object, name: str, count: int) -> int:
    if count < 1:
        raise ValueError(f"{type(caller).__name__}: {name} is {count}, but must be positive")
    return count


class Sampler:
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __init__(self, data_source: object = None) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__")


class SequentialSampler(Sampler):
    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler):
    """Without `replacement`, every sample comes once before any comes again."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if num_samples is not None:
            _positive(self, "num_samples", num_samples)
            _positive(self, "the number of samples to draw from", len(data_source))

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        size, count = len(self.data_source), self.num_samples
        if self.replacement:
            yield from randint(size, (count,), generator=self.generator).tolist()
            return
        for start in range(0, count, max(size, 1)):
            yield from randperm(size, generator=self.generator)[: count - start].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler):
    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler):
    """Draws each position with a chance in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.weights = as_tensor(weights, dtype=float64).detach()
        self.num_samples = _positive(self, "num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1 or not ((self.weights >= 0).all() and self.weights.isfinite().all()):
            raise ValueError(
                "WeightedRandomSampler: the weights must be one row of finite numbers, none negative"
            )
        needed, found = 1 if replacement else num_samples, int((self.weights > 0).sum())
        if found < needed:
            raise ValueError(f"WeightedRandomSampler: {found} weights are above 0, but {needed} must be")

    def __iter__(self) -> Iterator[int]:
        weights = (self.weights / self.weights.max()).tolist()
        count = self.num_samples if self.replacement else len(weights)
        draws = rand(count, dtype=float64, generator=self.generator).tolist()
        if self.replacement:
            ends = list(itertools.accumulate(weights))
            return (bisect.bisect_right(ends, draw * ends[-1]) for draw in draws)
        # Each sample waits for a random time, at its weight's rate. The first to arrive are drawn.
        waits = [
            -math.log1p(-u) / weight if weight else math.inf for u, weight in zip(draws, weights, strict=True)
        ]
        return iter(heapq.nsmallest(self.num_samples, range(count), key=waits.__getitem__))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler):
    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _positive(self, "batch_size", batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        # No generator, which would end at the first entry that raises. A chain stays ended once it has.
        entries = itertools.chain(self.sampler)
        batches: Iterator[list[Any]] = iter(lambda: list(itertools.islice(entries, self.batch_size)), [])
        return filter(lambda batch: len(batch) == self.batch_size or not self.drop_last, batches)

    def __len__(self) -> int:
        count = len(self.sampler)  # type: ignore[arg-type]
        return (count + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
