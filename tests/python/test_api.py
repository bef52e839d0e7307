"""What is particular to the Python module: its modules, fusion, threads, errors and stubs."""

import ast
import copy
import gc
import itertools
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reelgrad as rg
import reelgrad.nn.functional as F
from nanobind.stubgen import StubGen
from reelgrad import nn
from sample_models import plain, residual


def bytes_kept_by(run):
    """What dropping the result frees."""
    gc.collect()
    rg.empty_cache()  # or a tensor may get a larger block than it asks for
    result = run()
    with_result = rg.memory_allocated()
    del result
    return with_result - rg.memory_allocated()


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def test_layers_fuse_however_they_are_put_together():
    class Renamed(nn.BatchNorm2d):
        pass

    layers, x = [nn.Conv2d(3, 16, 1), Renamed(16), nn.ReLU(), nn.MaxPool2d(2)], rg.randn(8, 3, 32, 32)
    apart = nn.Sequential(*map(Wrapper, layers))
    fused = bytes_kept_by(lambda: nn.Sequential(*layers)(x))
    assert fused < 2 * 8 * 16 * 32 * 32 * 4  # the normalised values are never stored
    for model in (
        apart,
        Wrapper(nn.Sequential(*layers)),
        nn.Sequential(Wrapper(nn.Identity()), *layers, nn.Identity()),
        copy.deepcopy(nn.Sequential(*layers)),
    ):
        assert bytes_kept_by(lambda model=model: model(x)) == fused
        assert rg.allclose(model(x), apart(x), atol=1e-5)


def test_overridden_and_hooked_layers_are_not_fused_away():
    class Shifted(nn.ReLU):
        def forward(self, x):
            return super().forward(x) + 1

    patched, hooked, x, dense = nn.ReLU(), nn.ReLU(), rg.randn(4, 3), nn.Linear(3, 3)
    patched.forward = lambda x: x.relu() + 1
    handle = hooked.register_forward_hook(lambda module, args, output: output + 1)
    for layer in Shifted(), patched, hooked:
        assert rg.equal(nn.Sequential(dense, layer)(x), dense(x).relu() + 1)
    handle.remove()
    assert rg.equal(hooked(x), x.relu())


def test_relu_overwrites_only_when_told_to():
    x = rg.tensor([-1.0, 2.0], requires_grad=True)
    named, listed, array = x + x, [x + x], np.array([-2.0, 4.0])
    results = [
        F.relu(named),
        F.relu(*listed),
        *map(F.relu, listed),
        F.relu(named[:]),
        F.relu(rg.from_numpy(array)),
    ]
    assert [result.tolist() for result in results] == [[0, 4]] * 5
    assert named.tolist() == listed[0].tolist() == array.tolist() == [-2, 4]
    assert nn.Sequential(nn.ReLU(inplace=True))(named) is named and named.tolist() == [0, 4]


def test_layers_follow_their_attributes():
    model, x = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1)), rg.ones(2, 1, 4, 4)
    conv, norm = model
    conv.weight, conv.bias, conv.stride, norm.momentum = nn.Parameter(rg.full((1, 1, 1, 1), 3.0)), None, 2, 1
    random_state = rg.get_rng_state()
    assert model(x).shape == (2, 1, 2, 2) and norm.running_mean.item() == 3
    assert rg.equal(rg.get_rng_state(), random_state)
    sgd, before = rg.optim.SGD(conv.parameters(), 1), conv.weight.data
    conv.weight.data = before * 2
    conv(x).mean().backward()
    sgd.step()
    assert (conv(x).mean().item(), before.item()) == (5, 3)
    norm.reset_parameters()
    assert norm.running_mean.item() == norm.num_batches_tracked.item() == 0


