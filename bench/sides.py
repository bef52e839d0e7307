"""The sides of the benchmark, each a process of its own, and the turns that they take."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from networks import NETWORKS

# For each instruction set: OpenBLAS's kernels, oneDNN's, PyTorch's own, and MKL's.
ISA_NAMES = {"avx2": ("Haswell", "AVX2", "avx2", "AVX2"), "sse4": ("Nehalem", "SSE41", "default", "SSE4_2")}
ISA_VARIABLES = "OPENBLAS_CORETYPE", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS"
# Some hosts set these, which can halve the speed of sgemm or of PyTorch's loops.
SLOW_SETTINGS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "OMP_WAIT_POLICY"

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
ONNX_PEER = [sys.executable, str(Path(__file__).with_name("onnx_peer.py"))]

Turn = Callable[[], list[float]]


def held_to(isa: str | None) -> dict[str, str]:
    """The settings that keep all sides to an instruction set."""
    return {"REELGRAD_MAX_ISA": isa, **dict(zip(ISA_VARIABLES, ISA_NAMES[isa], strict=True))} if isa else {}


class Side:
    """A worker that is stopped between commands, so that its idle threads take nothing from the others."""

    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if k not in SLOW_SETTINGS}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=inherited | settings
        )
        self.pid = self.process.pid

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self, command: str, **arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        os.kill(self.pid, signal.SIGCONT)
        print(json.dumps({"command": command, **arguments}), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or '"ended"')
        if reply == "ended":
            self.pid = self.process.pid
            raise SystemExit(f"{self.process.args!r} ended during {command}")
        if command != "fork":
            os.kill(self.pid, signal.SIGSTOP)
        return reply

    def turn(self, command: str, **arguments: object) -> Turn:
        return partial(self.ask, command, **arguments)

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Meanwhile a fresh copy of a Python worker answers."""
        assert self.process.stdout
        self.pid = self.ask("fork")
        try:
            yield
        finally:
            if self.pid != self.process.pid:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
                self.process.stdout.readline()
                self.pid = self.process.pid

    def status_bytes(self, name: str) -> int:
        return 1024 * int(Path(f"/proc/{self.pid}/status").read_text().split(f"{name}:")[1].split()[0])

    def watch_memory(self) -> Callable[[], int]:
        """Gives a function that tells the most memory added from here on, without program code."""
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")  # resets the peak
        before = self.status_bytes("RssAnon")
        return lambda: self.status_bytes("VmHWM") - self.status_bytes("RssFile") - before


class Build:
    """A build folder of reelgrad, with its C++ worker and perhaps its Python package."""

    def __init__(self, path: Path, isa: str | None) -> None:
        path = path.resolve()
        self.folder = path.parents[1] if path.is_file() else path
        self.worker = path if path.is_file() else path / "bin" / "reelgrad_bench"
        self.settings = held_to(isa)

    def with_plain_kernels(self) -> "Build":
        twin = copy(self)
        twin.settings = self.settings | {"REELGRAD_WINOGRAD": "0", "REELGRAD_FUSION": "0"}
        return twin

    def cpp(self) -> Side:
        return Side([str(self.worker)], self.settings)

    def python(self, peer: list[str] = PEER) -> Side:
        if not (self.folder / "python" / "reelgrad").is_dir():
            raise SystemExit(
                f"{self.folder} has no Python package; `./run parity` in its checkout builds one"
            )
        return Side([*peer, "reelgrad"], self.settings | {"PYTHONPATH": str(self.folder / "python")})

    def side_for(self, name: str) -> Side:
        return self.cpp() if NETWORKS[name].runs_in_cpp else self.python()

    def describe(self) -> str:
        with self.cpp() as side:
            return str(side.ask("describe"))


def build_of_commit(name: str) -> Path:
    """The build folder of a commit of this repository, which is made under build/commits the first time."""
    root = Path(__file__).resolve().parents[1]

    def run(*command: object, folder: Path = root) -> None:
        subprocess.run(list(map(str, command)), cwd=folder, stdout=sys.stderr, check=True)

    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"],
        cwd=root,
        capture_output=True,
        text=True,
        check=False,
    )
    if found.returncode != 0:
        raise SystemExit(f"{name} is neither a build folder nor a commit")
    sources = root / "build" / "commits" / found.stdout.strip()
    build = sources / "build" / "release"
    if not (build / "python" / "reelgrad").is_dir():
        sources.mkdir(parents=True, exist_ok=True)
        run("git", "archive", "--output", sources / "sources.tar", sources.name)
        run("tar", "-xf", "sources.tar", folder=sources)
        python = "-DREELGRAD_BUILD_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"
        run("cmake", "--preset", "release", *python, folder=sources)
        run("cmake", "--build", build, "--target", "reelgrad_python", "reelgrad_bench")
        run("cmake", "--install", build, "--component", "python", "--prefix", build / "python")
    return build


def take_turns(turns: dict[str, Turn], rounds: int) -> dict[str, list[float]]:
    """Each side's median time in each round."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            times[name].append(median(turn()))
    return times
