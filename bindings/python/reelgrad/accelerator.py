"""Lets a script that looks for any kind of accelerator settle on the CPU."""

from .cuda import device_count, is_available, synchronize

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> None:
    """None."""