def test_replacing_sharing_and_copying_parts():
    model, x = residual(nn).eval(), rg.randn(2, 3, 12, 12)
    model.fc, count = nn.Linear(8, 2), len(list(model.parameters()))
    model.stem[1] = nn.Tanh()
    model.blocks[1].conv.weight = model.blocks[0].conv.weight
    assert model(x).shape == (2, 2) and len(list(model.parameters())) == count - 1
    assert "  (stem): Sequential(\n    (0): Conv2d(in_channels=3" in repr(model) and "(1): Tanh()" in repr(
        model
    )
    twin = copy.deepcopy(model)
    assert rg.equal(twin(x), model(x)) and twin.blocks[1].conv.weight is twin.blocks[0].conv.weight
    nn.init.ones_(twin.fc.bias)
    assert not rg.equal(twin(x), model(x))
    model = plain(nn)
    assert rg.equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_a_failed_load_changes_nothing():
    model = nn.Linear(2, 2)
    before = model.weight.tolist()
    with pytest.raises(RuntimeError, match=r'"bias" is \[3\] in the state'):
        model.load_state_dict({"weight": rg.zeros(2, 2), "bias": rg.zeros(3)})
    assert model.weight.tolist() == before
    assert model.load_state_dict({"extra": rg.ones(1), "bias": rg.zeros(2)}, strict=False) == (
        ["weight"],
        ["extra"],
    )


def test_extra_options_of_layers():
    x = rg.randn(4, 2, 5, 5)
    assert nn.Conv2d(2, 1, 1, padding=((1, 0), (0, 3)))(x).shape == (4, 1, 6, 8)
    assert nn.Sequential(nn.MaxPool2d(2, padding=((0, 1), (0, 0))))(x).shape == (4, 2, 3, 2)
    norm = nn.BatchNorm2d(2, weight=False, use_global_stats=True, relu=True)
    assert norm.weight is None and rg.allclose(norm(x), x.relu())


def test_grad_modes():
    x = rg.ones(1, requires_grad=True)
    for mode in lambda: rg.no_grad, rg.no_grad, rg.inference_mode, lambda: rg.set_grad_enabled(False):
        assert not mode()(lambda: x * 2)().requires_grad and rg.is_grad_enabled()
    with pytest.raises(KeyError), rg.set_grad_enabled(False):
        x -= 1
        with ThreadPoolExecutor() as pool:
            assert pool.submit(rg.is_grad_enabled).result()
        raise KeyError
    with pytest.raises(rg.AutogradError, match="log"), rg.autograd.detect_anomaly():
        x.log()
    assert rg.is_grad_enabled() and not rg.is_anomaly_enabled() and x.is_leaf


class Cube(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor, cube = factor, x**3
        ctx.save_for_backward(x, cube)
        return cube

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] ** 2 * ctx.factor, None


def test_gradcheck_and_custom_functions():
    x = rg.randn(5, dtype=rg.double, requires_grad=True)
    assert rg.autograd.gradcheck(Cube.apply, (x, 3)) and rg.autograd.gradgradcheck(Cube.apply, (x, 3))
    with pytest.raises(rg.AutogradError):
        rg.autograd.gradcheck(Cube.apply, (x, 2))
    with pytest.raises(TypeError, match="NoneType"):  # an exception from Python passes through C++
        Cube.apply(x, None).sum().backward()
    assert bytes_kept_by(lambda: Cube.apply(x, 3)) > 0  # so the graph does not hold itself


