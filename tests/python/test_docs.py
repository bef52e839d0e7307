"""Runs each Python sample of the README and the docs as a program of its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = {
    f"{page.name}-{number}": code
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
}
assert SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(name, tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", SAMPLES[name]], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
