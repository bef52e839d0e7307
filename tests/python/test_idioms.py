"""Lines that scripts written for PyTorch hold, run on both frameworks."""

import numpy as np
import pytest
import reelgrad as rg
import torch
from comparing import assert_same, compare


def run(t, text):
    """The value of `x` after the statements."""
    array = np.arange(-3, 3, dtype="float32").reshape(2, 3)
    names = {"t": t, "F": t.nn.functional, "np": np, "array": array, "x": t.tensor(array)}
    exec(text, names)
    return names["x"]


@pytest.mark.parametrize(
    "text",
    [
        "F.relu(x[:, 1:], inplace=True)",
        "F.relu(x.data, inplace=True)",
        "F.leaky_relu(x[0], 0.5, inplace=True)",
        "t.nn.Sequential(t.nn.ReLU(inplace=True))(t.from_numpy(array)); x = array",
        "F.relu(t.from_numpy(array)); x = array",
        "y = x; y **= 2",
        "x = x > 0; y = x; y |= t.tensor([True, False, False]); y &= ~t.eye(2, 3).bool(); y ^= True",
        "x = t.full((2,), np.int64(3))",
        "x = t.arange(x.long().max())",
        "x = t.Tensor(x.shape[1:]).fill_(x.shape[:1].numel())",
    ],
)
def test_same_result(text):
    assert_same(run(rg, text), run(torch, text))


@pytest.mark.parametrize(
    "text",
    [
        "x.gather(1, t.tensor([[-1], [0]]))",
        "x.index_select(1, t.tensor([-1]))",
        "x.long().sigmoid_()",
        "x.long().clamp_(0.5, 2.5)",
    ],
)
def test_both_refuse(text):
    for t in rg, torch:
        with pytest.raises((RuntimeError, IndexError)):
            run(t, text)


def test_clamp_on_a_tensor_bound():
    compare(lambda t, F, *given: t.clamp(*given), np.arange(5.0), np.ones(5), np.full(5, 3.0))


@pytest.mark.parametrize(
    ("name", "arguments"), [("Linear", (2, 3)), ("Conv2d", (2, 3, 1)), ("BatchNorm2d", (3,))]
)
def test_a_subclass_initialises_its_layer(name, arguments):
    class Constant(getattr(rg.nn, name)):
        def reset_parameters(self):
            super().reset_parameters()
            rg.nn.init.constant_(self.weight, 7)

    assert (Constant(*arguments).weight == 7).all()


def test_a_change_to_the_state_of_an_optimiser_is_not_lost_in_silence():
    weight = rg.ones(1, requires_grad=True)
    adam, weight.grad = rg.optim.Adam([weight]), rg.ones(1)
    adam.step()
    with pytest.raises(AttributeError):
        adam.state.clear()
    with pytest.raises(TypeError):
        adam.state[weight]["exp_avg"] = rg.zeros(1)


def test_files_keep_the_order_of_keys_and_take_numpy_scalars(tmp_path):
    state = rg.nn.BatchNorm2d(2).state_dict()
    rg.save(state, tmp_path / "a")
    assert list(rg.load(tmp_path / "a")) == list(state)
    rg.save({"epoch": np.int64(3), "loss": np.float32(0.5)}, tmp_path / "a")
    assert rg.load(tmp_path / "a") == {"epoch": 3, "loss": 0.5}
