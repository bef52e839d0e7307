"""Times training steps of reelgrad and of PyTorch in turns, and prints the results as Markdown."""

import argparse
import math
import os
import platform
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import report
from networks import MAIN, NETWORKS, SWEEP
from report import Timing
from sides import HOLD_TO_AVX2, KEEP_MEMORY, PEER, Side

FIRST_LOSS_TOLERANCE = 1e-4
UPDATED_LOSS_TOLERANCE = 2e-3  # after one step, which covers the gradients and the optimiser too
# Rounding can tip a ReLU or a maximum on either side, which in a deep network moves the updated loss past
# its tolerance. That happens with the odd seed, whereas a wrong gradient shows with all.
SEEDS = range(3)


def disagreement(ours: float, peers: list[float], tolerance: float) -> str | None:
    if all(math.isclose(ours, theirs, rel_tol=tolerance) for theirs in peers):
        return None
    return f"reelgrad's loss is {ours}, but PyTorch's two layouts give {peers}"


class Comparison:
    """Holds reelgrad and PyTorch in each of its two layouts, all with the same network loaded."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options = options
        self.settings = HOLD_TO_AVX2 if options.avx2 else {}
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.ours = stack.enter_context(Side([options.worker], self.settings))
        self.peers = {
            layout: stack.enter_context(Side(PEER, self.settings | KEEP_MEMORY))
            for layout in ("NCHW", "channels-last")
        }

    def load_side(self, side: Side, name: str, threads: int, layout: str = "") -> None:
        peer_options = {"channels_last": layout == "channels-last", "compiled": self.options.compile}
        side.ask("load", layers=NETWORKS[name].layers, folder=self.folder, threads=threads, **peer_options)

    def step_losses(self) -> tuple[float, list[float]]:
        return self.ours.ask("step"), [peer.ask("step") for peer in self.peers.values()]

    def load(self, name: str, threads: int) -> None:
        """Gives all sides the same weights and batch, and ends the program unless their losses agree."""
        layers, (batch, *image) = NETWORKS[name].layers, NETWORKS[name].batch_shape
        shape = [self.options.batch or batch, *image]
        for seed in SEEDS:
            self.peers["NCHW"].ask("create", layers=layers, batch_shape=shape, folder=self.folder, seed=seed)
            self.load_side(self.ours, name, threads)
            for layout, peer in self.peers.items():
                self.load_side(peer, name, threads, layout)
            if problem := disagreement(*self.step_losses(), FIRST_LOSS_TOLERANCE):
                raise SystemExit(f"{name}: {problem}")
            if not (problem := disagreement(*self.step_losses(), UPDATED_LOSS_TOLERANCE)):
                return
            print(f"{name}, seed {seed}: after an update, {problem}", file=sys.stderr)
        raise SystemExit(f"{name}: the losses differ after an update with every seed")

    def time(self, command: str, seconds: float) -> Timing:
        """Both layouts take part in every round, and the one that is faster overall counts."""
        sides = {"": self.ours, **self.peers}
        rounds: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(self.options.rounds):
            for name, side in sides.items():
                rounds[name].append(median(side.ask(command, seconds=seconds)))
        layout = min(self.peers, key=lambda name: median(rounds[name]))
        return Timing(rounds[""], rounds[layout], layout)

    def gains_over(self, name: str, threads: int) -> list[float]:
        """How much faster reelgrad is, as loaded, than a copy of it on fewer threads, round by round."""
        with Side([self.options.worker], self.settings) as fewer:
            self.load_side(fewer, name, threads)
            return [
                median(fewer.ask("train", seconds=self.options.seconds))
                / median(self.ours.ask("train", seconds=self.options.seconds))
                for _ in range(self.options.rounds)
            ]

    def peak_memory(self, name: str, threads: int, layout: str) -> tuple[int, int]:
        """Of fresh processes, and PyTorch's with glibc's defaults."""
        peaks = []
        for command in ([self.options.worker], PEER):
            with Side(command, self.settings) as side:
                self.load_side(side, name, threads, layout)
                side.ask("train", seconds=1)
                peaks.append(side.peak_resident_bytes())
        return peaks[0], peaks[1]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--worker", required=True, help="the reelgrad_bench program")
    parser.add_argument(
        "networks", nargs="*", help=f"any of {', '.join(NETWORKS)}; the first five by default"
    )
    parser.add_argument("--sweep", action="store_true", help="time the other networks instead")
    parser.add_argument("--threads", type=int, nargs="+", help="1 and all cores by default")
    parser.add_argument("--batch", type=int, help="images in a step, in place of each network's own number")
    parser.add_argument("--rounds", type=int, default=9, help="turns that each side takes")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--steps-only", action="store_true", help="leave out latency, memory and layers")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile")
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the step times here")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"unknown network {', '.join(sorted(unknown))}; choose from {', '.join(NETWORKS)}")
    options.networks = options.networks or list(SWEEP if options.sweep else MAIN)
    options.threads = sorted(set(options.threads or (1, len(os.sched_getaffinity(0)))))
    return options


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


def main() -> None:
    options = parse_options()
    fewest, most = options.threads[0], options.threads[-1]
    steps: dict[int, dict[str, Timing]] = {threads: {} for threads in options.threads}
    gains, latencies, memory, profiles = {}, {}, {}, {}
    with ExitStack() as stack:
        comparison = Comparison(options, stack)
        ours = comparison.ours
        print(
            f"{processor_name()}: {ours.ask('describe')}, against {comparison.peers['NCHW'].ask('describe')}"
        )
        for name in options.networks:
            for threads in options.threads:
                print(f"timing {name} with {threads} of {most} threads", file=sys.stderr)
                comparison.load(name, threads)
                steps[threads][name] = comparison.time("train", options.seconds)
            if fewest < most:
                gains[name] = comparison.gains_over(name, fewest)
            if not options.steps_only:
                latencies[name] = comparison.time("infer", options.seconds / 4)
                profiles[name] = ours.ask("profile", seconds=4 * options.seconds)
                memory[name] = comparison.peak_memory(name, most, steps[most][name].layout)
        limits = ours.ask("limits") if profiles else {}

    for threads, timings in steps.items():
        report.print_timings(f"Training step, threads: {threads}", timings)
    if gains:
        report.print_scaling(gains, f"{most} threads over {fewest}")
    if not options.steps_only:
        report.print_timings(f"Inference at batch 1, threads: {most}", latencies)
        report.print_memory(memory)
        report.print_profiles(profiles, limits)
    if options.chart:
        report.draw_chart(steps[most], most, options.chart)


if __name__ == "__main__":
    main()
