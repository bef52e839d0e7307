"""The two sides of the benchmark, each a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

# With these glibc keeps freed memory, and PyTorch stops paying for page faults in every step.
KEEP_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TOP_PAD_": "268435456",
}
HOLD_TO_AVX2 = {
    "REELGRAD_MAX_ISA": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# Some hosts set these, which can halve the speed of sgemm.
SLOW_BLAS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]


class Side:
    """A worker that is stopped between commands, so that its idle threads take nothing from the other."""

    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if k not in (*SLOW_BLAS, *KEEP_MEMORY)}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=inherited | settings
        )

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self, command: str, **arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps({"command": command, **arguments}), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise SystemExit(f"{self.process.args!r} ended during {command}")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(reply)

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
