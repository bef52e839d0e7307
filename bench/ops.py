"""Times each op, forward and backward, through both Python packages."""

import math
import sys
from argparse import Namespace
from pathlib import Path
from statistics import geometric_mean, median

from report import Timing, milliseconds, print_table
from sides import Side, take_turns

OP_PEER = [sys.executable, str(Path(__file__).with_name("op_peer.py"))]
TURN_SHARE = 0.05  # of a network's turn
SLOW = 0.9


def time_op(name: str, ours: Side, peer: Side, threads: int, options: Namespace) -> Timing:
    found, expected = (side.ask("load", name=name, threads=threads) for side in (ours, peer))
    tolerance = 0.1 if name.startswith("dropout") else 1e-3  # the masks differ
    if len(found) != len(expected) or not all(
        math.isclose(*pair, rel_tol=tolerance, abs_tol=1e-12) for pair in zip(found, expected, strict=True)
    ):
        raise SystemExit(
            f"{name}: the sizes of the result and gradients are {found}, and in PyTorch {expected}"
        )
    seconds = options.seconds * TURN_SHARE
    turns = {"ours": ours.turn("time", seconds=seconds), "peer": peer.turn("time", seconds=seconds)}
    times = take_turns(turns, options.rounds)
    return Timing(times["ours"], times["peer"])


def print_ops(timings: dict[str, Timing], threads: int) -> None:
    ratios = {name: median(timing.ratios) for name, timing in timings.items()}
    rows = (
        [
            name,
            milliseconds(median(timings[name].ours)),
            milliseconds(median(timings[name].peer)),
            f"{ratios[name]:.2f}",
        ]
        for name in sorted(ratios, key=ratios.__getitem__)
    )
    title = f"Ops, forward and backward, on {threads} threads, slowest first"
    print_table(title, ["Op", "reelgrad, ms", "PyTorch, ms", "Speed-up"], rows)
    slow = sum(ratio < SLOW for ratio in ratios.values())
    print(
        f"\nGeometric mean {geometric_mean(ratios.values()):.2f}; {slow} of {len(ratios)} are below {SLOW}."
    )


def run(options: Namespace) -> None:
    with options.build.python(OP_PEER) as ours, Side([*OP_PEER, "torch"], options.build.settings) as peer:
        peer.ask("keep_memory")
        names = [name for name in ours.ask("names") if any(word in name for word in options.ops or [""])]
        if not names:
            raise SystemExit(f"no op has {' or '.join(options.ops)} in its name")
        for threads in options.threads:
            print_ops({name: time_op(name, ours, peer, threads, options) for name in names}, threads)
