"""Trains CNNs on a CPU. Names, arguments and defaults are PyTorch's."""

# ruff: noqa: F403
from math import e, inf, nan, pi

# A process keeps the first C++ runtime that it loads. In a conda environment NumPy brings the environment's,
# which PyTorch needs, and the compiled module would bring the system's older one.
import numpy as _numpy  # noqa: F401

from . import (
    _C,
    _factories,
    _indexing,
    _math,
    _random,
    _reductions,
    _settings,
    _tensor,
    _types,
    _views,
    accelerator,
    amp,
    autograd,
    backends,
    cuda,
    models,
    nn,
    onnx,
    optim,
    utils,
)
from ._C import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    empty_cache,
    get_num_threads,
    is_anomaly_enabled,
    is_fusion_enabled,
    is_grad_enabled,
    is_winograd_enabled,
    memory_allocated,
    set_fusion_enabled,
    set_num_threads,
    set_winograd_enabled,
)
from ._errors import ArgumentError, AutogradError, Error, FileError, OutOfMemoryError
from ._factories import *
from ._grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from ._indexing import *
from ._math import *
from ._random import *
from ._reductions import *
from ._serialization import load, save
from ._settings import *
from ._tensor import *
from ._types import (
    Size,
    bfloat16,
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    dtype,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    memory_format,
    preserve_format,
    strided,
    uint8,
)
from ._views import *
from .amp import GradScaler, autocast

__version__ = _C.version()

bool = _types.bool_
half, float, double, int, long = float16, float32, float64, int32, int64

__all__ = [
    "ArgumentError", "AutogradError", "Error", "FileError", "GradScaler", "OutOfMemoryError", "Size",
    "accelerator", "amp", "autocast", "autograd", "backends", "bfloat16", "bool", "channels_last",
    "channels_last_3d", "contiguous_format", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "cuda", "device", "double", "dtype", "e", "empty_cache", "enable_grad", "float",
    "float16", "float32", "float64", "get_num_threads", "half", "inf", "inference_mode", "int", "int8",
    "int16", "int32", "int64", "is_anomaly_enabled", "is_fusion_enabled", "is_grad_enabled",
    "is_winograd_enabled", "load", "long", "memory_allocated", "memory_format", "models", "nan", "nn",
    "no_grad", "onnx", "optim", "pi", "preserve_format", "save", "set_fusion_enabled", "set_grad_enabled",
    "set_num_threads", "set_winograd_enabled", "strided", "uint8", "utils",
]  # fmt: skip
__all__ += _factories.__all__
__all__ += _indexing.__all__
__all__ += _math.__all__
__all__ += _random.__all__
__all__ += _reductions.__all__
__all__ += _settings.__all__
__all__ += _tensor.__all__
__all__ += _views.__all__
