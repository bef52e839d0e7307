"""Imported ONNX files: evaluation against ONNX Runtime, and training against the model written by hand."""

import argparse
import math
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import report
from networks import NETWORKS, SMALL, recipe
from profiles import measure_limits, print_profile, typical_profile
from report import Timing
from sides import ONNX_PEER, PEER, Side, take_turns
from training import FIRST_LOSS_TOLERANCE, create

MODELS = "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0"
IMAGE = 3, 224, 224
BATCHES = 1, 16
LOGIT_TOLERANCE = 1e-4  # of the largest


def export(name: str, options: argparse.Namespace, peer: Side, images: int) -> None:
    """Leaves folded.onnx and unfolded.onnx in the folder, with their weights, and larger images in large/."""
    with peer.forked():
        create(peer, name, options)
        image = NETWORKS[name].batch_shape[1:] if name in SMALL else IMAGE
        peer.ask("export", folder=options.folder, batch_shape=[max(images, 4), *image])


def time_evaluation(name: str, options: argparse.Namespace, batches: list[int]) -> dict[int, Timing]:
    folder, timings = Path(options.folder), {}
    with options.build.python() as ours, Side(ONNX_PEER, {}) as runtime:
        for side in ours, runtime:
            side.ask(
                "load",
                folder=str(folder / "large"),
                threads=options.threads[-1],
                onnx=str(folder / "folded.onnx"),
            )
        logits, expected = (np.array(side.ask("logits", batch=batches[-1])) for side in (ours, runtime))
        if not (error := np.abs(logits - expected).max() / np.abs(expected).max()) <= LOGIT_TOLERANCE:
            raise SystemExit(f"{name}: the logits differ from ONNX Runtime's by {error:.2g} of the largest")
        for batch in batches:
            turn = {"seconds": options.seconds, "batch": batch}
            turns = {"ours": ours.turn("infer", **turn), "peer": runtime.turn("infer", **turn)}
            times = take_turns(turns, options.rounds)
            timings[batch] = Timing(times["ours"], times["peer"])
            print(f"{name}, batch {batch}: {timings[batch]}", file=sys.stderr)
    return timings


def time_training(name: str, options: argparse.Namespace) -> Timing:
    """Both without dropout, which the file lacks."""
    common = {"folder": options.folder, "threads": options.threads[-1]}
    with options.build.python() as imported, options.build.python() as by_hand:
        imported.ask("load", **common, onnx=str(Path(options.folder, "unfolded.onnx")))
        by_hand.ask("load", **common, **recipe(name))
        losses = imported.ask("step"), by_hand.ask("step")
        if not math.isclose(*losses, rel_tol=FIRST_LOSS_TOLERANCE):
            raise SystemExit(f"{name}: the imported model's loss is {losses[0]}, but should be {losses[1]}")
        sides = {"imported": imported, "by hand": by_hand}
        turns = {
            kind: side.turn("train", seconds=options.seconds, random=False) for kind, side in sides.items()
        }
        times = take_turns(turns, options.rounds)
        return Timing(times["imported"], times["by hand"])


def print_profiles(
    name: str, options: argparse.Namespace, batches: list[int], limits: dict[str, float]
) -> None:
    folder = Path(options.folder)
    with options.build.python() as ours:
        ours.ask(
            "load",
            folder=str(folder / "large"),
            threads=options.threads[-1],
            onnx=str(folder / "folded.onnx"),
        )
        for batch in batches:
            rows = typical_profile(ours, 2 * options.seconds, batch=batch)
            print_profile(f"Evaluation of {name} at batch {batch}", rows, limits)


def run(options: argparse.Namespace) -> None:
    batches = (
        [options.batch] if options.batch else [1] if set(options.networks) <= set(SMALL) else list(BATCHES)
    )
    limits = measure_limits(options) if options.profile else {}
    evaluations: dict[int, dict[str, Timing]] = defaultdict(dict)
    steps = {}
    with Side(PEER, {}) as peer:
        with Side(ONNX_PEER, {}) as runtime:
            print(f"Against {runtime.ask('describe')}")
        for name in options.networks:
            export(name, options, peer, batches[-1])
            if options.profile:
                print_profiles(name, options, batches, limits)
                continue
            for batch, timing in time_evaluation(name, options, batches).items():
                evaluations[batch][name] = timing
            if name not in SMALL:  # timm's source does not run on our module
                steps[name] = time_training(name, options)
    threads = f"threads: {options.threads[-1]}"
    for batch, timings in evaluations.items():
        report.print_timings(
            f"Evaluation at batch {batch}, {threads}", options.networks, timings, "ONNX Runtime"
        )
    if steps:
        report.print_timings(f"Training step of an imported model, {threads}", list(steps), steps, "By hand")
