"""Lets a script that looks for a GPU settle on the CPU."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0
