"""Times reelgrad and PyTorch in turns, and prints the results as Markdown."""

import argparse
import os
import platform
import signal
import sys
import tempfile
from pathlib import Path

import backend
import imported
import profiles
import training
from networks import GROUPS, NETWORKS, SMALL
from sides import ISA_NAMES, Build, build_of_commit

import ops


def make_parser() -> argparse.ArgumentParser:
    groups = "\n".join(f"  {group}: {' '.join(members)}" for group, members in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description=__doc__,
        epilog=f"groups and their networks:\n{groups}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("networks", nargs="*", help="networks or groups; all but the sweep and timm by default")
    add("--build", "--worker", type=Path, required=True, help="a build folder, or its reelgrad_bench")
    add("--sweep", action="store_true", help="the same as naming that group")
    add("--threads", type=int, nargs="+", help="one or more counts; all cores by default")
    add("--batch", type=int, help="images in a step, in place of each network's own number")
    add("--rounds", type=int, default=5, help="turns that each side takes")
    add("--seconds", type=float, default=0.25, help="the length of a turn")
    add("--isa", choices=ISA_NAMES, help="hold both sides to an instruction set")
    add("--avx2", dest="isa", action="store_const", const="avx2", help="the same as --isa avx2")
    add("--steps-only", action="store_true", help="leave out evaluation and memory")
    add("--compile", action="store_true", help="give PyTorch its own compiler, Inductor")
    add("--chart", type=Path, help="write an SVG chart of the step times here")
    add = parser.add_argument_group("in place of the comparison with PyTorch").add_argument
    add("--against", metavar="COMMIT", help="compare with a commit, or with another build folder")
    add(
        "--backend",
        action="store_true",
        help="time our torch.compile backend, against our module and PyTorch",
    )
    add("--onnx", action="store_true", help="time imported ONNX files, against ONNX Runtime")
    add(
        "--ops",
        nargs="*",
        metavar="WORD",
        help="time each op against PyTorch, or those with a WORD in their name",
    )
    add("--profile", action="store_true", help="print our time by op; with --onnx, that of evaluation")
    add("--replay", type=int, nargs="?", const=16, metavar="N", help="estimate a step on N threads, or 16")
    return parser


def parse_options() -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args()
    default: tuple[str, ...] = imported.MODELS if options.onnx else ("torchvision", "held-out", "layers")
    default = ("torchvision",) if options.backend else default
    options.compiler = "inductor" * options.compile
    words = options.networks + ["sweep"] * options.sweep or default
    options.networks = list(dict.fromkeys(name for word in words for name in GROUPS.get(word, [word])))
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"unknown network {', '.join(sorted(unknown))}; --help lists them")
    if options.onnx and (options.isa or any(NETWORKS[name].layers for name in options.networks)):
        parser.error(
            "--onnx takes torchvision's and timm's models only, and ONNX Runtime has no switch for --isa"
        )
    if not options.onnx and not options.backend and set(options.networks) & set(SMALL):
        parser.error("timm's models go with --onnx or --backend only")
    if (
        sum(map(bool, (options.against, options.backend, options.replay, options.onnx or options.profile)))
        > 1
    ):
        parser.error("--against, --backend and --replay go with no other kind of run")
    others = (
        options.against,
        options.backend,
        options.replay,
        options.onnx,
        options.profile,
        words is not default,
    )
    if options.ops is not None and any(others):
        parser.error("--ops goes with no network and no other kind of run")
    options.threads = sorted(set(options.threads or [len(os.sched_getaffinity(0))]))
    options.build = Build(options.build, options.isa)
    if other := options.against:
        options.against = Build(Path(other) if Path(other).exists() else build_of_commit(other), options.isa)
    return options


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that no stopped worker stays behind
    options = parse_options()
    print(f"{processor_name()}: {options.build.describe()}")
    with tempfile.TemporaryDirectory() as options.folder:
        if options.ops is not None:
            ops.run(options)
        elif options.backend:
            backend.run(options)
        elif options.onnx:
            imported.run(options)
        elif options.profile:
            profiles.run_profile(options)
        elif options.replay:
            profiles.run_replay(options)
        else:
            training.run(options)


if __name__ == "__main__":
    main()
