"""What the workers in Python share. A line of input is a JSON command, and a line of output its answer."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable

TOO_LONG_TO_FEEL_COLD_CACHES = 0.05
LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4  # from malloc.h


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def timed(action: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call in about `seconds`. A short first call only warms the caches."""
    first = seconds_of(action)
    times = [first] if first > TOO_LONG_TO_FEEL_COLD_CACHES else []
    while not times or sum(times) < seconds:
        times.append(seconds_of(action))
    return times


class Worker:
    """Each public method is a command."""

    def fork(self) -> int | str:
        """Lets a copy of this process answer until it is killed, which saves importing PyTorch again."""
        if (child := os.fork()) == 0:
            return os.getpid()
        os.waitpid(child, 0)
        return "ended"

    def keep_memory(self) -> None:
        """Makes glibc keep freed memory, so that PyTorch stops paying for page faults in every step."""
        for setting, value in (M_TRIM_THRESHOLD, -1), (M_TOP_PAD, 256 << 20), (M_MMAP_MAX, 0):
            LIBC.mallopt(setting, value)

    def serve(self) -> None:
        for line in sys.stdin:
            request = json.loads(line)
            print(json.dumps(getattr(self, request.pop("command"))(**request)), flush=True)
