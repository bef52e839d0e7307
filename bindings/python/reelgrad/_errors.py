"""The library's exceptions. Each is also what PyTorch raises in its place."""


class Error(RuntimeError):
    """The base of every error from the C++ library."""


class ArgumentError(Error, ValueError):
    """A wrong shape, dtype or option."""


class IndexingError(ArgumentError, IndexError):
    """A position is out of range, or does not fit the tensor."""


class AutogradError(Error):
    """A gradient cannot be computed, or failed a check."""


class FileError(Error, OSError):
    """A file is damaged or cannot be written."""


class OutOfMemoryError(Error, MemoryError):
    """Memory could not be had. The library stays usable."""


def refuse(caller: str, **options: object) -> None:
    """Raises if one of these options of PyTorch's, which reelgrad lacks, is neither None nor False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{caller}: reelgrad does not support {name}={value!r}")
