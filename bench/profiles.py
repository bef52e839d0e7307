"""Where reelgrad's time goes: by op on this machine, and by loop on more threads than it has."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

from networks import recipe
from report import milliseconds, print_table
from sides import Side
from training import create

SMALLEST_SHARE = 1 / 500
LOOPS_LISTED = 15


class Row(NamedTuple):
    """The members of the library's `Profiler::Row`."""

    op: str
    shapes: str
    calls: float
    seconds: float
    flops: float
    bytes: float
    loops: float
    tasks: float
    saved_seconds: float

    @property
    def replayed_seconds(self) -> float:
        return self.seconds - self.saved_seconds


def typical_profile(side: Side, seconds: float, imagined_threads: int = 0, **more: object) -> list[Row]:
    """Each row's median over several steps, and a last row for the time between ops."""
    samples: list[Any] = []
    deadline = time.monotonic() + seconds
    while len(samples) < 4 or time.monotonic() < deadline:
        samples.append(side.ask("profile", imagined_threads=imagined_threads, **more))
    by_name = defaultdict(list)
    for step_seconds, rows in samples[1:]:
        between = step_seconds - sum(Row(*row).seconds for row in rows)
        for op, shapes, *numbers in [*rows, Row("between ops", "", 1, between, 0, 0, 0, 0, 0)]:
            by_name[op, shapes].append(numbers)
    return [Row(*name, *map(median, zip(*numbers, strict=True))) for name, numbers in by_name.items()]


def summed_by_op(rows: list[Row]) -> list[Row]:
    by_op = defaultdict(list)
    for op, _, *numbers in rows:
        by_op[op].append(numbers)
    return [Row(op, "", *map(sum, zip(*numbers, strict=True))) for op, numbers in by_op.items()]


def print_profile(subject: str, rows: list[Row], limits: dict[str, float]) -> None:
    """Holds each pass against whichever of the machine's limits it comes nearer to."""
    total = sum(row.seconds for row in rows)

    def cells(row: Row) -> list[str]:
        bound = max(limits, key=lambda kind: getattr(row, kind) / limits[kind])
        rate = getattr(row, bound) / row.seconds
        unit = "GFLOP/s" if bound == "flops" else "GB/s"
        speed = [f"{rate / 1e9:.0f} {unit}", f"{rate / limits[bound]:.0%}"] if rate else ["", ""]
        cost = [f"{row.calls:.0f}", milliseconds(row.seconds), f"{row.seconds / total:.1%}"]
        return [f"{row.op} {row.shapes}".strip(), *cost, *speed]

    header = ["Pass", "Calls", "ms", "Share", "Rate", "Of the limit"]
    for kind, table in ("op", summed_by_op(rows)), ("op and shapes", rows):
        shown = sorted((r for r in table if r.seconds > total * SMALLEST_SHARE), key=lambda r: -r.seconds)
        print_table(f"{subject}, {milliseconds(total)} ms, by {kind}", header, map(cells, shown))


def measure_limits(options: argparse.Namespace) -> dict[str, float]:
    with options.build.cpp() as side:
        limits: dict[str, float] = side.ask("limits", threads=options.threads[-1])
    print(
        f"Measured limits: {limits['flops'] / 1e9:.0f} GFLOP/s, {limits['bytes'] / 1e9:.0f} GB/s of memory."
    )
    print("A pass can exceed them through Winograd's fewer multiplications, or with its data in cache.")
    return limits


@contextmanager
def loaded(name: str, options: argparse.Namespace, threads: int) -> Iterator[Side]:
    with options.build.python() as maker:
        create(maker, name, options)
    with options.build.side_for(name) as side:
        side.ask("load", **recipe(name), folder=options.folder, threads=threads)
        yield side


def run_profile(options: argparse.Namespace) -> None:
    limits = measure_limits(options)
    for name in options.networks:
        with loaded(name, options, options.threads[-1]) as side:
            print_profile(f"A step of {name}", typical_profile(side, 4 * options.seconds), limits)


def run_replay(options: argparse.Namespace) -> None:
    threads: int = options.replay
    summary = []
    print(f"An estimate: the tasks' times on one thread, replayed on {threads} imagined threads.")
    print("It leaves out memory bandwidth and the cost of starting and joining a loop.")

    def lost(row: Row) -> float:
        return row.replayed_seconds - row.seconds / threads

    def cells(row: Row) -> list[str]:
        loops = [f"{row.loops:.0f}", f"{row.tasks / row.loops:.0f}" if row.loops else ""]
        times = map(milliseconds, (row.seconds, row.replayed_seconds, lost(row)))
        return [f"{row.op} {row.shapes}".strip(), f"{row.calls:.0f}", *loops, *times]

    header = ["Pass", "Calls", "Loops", "Tasks in each", "All tasks, ms", "Replayed, ms", "Lost, ms"]
    for name in options.networks:
        with loaded(name, options, 1) as side:
            alone = sum(row.seconds for row in typical_profile(side, options.seconds))
            rows = typical_profile(side, options.seconds, threads)
        for kind, table in ("op", summed_by_op(rows)), ("op and shapes", rows):
            worst = sorted(table, key=lost, reverse=True)[:LOOPS_LISTED]
            print_table(f"Where {name} loses most to an even split, by {kind}", header, map(cells, worst))
        times = alone, sum(row.seconds for row in rows), sum(row.replayed_seconds for row in rows)
        summary.append([name, *map(milliseconds, times), f"{alone / times[-1]:.1f}"])
    header = ["Network", "One thread, ms", f"Cut for {threads}, ms", "Replayed, ms", "Estimated speed-up"]
    print_table(f"Estimate for {threads} threads", header, summary)