def trained(seed):
    rg.manual_seed(seed)
    model = plain(nn)
    sgd = rg.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        sgd.zero_grad()
        F.cross_entropy(model(rg.randn(32, 3, 12, 12)), rg.randint(5, (32,))).backward()
        sgd.step()
    return model[0].weight


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_children_get_the_same_bits():
    expected = [trained(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert all(map(rg.equal, threads.map(trained, range(4)), expected))
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert all(map(rg.equal, children.map_async(trained, range(4)).get(60), expected))


@pytest.mark.parametrize("work", [lambda x: x @ x, nn.Sequential(nn.Linear(300, 300), nn.ReLU())])
def test_other_threads_run_during_an_op(work):
    x, go, ran = rg.ones(300, 300), threading.Event(), threading.Event()
    other, interval = threading.Thread(target=lambda: go.wait() and ran.set()), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only an op can hand over the GIL
    try:
        other.start()
        go.set()
        deadline = time.monotonic() + 20
        while not ran.is_set() and time.monotonic() < deadline:
            work(x)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)


def test_pytorch_in_the_process_changes_no_bit():
    script = "import reelgrad as rg; rg.manual_seed(0); x = rg.randn(70, 900)\n"
    script += "print(hash(tuple((x @ x.T).view(-1).tolist())))"
    alone, beside = (
        subprocess.check_output([sys.executable, "-c", first + script]) for first in ("", "import torch; ")
    )
    assert alone == beside


def test_it_needs_only_numpy_and_exits_in_silence():
    script = """
import sys
before = set(sys.modules)
import numpy, reelgrad as rg
class Same(rg.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: x)
model = rg.nn.Linear(2, 2)
model.itself = [model, rg.optim.Adam(model.parameters())]
kept = Same.apply(model(rg.from_numpy(numpy.ones(2, "f")))), model.weight.detach().numpy()
packages = {name.split(".")[0] for name in set(sys.modules) - before if name[0] != "_"}
print(*sorted(packages - sys.stdlib_module_names))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "numpy reelgrad\n", "")


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("F.conv2d(x, rg.ones(1, 5, 1, 1))", RuntimeError, r"\[2, 3, 4, 4\] has 3 channels"),
        ("F.conv2d(x, x, padding=(1, 1, 1, 1))", ValueError, "4 entries for 2"),
        ("F.conv2d(x.numpy(), x)", TypeError, "ndarray"),
        ("F.mse_loss(x, x, reduction='all')", ValueError, "'none' 'mean' 'sum'"),
        ("F.interpolate(x, 8, mode='bilinear', antialias=True)", NotImplementedError, "antialias"),
        ("x.to('cuda')", NotImplementedError, "CPU only"),
        ("x[2]", IndexError, "index 2"),
        ("x[:, [0, 3]]", IndexError, "index 3"),
        ("x[::-1]", ValueError, "step -1"),
        ("x.transpose(0, 1).view(-1)", RuntimeError, "use reshape"),
        ("bool(x)", RuntimeError, "96 elements"),
        ("w.numpy()", RuntimeError, "detach"),
        ("w.add_(1)", RuntimeError, "no_grad"),
        ("w[:2].add_(1)", RuntimeError, "view of a leaf"),
        ("w.__setitem__([0], 2)", RuntimeError, "no_grad"),
        ("rg.empty(2**45)", MemoryError, "memory"),
        ("rg.optim.Adam([w], betas=(1, 0.9))", ValueError, "beta1"),
        ("rg.optim.SGD([])", ValueError, "empty"),
        ("setattr(nn.Linear(1, 1), 'weight', w)", TypeError, "Parameter"),
    ],
)
def test_errors(text, error, message, tmp_path):
    with pytest.raises(error, match=message):
        eval(
            text,
            globals(),
            {"x": rg.ones(2, 3, 4, 4), "w": rg.ones(4, requires_grad=True), "path": tmp_path / "a"},
        )


def odd_arguments():
    tensors = (
        rg.ones(()),
        rg.ones(0, 2),
        rg.ones(2, 2, 2, 2, requires_grad=True),
        rg.arange(2),
        rg.ones(1).expand(2, 2),
    )
    return [None, -1, 0, 2, 2**63 - 1, -(2**63), float("nan"), "x", (), [2, -1], *tensors]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
def test_no_argument_crashes_the_interpreter():
    functions = [getattr(module, name) for module in (rg, F, nn, nn.init) for name in module.__all__]
    functions += [getattr(rg.Tensor, name) for name in dir(rg.Tensor) if name[0] != "_" or "item" in name]
    has_effects = (
        rg.save,
        rg.load,
        rg.set_num_threads,
        rg.set_fusion_enabled,
        rg.set_winograd_enabled,
        rg.set_grad_enabled,
        rg.no_grad,
        rg.enable_grad,
        rg.inference_mode,
    )
    refused = 0
    for function in (f for f in functions if callable(f) and f not in has_effects):
        for arguments in itertools.product(odd_arguments(), repeat=2):
            try:
                function(*arguments)
            except Exception:
                refused += 1
    assert refused > 0 and trained(0).isfinite().all()


def test_the_stub_is_current():
    """To renew it: python -m nanobind.stubgen -P -m reelgrad._C -o bindings/python/reelgrad/_C.pyi; ruff."""

    def declarations(text):
        nodes = ast.parse(text).body
        return sorted(ast.dump(node) for node in nodes if not isinstance(node, ast.Import | ast.ImportFrom))

    generator, folder = StubGen(rg._C, include_private=True), Path(rg.__file__).parent
    generator.put(rg._C)
    assert declarations((folder / "_C.pyi").read_text()) == declarations(generator.get())
    assert (folder / "py.typed").exists()
