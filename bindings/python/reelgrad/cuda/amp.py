"""The older spelling of `reelgrad.amp` for a GPU, where it is always off."""

import functools

from .. import amp

__all__ = ["GradScaler", "autocast"]

GradScaler = functools.partial(amp.GradScaler, "cuda")


def autocast(enabled: bool = True, dtype: object = None, cache_enabled: bool = True) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled)
