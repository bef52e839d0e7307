"""Seeded random programs give PyTorch's values and gradients. `--seeds 4000` runs more of them."""

from collections import defaultdict

import pytest
import reelgrad
from image_programs import ImageWriter
from programs import Verdict, judge, shrink
from tape_programs import TapeWriter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def check(writer, count):
    seeds = defaultdict(list)
    for seed in range(count):
        seeds[judge(writer(seed).program, writer.dtype).verdict].append(seed)
    for verdict in Verdict:
        print(f"{len(seeds[verdict]):5} {verdict.value}")

    def shortest(verdict):
        program = min((shrink(writer(seed).program, writer.dtype) for seed in seeds[verdict][:5]), key=len)
        return "\n".join([f"seeds {seeds[verdict]}", *program, judge(program, writer.dtype).reason])

    assert not seeds[Verdict.WRONG], shortest(Verdict.WRONG)
    assert len(seeds[Verdict.REFUSED]) < 0.01 * count, shortest(Verdict.REFUSED)
    assert len(seeds[Verdict.AGREE]) > 0.8 * count, "too few programs run to their end"


def test_tape_programs(pytestconfig):
    check(TapeWriter, pytestconfig.getoption("seeds"))


@pytest.mark.parametrize("fusion", [True, False])
def test_image_programs(fusion, pytestconfig):
    reelgrad.set_fusion_enabled(fusion)
    try:
        check(ImageWriter, pytestconfig.getoption("seeds"))
    finally:
        reelgrad.set_fusion_enabled(True)
