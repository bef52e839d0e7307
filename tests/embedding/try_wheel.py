"""Trains with the installed wheel, and checks that it takes only the C and C++ runtimes from the system."""

import importlib
import re
import sys
from pathlib import Path


def system_libraries() -> set[str]:
    paths = map(Path, re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE))
    return {
        path.name.split(".")[0] for path in paths if not {"site-packages", "lib-dynload"} & set(path.parts)
    }


def train() -> float:
    import reelgrad
    from reelgrad import nn

    reelgrad.manual_seed(0)
    images = reelgrad.randn(64, 1, 12, 12)
    labels = (images.mean((1, 2, 3)) > 0).long()
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(800, 2))
    optimizer = reelgrad.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    return float(loss.item())


importlib.import_module("numpy")
before = system_libraries()
final_loss = train()
borrowed = system_libraries() - before - {"libdl", "libgcc_s", "libm", "libpthread", "libstdc++", "libz"}
if borrowed or not final_loss < 0.05:
    sys.exit(f"the loss is {final_loss}, and the system lent these libraries: {sorted(borrowed)}")
print(f"the wheel trains to a loss of {final_loss:.2g}")
