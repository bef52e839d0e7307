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
        "x.requires_grad_().sum().neg().backward(); F.relu(x.grad, inplace=True); x = x.grad",
        "x = x.abs().byte() * (x > 0) + (x < 0)",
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


@pytest.mark.parametrize(
    "target", ["p.data", "p.data[0]", "p.grad", "layer.state_dict()['weight']", "t.from_numpy(array)"]
)
@pytest.mark.parametrize(
    "change", ["copy_(w)", "mul_(0.5).add_(w, alpha=0.5)", "mul_(w).sub_(w).clamp_(max=2).mul_(w)"]
)
def test_values_that_need_a_gradient_reach_shared_memory(target, change):
    text = f"""
layer = t.nn.Linear(3, 2, bias=False); p = layer.weight; p.data = x.clone(); p.grad = x.clone()
w = t.tensor([1.0, 2.0, 3.0], requires_grad=True)
{target}.{change}.sum().backward()
x = t.cat([layer(t.eye(3)).T, p.grad, t.tensor(array), w.grad[None]]).detach()
"""
    assert_same(run(rg, text), run(torch, text))


def test_an_in_place_activation_under_no_grad_keeps_the_history():
    text = """
y = x.requires_grad_() * 2
with t.no_grad(): F.relu(y, inplace=True)
y.sum().backward(); x = x.grad + y
"""
    assert_same(run(rg, text).detach(), run(torch, text).detach())


@pytest.mark.parametrize(
    "text",
    [
        "x = x.view(1, 2, 1, 3).to(memory_format=t.channels_last).contiguous(memory_format=t.channels_last)",
        "x.view(1, 2, 1, 3).to(memory_format=t.channels_last).add_(1)",
        "x.view(1, 2, 1, 3).contiguous(memory_format=t.channels_last).add_(1)",
        "x.view(1, 1, 2, 3).to(memory_format=t.channels_last).add_(1)",
        "m = t.nn.ReLU(); m.register_full_backward_hook(lambda m, i, o, x=x: [x.add_(i[0])] and None)\n"
        "m(x.clone().requires_grad_()).sum().backward()",
        "x = t.zeros_like(x, memory_format=t.preserve_format) + x.clone(memory_format=t.contiguous_format)",
        "x = t.tensor(x.view(1, 1, 2, 3).permute(0, 3, 1, 2).is_contiguous(memory_format=t.channels_last))",
        "t.backends.cudnn.benchmark = False; t.backends.cudnn.deterministic = False\n"
        "t.cuda.manual_seed_all(1)",
        "x = x.to(t.accelerator.current_accelerator() if t.accelerator.is_available() else 'cpu')",
        "x = x.to(t.device('mps' if t.backends.mps.is_available() else 'cpu'), non_blocking=True)",
        "with t.autocast('cpu', dtype=t.bfloat16, enabled=False): x = x @ x.T",
        "w = x.requires_grad_(); sgd = t.optim.SGD([w], 0.5)\n"
        "scaler = t.amp.GradScaler('cpu', enabled=False)\n"
        "scaler.scale(w.square().sum()).backward(); scaler.unscale_(sgd); scaler.step(sgd); scaler.update()",
        "x = t.tensor([isinstance(x, t.FloatTensor), isinstance(x, t.LongTensor), "
        "x.type().endswith('FloatTensor')])",
        "y = x; x.unsqueeze_(0).squeeze_().unsqueeze_(-1); x = y",
        "x = t.autograd.Variable(x, requires_grad=True) * t.pi + t.finfo(t.float32).eps "
        "+ t.iinfo(t.uint8).max",
        "x = t.cat([x.sum(axis=0, keepdims=True), x], axis=0).argmax(axis=1)",
    ],
)
def test_harmless_idioms(text):
    assert_same(run(rg, text), run(torch, text))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("x.half()", "float16"),
        ("t.zeros(2, dtype=t.bfloat16)", "bfloat16"),
        ("t.nn.Linear(2, 2).to(t.float16)", "float16"),
        ("t.autocast('cpu')", "autocast"),
        ("t.amp.GradScaler('cpu')", "GradScaler"),
        ("t.set_default_dtype(t.float64)", "set_default_dtype"),
        ("x.cuda()", "cuda"),
        ("x.norm('nuc')", "nuc"),
    ],
)
def test_what_would_change_numbers_is_refused_by_name(text, name):
    with pytest.raises(NotImplementedError, match=name):
        run(rg, text)


def test_mixed_precision_for_a_missing_gpu_warns_and_is_off():
    with pytest.warns(UserWarning, match="GradScaler"):
        assert not rg.cuda.amp.GradScaler().is_enabled()
    with pytest.warns(UserWarning, match="autocast"), rg.autocast("cuda", rg.float16):
        assert (rg.ones(1, 1) @ rg.ones(1, 1)).dtype is rg.float32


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


def test_files_keep_the_order_of_keys_and_take_numpy_scalars(tmp_path):
    state = rg.nn.BatchNorm2d(2).state_dict()
    rg.save(state, tmp_path / "a")
    assert list(rg.load(tmp_path / "a")) == list(state)
    rg.save({"epoch": np.int64(3), "loss": np.float32(0.5)}, tmp_path / "a")
    assert rg.load(tmp_path / "a") == {"epoch": 3, "loss": 0.5}


def test_the_old_backward_hook_says_that_it_is_a_full_one():
    layer, seen = rg.nn.Linear(2, 4), []
    with pytest.warns(UserWarning, match="register_full_backward_hook"):
        layer.register_backward_hook(lambda module, grad_input, grad_output: seen.append(grad_input[0].shape))
    layer(rg.ones(3, 2, requires_grad=True)).sum().backward()
    assert seen == [(3, 2)]
