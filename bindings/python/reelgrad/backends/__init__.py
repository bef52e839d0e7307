"""PyTorch's settings for GPUs. Scripts may set them, and nothing reads them."""

from types import SimpleNamespace

from ..cuda import is_available as _is_available
from . import cudnn

__all__ = ["cuda", "cudnn", "mps"]

cuda = SimpleNamespace(is_built=_is_available, matmul=SimpleNamespace(allow_tf32=False))
mps = SimpleNamespace(is_built=_is_available, is_available=_is_available)
