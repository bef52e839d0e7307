"""The benchmark's tables and chart."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Timing:
    """Each side's median time in each round, in seconds."""

    ours: list[float]
    peer: list[float]
    layout: str

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def print_timings(title: str, timings: dict[str, Timing]) -> None:
    rows = [
        [
            name,
            milliseconds(median(t.ours)),
            milliseconds(median(t.peer)),
            t.layout,
            f"{median(t.ratios):.2f}",
            f"{min(t.ratios):.2f} to {max(t.ratios):.2f}",
        ]
        for name, t in timings.items()
    ]
    mean = geometric_mean(median(t.ratios) for t in timings.values())
    header = ["Network", "reelgrad, ms", "PyTorch, ms", "Its layout", "Speed-up", "Range"]
    print_table(title, header, [*rows, ["Geometric mean", "", "", "", f"{mean:.2f}", ""]])


def print_scaling(gains: dict[str, list[float]], label: str) -> None:
    rows = ([name, f"{median(g):.2f}", f"{min(g):.2f} to {max(g):.2f}"] for name, g in gains.items())
    print_table(f"reelgrad's speed on {label}", ["Network", "Speed-up", "Range"], rows)


def print_memory(peaks: dict[str, tuple[int, int]]) -> None:
    rows = (
        [name, f"{ours / 1e6:.0f}", f"{peer / 1e6:.0f}", f"{ours / peer:.2f}"]
        for name, (ours, peer) in peaks.items()
    )
    print_table("Peak resident memory", ["Network", "reelgrad, MB", "PyTorch, MB", "Ratio"], rows)


def print_profiles(profiles: dict[str, list[dict[str, Any]]], limits: dict[str, float]) -> None:
    """Holds each pass against whichever limit it comes nearer to."""
    print(
        f"\nMeasured limits: {limits['flops'] / 1e9:.0f} GFLOP/s, {limits['bytes'] / 1e9:.0f} GB/s of memory."
    )
    print("A pass can exceed them through Winograd's fewer multiplications, or with its data in cache.")
    for name, profile in profiles.items():
        total = sum(row["seconds"] for row in profile)
        rows = []
        for row in profile:
            if row["seconds"] < total / 500:
                continue
            bound = max(limits, key=lambda kind: row[kind] / limits[kind])
            rate = row[bound] / row["seconds"]
            unit = "GFLOP/s" if bound == "flops" else "GB/s"
            speed = [f"{rate / 1e9:.0f} {unit}", f"{rate / limits[bound]:.0%}"] if rate else ["", ""]
            rows.append(
                [row["op"], row["shapes"], f"{row['calls']:.0f}", milliseconds(row["seconds"]), *speed]
            )
        print_table(f"Passes of {name}", ["Pass", "Shapes", "Calls", "ms", "Rate", "Of the limit"], rows)


def draw_chart(timings: dict[str, Timing], threads: int, path: Path) -> None:
    medians = [median(t.ratios) for t in timings.values()]
    below = [m - min(t.ratios) for m, t in zip(medians, timings.values(), strict=True)]
    above = [max(t.ratios) - m for m, t in zip(medians, timings.values(), strict=True)]
    figure = Figure(figsize=(7, 1 + 0.3 * len(timings)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(
        axes.barh(list(timings), medians, xerr=[below, above], color="#4c8fc7"), fmt="%.2f", padding=3
    )
    axes.axvline(1, color="#b03a2e")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.set_xlabel(f"Speed of a training step on {threads} threads, with PyTorch as 1")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
