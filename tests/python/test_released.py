"""Every public name of version 0.1 is still there."""

import pkgutil
from pathlib import Path

import pytest

LISTED = (Path(__file__).parents[1] / "released" / "python_names.txt").read_text()
NAMES = dict(line.split(": ") for line in LISTED.replace("\n    ", " ").splitlines())


@pytest.mark.parametrize("owner", NAMES)
def test_released_names_are_still_there(owner):
    found = pkgutil.resolve_name(owner)
    assert [name for name in NAMES[owner].split() if not hasattr(found, name)] == []
