"""Batches of a data set, loaded on the calling thread."""

import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._factories import as_tensor, tensor
from ..._random import Generator
from ..._types import float64
from ..._views import stack
from .dataset import IterableDataset, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]


def _like(original: Any, entries: list[Any]) -> Any:
    """A named tuple stays one, and other sequences become lists."""
    return type(original)(*entries) if hasattr(original, "_fields") else entries


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the samples, entry by entry if they are dicts or sequences."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])
    if isinstance(first, int | float):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    return stack([as_tensor(sample) for sample in batch])


def default_convert(data: Any) -> Any:
    """The sample, with its arrays of numbers as tensors."""
    if isinstance(data, Mapping):
        return {key: default_convert(entry) for key, entry in data.items()}
    if isinstance(data, list | tuple):
        return _like(data, [default_convert(entry) for entry in data])
    return (
        as_tensor(data) if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf" else data
    )


def get_worker_info() -> None:
    """None, since no sample is loaded by a worker."""


def _holds_only_tensors(dataset: Any) -> bool:
    return _holds_only_tensors(dataset.dataset) if type(dataset) is Subset else type(dataset) is TensorDataset


class DataLoader:
    """The options that concern workers and pinned memory change nothing."""

    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"DataLoader: batch_size is {batch_size}, but must be positive")
        orders = bool(shuffle), sampler is not None, batch_sampler is not None
        if sum(orders) + isinstance(dataset, IterableDataset) > 1:
            raise ValueError(
                "DataLoader: only one of shuffle, sampler, batch_sampler and an IterableDataset "
                "can set the order"
            )
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: a batch_sampler leaves no room for batch_size or drop_last")
        self.dataset, self.shuffle, self.drop_last, self.generator = dataset, shuffle, drop_last, generator
        self.batch_size = batch_size if batch_sampler is None else None
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self._sampler, self._batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_convert if self.batch_sampler is None else default_collate)

    @property
    def sampler(self) -> Any:
        """Gives indices; or, for an `IterableDataset`, the samples themselves."""
        if self._sampler is not None:
            return self._sampler
        if isinstance(self.dataset, IterableDataset):
            return self.dataset
        if self.shuffle:
            return RandomSampler(self.dataset, generator=self.generator)
        return SequentialSampler(self.dataset)

    @property
    def batch_sampler(self) -> Any:
        """None if samples come one by one."""
        if self.batch_size is None:
            return self._batch_sampler
        return BatchSampler(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        dataset, batches = self.dataset, self.batch_sampler
        if isinstance(dataset, IterableDataset):
            return map(self.collate_fn, dataset if batches is None else batches)
        if batches is None:
            return (self.collate_fn(dataset[index]) for index in self.sampler)
        if _holds_only_tensors(dataset) and self.collate_fn is default_collate:
            return (list(dataset[list(rows)]) for rows in batches)
        return (self.collate_fn([dataset[row] for row in rows]) for rows in batches)
