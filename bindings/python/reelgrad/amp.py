"""Mixed precision, which can only be off."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

__all__ = ["GradScaler", "autocast"]

Loss = TypeVar("Loss")


def _require_off(caller: str, device: object, enabled: bool) -> None:
    """For a GPU that is not there, PyTorch too turns it off and warns."""
    if enabled and str(device) == "cpu":
        raise NotImplementedError(f"{caller}: reelgrad has no mixed precision; pass enabled=False")
    if enabled:
        warnings.warn(f"{caller} is off, since there is no {device} device", stacklevel=3)


class autocast(contextlib.ContextDecorator):
    """It works only when disabled. Enabled for a GPU it warns, and for the CPU it raises."""

    def __init__(
        self, device_type: str, dtype: object = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        _require_off("autocast", device_type, enabled)

    def __enter__(self) -> "autocast":
        return self

    def __exit__(self, *_: object) -> None:
        pass


class GradScaler:
    """Scales by 1."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _require_off("GradScaler", device, enabled)

    def scale(self, outputs: Loss) -> Loss:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pass
