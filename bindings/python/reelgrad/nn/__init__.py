"""Layers, losses and the modules that hold them."""

from . import functional, init, modules, utils
from .modules import *  # noqa: F403
from .parallel import DataParallel
from .parameter import Parameter

__all__ = ["DataParallel", "Parameter", "functional", "init", "utils"]
__all__ += modules.__all__
