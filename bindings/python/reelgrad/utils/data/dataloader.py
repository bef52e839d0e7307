"""Batches of a data set, loaded on the calling thread."""

import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._factories import as_tensor, tensor
from ..._random import Generator
from ..._types import float64
from ..._views import stack
from .dataset import IterableDataset, Subset, TensorDataset, samples_at
from .sampler import BatchSampler, RandomSampler, SequentialSampler

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_FIXED = "batch_size", "batch_sampler", "sampler", "drop_last", "dataset"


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
        orders = bool(shuffle), sampler is not None, batch_sampler is not None
        if sum(orders) + isinstance(dataset, IterableDataset) > 1:
            raise ValueError(
                "DataLoader: only one of shuffle, sampler, batch_sampler and an IterableDataset "
                "can set the order"
            )
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: a batch_sampler leaves no room for batch_size or drop_last")
        if sampler is None and isinstance(dataset, IterableDataset):
            sampler = dataset  # it gives the samples themselves
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.batch_size = batch_size if batch_sampler is None else None
        if self.batch_size is not None:
            batch_sampler = BatchSampler(sampler, self.batch_size, drop_last)
        self.dataset, self.drop_last, self.generator = dataset, drop_last, generator
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self._is_made = True

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and "_is_made" in vars(self):
            raise ValueError(f"DataLoader: {name} cannot be set once the loader is made; make a new one")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        # These are maps, as a generator would end at the first sample that raises.
        dataset, batches = self.dataset, self.batch_sampler
        if isinstance(dataset, IterableDataset):
            return map(self.collate_fn, dataset if batches is None else batches)
        if batches is None:
            return map(lambda index: self.collate_fn(dataset[index]), self.sampler)
        if _holds_only_tensors(dataset) and self.collate_fn is default_collate:
            return map(lambda rows: list(dataset[list(rows)]), batches)
        return map(lambda rows: self.collate_fn(samples_at(dataset, rows)), batches)
