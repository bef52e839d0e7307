"""Lets a script that looks for a GPU settle on the CPU."""

from . import amp

__all__ = [
    "amp",
    "device_count",
    "empty_cache",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "synchronize",
]


def is_available() -> bool:
    """Always false."""
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """There is no GPU to seed. `reelgrad.manual_seed` seeds the CPU."""


manual_seed_all = manual_seed


def synchronize(device: object = None) -> None:
    """There is no GPU to wait for."""


def empty_cache() -> None:
    """There is no GPU memory to free. `reelgrad.empty_cache` frees the CPU's."""
