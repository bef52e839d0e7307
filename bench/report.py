"""The benchmark's tables and chart."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median


@dataclass(frozen=True)
class Timing:
    """Each side's median time in each round, in seconds."""

    ours: list[float]
    peer: list[float]
    layout: str = ""

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    def __str__(self) -> str:
        ours, peer = milliseconds(median(self.ours)), milliseconds(median(self.peer))
        return f"{ours} ms against {peer}, speed-up {median(self.ratios):.2f}"


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 1 else f"{seconds * 1e3:.0f}"


def print_timings(title: str, names: list[str], timings: dict[str, Timing], rival: str) -> None:
    rows = []
    for name in names:
        t = timings[name]
        peer = milliseconds(median(t.peer)) + (f" ({t.layout})" if t.layout else "")
        spread = f"{min(t.ratios):.2f} to {max(t.ratios):.2f}"
        rows.append([name, milliseconds(median(t.ours)), peer, f"{median(t.ratios):.2f}", spread])
    mean = geometric_mean(median(timings[name].ratios) for name in names)
    header = ["Network", "reelgrad, ms", f"{rival}, ms", "Speed-up", "Range"]
    print_table(title, header, [*rows, ["Geometric mean", "", "", f"{mean:.2f}", ""]])


def print_scaling(title: str, names: list[str], fewer: dict[str, Timing], more: dict[str, Timing]) -> None:
    rows = ([name, f"{median(fewer[name].ours) / median(more[name].ours):.2f}"] for name in names)
    print_table(title, ["Network", "Speed-up"], rows)


def print_memory(names: list[str], added: dict[str, tuple[int, int]], rival: str) -> None:
    ratios = {name: added[name][0] / added[name][1] for name in names}
    rows = [[name, *(f"{size / 1e6:.1f}" for size in added[name]), f"{ratios[name]:.2f}"] for name in names]
    rows.append(["Geometric mean", "", "", f"{geometric_mean(ratios.values()):.2f}"])
    header = ["Network", "reelgrad, MB", f"{rival}, MB", "Ratio"]
    print_table("Memory that training adds to the loaded model", header, rows)


def draw_chart(timings: dict[str, Timing], threads: int, path: Path) -> None:
    from matplotlib import rc_context  # which takes a second
    from matplotlib.figure import Figure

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
