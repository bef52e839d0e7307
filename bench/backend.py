"""A training step through `torch.compile(backend="reelgrad")`, against our own module and eager PyTorch."""

import argparse
import math
import sys
import time
from contextlib import ExitStack
from statistics import geometric_mean, median

from networks import SMALL, recipe
from report import Timing, milliseconds, print_table
from sides import PEER, Side, take_turns
from training import FIRST_LOSS_TOLERANCE, LAYOUTS, create


def measure(name: str, options: argparse.Namespace) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Gives each compiler's first step, and each side's time in each round."""
    settings = options.build.settings | {"PYTHONPATH": str(options.build.folder / "python")}
    common = {**recipe(name), "folder": options.folder, "threads": options.threads[-1]}
    with ExitStack() as stack:

        def peer() -> Side:
            side = stack.enter_context(Side(PEER, settings))
            side.ask("keep_memory")
            return side

        create(eager := peer(), name, options, layouts=LAYOUTS)
        expected = eager.ask("step")
        turns = {layout: eager.turn("train", seconds=options.seconds, layout=layout) for layout in LAYOUTS}
        first_steps = {}
        for compiler in ["reelgrad"] + ["inductor"] * options.compile:
            (side := peer()).ask("load", **common, compiled=compiler)
            start = time.perf_counter()
            loss = side.ask("step")
            first_steps[compiler] = time.perf_counter() - start
            if not math.isclose(loss, expected, rel_tol=FIRST_LOSS_TOLERANCE):
                raise SystemExit(f"{name}: the loss is {loss} with {compiler}, but {expected} without")
            turns[compiler] = side.turn("train", seconds=options.seconds)
        if name not in SMALL:  # timm needs PyTorch
            (module := stack.enter_context(options.build.python())).ask("load", **common)
            turns["module"] = module.turn("train", seconds=options.seconds)
        take_turns(turns, 1)  # with dropout, a model is compiled again
        times = take_turns(turns, options.rounds)
    times["eager"] = min((times[layout] for layout in LAYOUTS), key=median)
    return first_steps, times


def run(options: argparse.Namespace) -> None:
    rows, gains, costs = [], [], []
    for name in options.networks:
        first_steps, times = measure(name, options)
        over = {side: median(Timing(times["reelgrad"], times[side]).ratios) for side in times}
        gains.append(over["eager"])
        costs += [1 / over["module"]] if "module" in over else []
        row = [
            name,
            milliseconds(median(times["reelgrad"])),
            f"{first_steps['reelgrad']:.1f}",
            f"{gains[-1]:.2f}",
        ]
        row.append(f"{costs[-1]:.2f}" if "module" in over else "")
        if options.compile:
            row += [milliseconds(median(times["inductor"])), f"{first_steps['inductor']:.0f}"]
        print(*row, file=sys.stderr)
        rows.append(row)
    header = ["Network", "Step, ms", "First step, s", "Speed-up over eager", "Time over our module's"]
    header += ["Inductor, ms", "Its first step, s"] * options.compile
    means = ["Geometric mean", "", "", *(f"{geometric_mean(x):.2f}" if x else "" for x in (gains, costs))]
    print_table("A training step through the backend", header, [*rows, means + ["", ""] * options.compile])
