"""Times training steps of reelgrad's Python module and of its C++ library in turns."""

import argparse
import math
import os
import tempfile
from statistics import median

from networks import MAIN, SWEEP
from sides import PEER, Side

NETWORKS = MAIN | SWEEP


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run overhead", description=__doc__)
    parser.add_argument("--worker", required=True, help="the reelgrad_bench program")
    parser.add_argument("networks", nargs="*", default=["convnet", "resnet20", "dscnn"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=9, help="turns that each side takes")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"unknown network {', '.join(sorted(unknown))}; choose from {', '.join(NETWORKS)}")

    with (
        tempfile.TemporaryDirectory() as folder,
        Side([options.worker], {}) as cpp,
        Side([*PEER, "reelgrad"], {}) as python,
    ):
        print(f"{cpp.ask('describe')}, threads: {options.threads}\n")
        print("| Network | C++, ms | Python, ms | Python over C++ |\n|---|---|---|---|")
        for name in options.networks:
            common = {"layers": NETWORKS[name].layers, "folder": folder, "threads": options.threads}
            python.ask("load", **common, create={"seed": 0, "batch_shape": NETWORKS[name].batch_shape})
            cpp.ask("load", **common)
            losses = [(cpp.ask("step"), python.ask("step")) for _ in range(2)]
            if not all(math.isclose(*pair, rel_tol=1e-6) for pair in losses):
                raise SystemExit(f"{name}: the losses of C++ and Python differ: {losses}")
            turns = [
                [median(side.ask("train", seconds=options.seconds)) for side in (cpp, python)]
                for _ in range(options.rounds)
            ]
            times = " | ".join(f"{1000 * median(column):.1f}" for column in zip(*turns, strict=True))
            print(f"| {name} | {times} | {median(second / first for first, second in turns):.2f} |")


if __name__ == "__main__":
    main()
