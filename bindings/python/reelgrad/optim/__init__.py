"""Optimisers, their schedules, and averages of weights."""

from . import lr_scheduler, swa_utils
from ._optimizers import SGD, Adadelta, Adam, AdamW, RMSprop
from .optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler", "swa_utils"]
