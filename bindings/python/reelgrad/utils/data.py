"""Batches from any object with a length and items, loaded on the calling thread."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import refuse
from .._factories import as_tensor, randperm, tensor
from .._tensor import Tensor
from .._types import float64
from .._views import stack

__all__ = ["DataLoader", "Dataset", "TensorDataset", "default_collate"]


class Dataset:
    def __getitem__(self, index: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__")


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


def default_collate(batch: Sequence[Any]) -> Any:
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        return [default_collate(column) for column in zip(*batch, strict=True)]
    if isinstance(first, int | float):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    return stack([as_tensor(sample) for sample in batch])


class DataLoader:
    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
    ) -> None:
        refuse("DataLoader", sampler=sampler, batch_sampler=batch_sampler, num_workers=num_workers or None)
        if batch_size < 1:
            raise ValueError(f"DataLoader: batch_size is {batch_size}, but must be positive")
        self.dataset, self.batch_size, self.shuffle, self.drop_last = dataset, batch_size, shuffle, drop_last
        self.collate_fn = collate_fn or default_collate

    def __len__(self) -> int:
        return int(len(self.dataset) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        order = randperm(len(self.dataset)).tolist() if self.shuffle else list(range(len(self.dataset)))
        for batch in range(len(self)):
            rows = order[batch * self.batch_size : (batch + 1) * self.batch_size]
            if type(self.dataset) is TensorDataset and self.collate_fn is default_collate:
                yield list(self.dataset[rows])
            else:
                yield self.collate_fn([self.dataset[row] for row in rows])
