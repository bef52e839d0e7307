"""Training steps, their memory and the evaluation of one image, against PyTorch or another build."""

import argparse
import math
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

import report
from networks import GROUPS, NETWORKS, recipe
from report import Timing
from sides import PEER, Side, held_to, take_turns

LAYOUTS = "NCHW", "channels-last"
FIRST_LOSS_TOLERANCE = 1e-4
UPDATED_LOSS_TOLERANCE = 2e-3  # after one step, which covers the gradients and the optimiser too
# Rounding can tip a ReLU or a maximum on either side, which in a deep network moves the updated loss past
# its tolerance. That happens with the odd seed, whereas a wrong gradient shows with all.
SEEDS = range(3)
CLEARLY_SLOWER = 1.2  # a layout of PyTorch's that loses the first two rounds by this much takes no more


@dataclass
class Results:
    """Each by network."""

    steps: dict[int, dict[str, Timing]]  # first by thread count
    latencies: dict[str, Timing] = field(default_factory=dict)
    autocast: dict[str, Timing] = field(default_factory=dict)
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)


def create(side: Side, name: str, options: argparse.Namespace, seed: int = 0, **more: object) -> None:
    """Loads the network with fresh weights, and leaves those and a batch in the folder for other sides."""
    batch, *image = NETWORKS[name].batch_shape
    files = {"seed": seed, "batch_shape": [options.batch or batch, *image]}
    side.ask("load", **recipe(name), folder=options.folder, threads=options.threads[-1], create=files, **more)


class Comparison:
    """reelgrad and its rival, with the same network loaded. PyTorch holds it in each of two layouts."""

    def __init__(
        self, name: str, options: argparse.Namespace, ours: Side, rival: Side, twins: list[Side]
    ) -> None:
        self.name, self.options, self.ours, self.rival = name, options, ours, rival
        self.variants = {"": {}} if options.against else {layout: {"layout": layout} for layout in LAYOUTS}
        self.twins = twins  # of another build, with settings that round otherwise, as PyTorch's layouts do

    def load(self, side: Side, threads: int, **more: object) -> None:
        side.ask("load", **recipe(self.name), folder=self.options.folder, threads=threads, **more)

    def disagreement(self, tolerance: float) -> str | None:
        """Takes a step on all sides. Ours may be as far from PyTorch as its layouts are from each other."""
        ours, theirs = self.ours.ask("step"), [self.rival.ask("step", **v) for v in self.variants.values()]
        theirs += [twin.ask("step") for twin in self.twins]
        if any(math.isclose(ours, x, rel_tol=tolerance, abs_tol=max(theirs) - min(theirs)) for x in theirs):
            return None
        return f"reelgrad's loss is {ours}, but the other side's is {' or '.join(map(str, theirs))}"

    def start(self, threads: int) -> None:
        """Gives all sides the same weights and batch, and ends the program unless their losses agree."""
        for seed in SEEDS:
            if self.options.against:
                with self.options.build.python() as maker:
                    create(maker, self.name, self.options, seed)
                for side in self.rival, *self.twins:
                    self.load(side, threads)
                self.rival_memory = self.rival.watch_memory()
            else:
                create(
                    self.rival, self.name, self.options, seed, layouts=LAYOUTS, compiled=self.options.compiler
                )
                self.rival.ask("set_threads", threads=threads)
            self.load(self.ours, threads)
            self.our_memory = self.ours.watch_memory()
            if problem := self.disagreement(FIRST_LOSS_TOLERANCE):
                raise SystemExit(f"{self.name}: {problem}")
            if not (problem := self.disagreement(UPDATED_LOSS_TOLERANCE)):
                return
            print(f"{self.name}, seed {seed}: after an update, {problem}", file=sys.stderr)
        raise SystemExit(f"{self.name}: the losses differ after an update with every seed")

    def time(self, command: str, seconds: float, their_command: str = "") -> Timing:
        """Of PyTorch's layouts, the one that is faster overall counts."""
        turns = {"ours": self.ours.turn(command, seconds=seconds)}
        for name, variant in self.variants.items():
            turns[name] = self.rival.turn(their_command or command, seconds=seconds, **variant)
        times = take_turns(turns, min(self.options.rounds, 2))
        best = min(min(times[name]) for name in self.variants)
        close = [name for name in self.variants if min(times[name]) < CLEARLY_SLOWER * best]
        for name, more in take_turns(
            {n: turns[n] for n in ("ours", *close)}, self.options.rounds - 2
        ).items():
            times[name] += more
        layout = min(close, key=lambda name: median(times[name]))
        return Timing(times["ours"], times[layout], layout)


def pytorch_memory(comparison: Comparison, threads: int, layout: str) -> int:
    """What three steps add to a fresh process that holds the model, with glibc's defaults."""
    peer = comparison.rival
    with peer.forked():
        comparison.load(peer, threads, layouts=[layout], compiled=comparison.options.compiler)
        added = peer.watch_memory()
        for _ in range(3):
            peer.ask("step", layout=layout)
        return added()


def measure(
    name: str, threads: int, options: argparse.Namespace, peer: Side | None, results: Results
) -> None:
    in_full = threads == options.threads[-1] and not options.steps_only
    with ExitStack() as stack:
        ours = stack.enter_context(options.build.side_for(name))
        if peer:
            stack.enter_context(peer.forked())
            peer.ask("keep_memory")
        rival = peer or stack.enter_context(options.against.side_for(name))
        twins = [] if peer else [stack.enter_context(options.against.with_plain_kernels().side_for(name))]
        comparison = Comparison(name, options, ours, rival, twins)
        comparison.start(threads)
        timing = results.steps[threads][name] = comparison.time("train", options.seconds)
        our_memory = comparison.our_memory()
        print(f"{name}, threads: {threads}: {timing}, {our_memory / 1e6:.0f} MB", file=sys.stderr)
        if options.against:
            results.memory[name] = our_memory, comparison.rival_memory()
        if in_full and peer and peer.ask("has_bfloat16"):
            results.autocast[name] = comparison.time("train", options.seconds, "train_in_bfloat16")
        if in_full:
            results.latencies[name] = comparison.time("infer", options.seconds / 8)
    if in_full and peer:
        results.memory[name] = our_memory, pytorch_memory(comparison, threads, timing.layout)


def run(options: argparse.Namespace) -> None:
    results = Results({threads: {} for threads in options.threads})
    with ExitStack() as stack:
        peer = None if options.against else stack.enter_context(Side(PEER, held_to(options.isa)))
        if peer:
            with peer.forked():
                print(f"Against {peer.ask('describe')}")
        else:
            print(f"Against {options.against.describe()}")
        for name in options.networks:
            for threads in options.threads:
                measure(name, threads, options, peer, results)

    rival, fewest, most = "PyTorch" if peer else "Other build", options.threads[0], options.threads[-1]
    for group, members in GROUPS.items():
        if not (names := [name for name in options.networks if name in members]):
            continue
        for threads, steps in results.steps.items():
            report.print_timings(f"Training step of {group}, threads: {threads}", names, steps, rival)
        if fewest < most:
            title = f"reelgrad's speed on {most} threads over {fewest}"
            report.print_scaling(title, names, results.steps[fewest], results.steps[most])
        if results.memory:
            report.print_memory(names, results.memory, rival)
        if results.autocast:
            title = f"Our float32 step against PyTorch's with bfloat16 autocast, threads: {most}"
            report.print_timings(title, names, results.autocast, rival)
        if results.latencies:
            report.print_timings(f"Evaluation of one image, threads: {most}", names, results.latencies, rival)
    if options.chart:
        report.draw_chart(results.steps[most], most, options.chart)
