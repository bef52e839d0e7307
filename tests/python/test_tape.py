"""In-place ops, views and hooks on the tape."""

import gc
import weakref

import numpy as np
import onnxruntime
import pytest
import reelgrad as rg
import reelgrad.nn.functional as F
from programs import Verdict, judge

# Each is run on both frameworks, and all of its tensors and their gradients are compared.
PROGRAMS = {
    "a view follows its base": "y = w * 1; v = y.view(2, 2); y *= 3; v.sum().backward()",
    "views outlive their base": "a = w * 1; u = a[:3]; v = a[1:]; del a; u += 1; v.square().sum().backward()",
    "an element is updated": "y = w * 1; y[0] *= 3; y.square().sum().backward()",
    "a mask is assigned to": "y = w * 1; y[y < 0] = 0; y.exp().sum().backward()",
    "positions take values": "y = t.zeros_like(w); y[[2, 0]] = w[:2] * w[2:]; y.exp().sum().backward()",
    "a whole slice has its own gradient": "v = w[:]; (g,) = t.autograd.grad((w * 2 + v * 3).sum(), v)",
    "second derivatives reach the changed tensor": "y = w * 1; y.tanh_()\n"
    "(g,) = t.autograd.grad(y.sum(), w, create_graph=True); (h,) = t.autograd.grad(g.sum(), y)",
    "a constant is copied in": "y = w * 1; y.copy_(t.ones(4)); y.sum().backward()",
    "data is clipped between uses": "y = x = randn(1, 4).requires_grad_()\n"
    "for _ in range(2): w.data.clamp_(-0.5, 0.5); y = y * w\ny.sum().backward()",
    "the data of a result is replaced": "y = w * 2; y.data = y.data.sign(); (y * y).sum().backward()",
    "a gradient is retained": "y = w * 2; y.retain_grad(); y.mul_(3); y.square().sum().backward()",
    "hooks run in order": "y = w * 2; y.register_hook(lambda g: g + 1); y.register_hook(lambda g: g * 3)\n"
    "with y.register_hook(lambda g: g * 5): pass\nw.register_hook(lambda g: -g); y.sum().backward()",
    "a hook outlives its tensor": "y = w * 2; hook(y, 'y', 3); y = y.exp(); y.sum().backward()",
    "a hook outlives its leaf": "x = randn(1, 4).requires_grad_(); y = (x * x * w).sum(); hook(x, 'x', 3)\n"
    "del x; (g,) = t.autograd.grad(y, w, create_graph=True); (g.sum() + y).backward()",
    "only some inputs get gradients": "x = randn(1, 4).requires_grad_(); (x * w).sum().backward(inputs=[x])",
    "one pass has several roots": "y = w.exp(); t.autograd.backward([y, y.sum()], [w.detach(), None])",
    "a frozen layer's tensor gets a history": "m = seeded(1, nn.Linear(4, 4)).requires_grad_(False)\n"
    "m.bias.add_(w); m(randn(2, 4)).square().sum().backward()",
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_pytorch(name):
    outcome = judge(["w = randn(0, 4).requires_grad_()", PROGRAMS[name]], "float64")
    assert outcome.verdict is Verdict.AGREE, outcome


@pytest.mark.parametrize("change", ["y.add_(1)", "y[0] = 1", "y.detach().zero_()", "y[y > 1] = 0"])
def test_changing_what_a_gradient_reads_is_an_error(change):
    w = rg.ones(2, requires_grad=True)
    y = w.exp()
    exec(change)
    with pytest.raises(rg.AutogradError, match="changed in place"):
        y.sum().backward()


def test_a_gradient_changed_through_numpy_is_read_as_it_is():
    x = rg.randn(4, 16, 8, 8, requires_grad=True)
    y = rg.nn.BatchNorm2d(16)(x)
    (g,) = rg.autograd.grad(rg.nn.Conv2d(16, 16, 3, padding=1)(y).square().sum(), y, retain_graph=True)
    g.numpy()[::2] += 5
    changed, copied = (rg.autograd.grad(y, x, seed, retain_graph=True)[0] for seed in (g, g.clone()))
    assert rg.equal(changed, copied)


def test_an_in_place_op_that_fails_leaves_its_tensor_usable():
    x = rg.tensor([-1, float("nan")], requires_grad=True) * 1
    with pytest.raises(rg.AutogradError, match="NaN"), rg.autograd.detect_anomaly():
        F.relu(x, inplace=True)
    assert x[0].item() == -1 and x.requires_grad


def test_export_sees_masked_assignment_and_bool(tmp_path):
    def clipped(x):
        y = x * 2
        y[y < 0] = 0
        return y

    def run(model):
        rg.onnx.export(model, rg.tensor([[1.0, -2.0]]), tmp_path / "a.onnx")
        return onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": np.float32([[-3, 4]])})[
            0
        ]

    assert run(clipped).tolist() == [[0, 8]]
    mask = run(lambda x: ~(x < 0))
    assert mask.dtype == bool and mask.tolist() == [[False, True]]


class Watcher:
    def __init__(self, make):
        self.calls, self.tensor = 0, make(rg.ones(1000, requires_grad=True))
        self.tensor.register_hook(self.count)

    def count(self, gradient):
        self.calls += 1


@pytest.mark.parametrize("make", [lambda w: w, lambda w: w * 2, lambda w: (w * 2)[1:]])
@pytest.mark.parametrize("change", [lambda x: None, lambda x: x.is_leaf or x.tanh_()])
def test_a_hook_that_refers_to_its_tensor_is_collected(make, change):
    gc.collect()
    before, watcher = rg.memory_allocated(), Watcher(make)
    change(watcher.tensor)
    alive = weakref.ref(watcher)
    del watcher
    gc.collect()
    assert alive() is None and rg.memory_allocated() == before


def test_a_hook_that_a_graph_can_still_run_is_not_collected():
    watcher = Watcher(lambda w: w * 2)
    alive, loss = weakref.ref(watcher), watcher.tensor.sum()
    del watcher
    gc.collect()
    loss.backward()
    assert alive().calls == 1
    del loss
    gc.collect()
    assert alive() is None


def test_hooks_that_misbehave():
    for hook, error in (
        (lambda g: 1, TypeError),
        (lambda g: g[:1], rg.AutogradError),
        (lambda g: {}[0], KeyError),
    ):
        w = rg.ones(2, requires_grad=True)
        w.register_hook(hook)
        with pytest.raises(error):
            w.sum().backward()
    with pytest.raises(rg.AutogradError, match="requires no gradient"):
        rg.ones(2).register_hook(print)


def test_gradcheck_takes_a_module_with_several_inputs_and_outputs():
    class Pair(rg.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.slope = rg.nn.Linear(3, 2), 1

        def forward(self, a, rows, b):
            second = b.exp()
            return self.dense(a)[rows] * b, a.argmax(), second + (second - second.detach()) * (self.slope - 1)

    a, b = (rg.randn(2, size, dtype=rg.double, requires_grad=True) for size in (3, 2))
    module, inputs = Pair().double(), (a, rg.tensor([1, 1]), b)
    assert rg.autograd.gradcheck(module, inputs) and rg.autograd.gradgradcheck(module, inputs)
    module.slope = 2  # a wrong gradient of the last output for the last input
    assert not rg.autograd.gradcheck(module, inputs, raise_exception=False)
