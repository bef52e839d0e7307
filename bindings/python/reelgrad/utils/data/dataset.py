"""Data sets, and ways to cut and join them."""

import bisect
import itertools
import math
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..._factories import randperm
from ..._random import Generator
from ..._tensor import Tensor

__all__ = ["ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset", "random_split"]


class Dataset:
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__")

    def __add__(self, other: "Dataset") -> "ConcatDataset":
        return ConcatDataset([self, other])


class IterableDataset(Dataset):
    """A stream of samples, which a loader takes in the order that they come."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__")


class TensorDataset(Dataset):
    def __init__(self, *tensors: Tensor) -> None:
        if len(set(map(len, tensors))) != 1:
            raise ValueError(
                f"TensorDataset: the tensors must be equally long, but have {list(map(len, tensors))} rows"
            )
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(column[index] for column in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


def samples_at(dataset: Any, indices: Sequence[Any]) -> Any:
    """In one call, if the data set has `__getitems__`."""
    fetch = getattr(dataset, "__getitems__", None)
    return fetch(indices) if fetch else [dataset[index] for index in indices]


class Subset(Dataset):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        kind = type(self)
        if kind.__getitem__ is not Subset.__getitem__ and kind.__getitems__ is Subset.__getitems__:
            return [self[index] for index in indices]  # a subclass that changes its samples one by one
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(part, IterableDataset) for part in self.datasets):
            raise ValueError("ConcatDataset: it takes one or more data sets that have a length and items")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = operator.index(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset]:
    """`lengths` are counts, or shares that add up to 1. What rounding leaves over goes to the first parts."""
    total = len(dataset)
    are_shares = math.isclose(sum(lengths), 1)
    counts = [math.floor(length * total if are_shares else length) for length in lengths]
    for i in range(total - sum(counts) if are_shares else 0):
        counts[i % len(counts)] += 1
    if sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(f"random_split: lengths {list(lengths)} must add up to 1 or to the {total} samples")
    order = randperm(total, generator=generator).tolist()
    ends = itertools.accumulate(counts)
    return [Subset(dataset, order[end - count : end]) for end, count in zip(ends, counts, strict=True)]
