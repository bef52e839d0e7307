"""Settings that nothing reads. Convolutions always give the same bits, and are never chosen by timing."""

from ..cuda import is_available

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available", "version"]

allow_tf32 = enabled = True
benchmark = deterministic = False


def version() -> None:
    """None, since there is no cuDNN."""
