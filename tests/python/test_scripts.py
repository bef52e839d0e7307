"""The programs in scripts/ are written for PyTorch. They run on reelgrad with only their imports changed."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import reelgrad
import torch

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.py"))
pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


def for_reelgrad(source):
    source = re.sub(r"^import torch$", "import reelgrad as torch", source, flags=re.M)
    return re.sub(r"^(import|from) torch(vision)?\b", r"\1 reelgrad", source, flags=re.M)


@pytest.fixture
def losses_of(tmp_path, monkeypatch, capsys):
    def run(source, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["script", *arguments])
        exec(source, {"__name__": "__main__"})
        losses = [float(number) for number in re.findall(r"loss ([^\s,]+)", capsys.readouterr().out)]
        assert len(losses) >= 3 and np.isfinite(losses).all()
        return losses

    return run


def share_chance(t, patch):
    """The frameworks' own random numbers differ, so both take them from NumPy."""
    rng, data = np.random.default_rng(0), t.utils.data

    def normal(*shape, **_):
        return t.tensor(rng.standard_normal(shape, np.float32))

    def drop(layer, x):
        shape = (*x.shape[:2], 1, 1) if isinstance(layer, t.nn.Dropout2d) else tuple(x.shape)
        return x * t.tensor(rng.random(shape) >= layer.p) / (1 - layer.p) if layer.training else x

    def split(dataset, sizes, **_):
        parts = np.split(rng.permutation(len(dataset)), np.cumsum(sizes)[:-1])
        return [data.Subset(dataset, part.tolist()) for part in parts]

    patch(t, "randn", normal)
    patch(t, "randn_like", lambda x: normal(*x.shape))
    patch(t.nn.Dropout, "forward", drop)
    patch(t.nn.Dropout2d, "forward", drop)
    patch(data.RandomSampler, "__iter__", lambda sampler: iter(rng.permutation(len(sampler)).tolist()))
    patch(data, "random_split", split)


def share_weights(t, patch, weights):
    """As each network is first called, PyTorch adds its weights to the list, and reelgrad takes them."""
    call, seen = t.nn.Module.__call__, set()

    def first_call(module, *args):
        if module not in seen:
            seen.update(module.modules())
            state = module.state_dict()
            if t is torch:
                weights.append([value.numpy().copy() for value in state.values()])
            else:
                module.load_state_dict(dict(zip(state, weights.pop(0), strict=True)))
        return call(module, *args)

    patch(t.nn.Module, "__call__", first_call)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_with_only_the_import_changed(script, losses_of):
    losses_of(for_reelgrad(script.read_text()), "--workers", "2")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_follows_pytorchs_loss(script, losses_of, monkeypatch):
    source, weights = script.read_text(), []
    for t in torch, reelgrad:
        share_chance(t, monkeypatch.setattr)
        share_weights(t, monkeypatch.setattr, weights)
    expected = losses_of(source)
    np.testing.assert_allclose(losses_of(for_reelgrad(source)), expected, rtol=1e-3)
    assert not weights
