"""What registering a hook returns."""

from collections.abc import Callable


class RemovableHandle:
    """The hook stays until `remove`, or until the end of a `with` block on the handle."""

    def __init__(self, remove: Callable[[], object]) -> None:
        self._remove = remove

    def remove(self) -> None:
        self._remove()

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
