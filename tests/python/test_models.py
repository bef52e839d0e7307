"""Layers, whole models, weight files and ONNX export, against PyTorch and ONNX Runtime."""

import inspect

import numpy as np
import onnxruntime
import pytest
import reelgrad
import safetensors.torch
import torch
from comparing import assert_same
from sample_models import NETWORKS

import onnx

LAYERS = """
Linear(7, 3); Linear(7, 3, False); Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2)
Conv2d(4, 2, 3, padding="same", dilation=2); Conv2d(4, 2, 3, padding=1, padding_mode="reflect")
Conv2d(4, 2, 3, padding=2, padding_mode="circular", bias=False); ConvTranspose2d(4, 6, 3, 2, 1, 1, 2)
Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, 2, 1), nn.BatchNorm1d(3)); BatchNorm2d(4)
BatchNorm2d(4, 0.1, None); BatchNorm2d(4, affine=False); BatchNorm2d(4, track_running_stats=False); ReLU()
LeakyReLU(0.3); ReLU6(); Hardtanh(-0.5, 1); GELU(); GELU("tanh"); SiLU(); Sigmoid(); Tanh(); Softmax(1)
LogSoftmax(dim=-1); Identity(5); Flatten(); MaxPool2d(3, 2, 1, ceil_mode=True)
AvgPool2d(3, 2, 1, False, False); AdaptiveAvgPool2d(1); Upsample(scale_factor=2); ZeroPad2d((1, 2, 0, 1))
ConstantPad2d(1, 0.5); ReflectionPad2d(2); ReplicationPad2d(1); CircularPad2d(1); Dropout(0); Dropout2d(0)
"""
BUILDERS = {
    text: lambda nn, text=text: eval(f"nn.{text}") for text in LAYERS.strip().replace("\n", "; ").split("; ")
}
CASES = [pytest.param(build, (3, 4, 6, 7), id=text) for text, build in BUILDERS.items()]
CASES += [pytest.param(build, (6, 3, 12, 12), id=build.__name__) for build in NETWORKS]


def twins(build):
    ours, theirs = build(reelgrad.nn), build(torch.nn)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_same_state(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, expected in theirs.state_dict().items():
        assert_same(ours.state_dict()[key], expected, key)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("build", "shape"), CASES)
def test_training_and_evaluation(build, shape, dtype, rng):
    ours, theirs = twins(build)
    batches, outputs = rng.normal(size=(4, *shape)).astype(dtype), []
    for t, model in (reelgrad, ours), (torch, theirs):
        model.to(getattr(t, dtype))
        inputs = t.tensor(batches, requires_grad=True)
        sgd = t.optim.SGD([inputs, *model.parameters()], 0.05, 0.9)
        for step in range(3):
            sgd.zero_grad()
            (model(inputs[step]) - 0.5).square().mean().backward()
            sgd.step()
        outputs.append((model.eval()(inputs[3]), inputs.grad))
    for pair in zip(*outputs, strict=True):
        assert_same(*pair)
    assert_same_state(ours, theirs)


@pytest.mark.parametrize(("build", "shape"), CASES)
def test_onnx_runtime_agrees(build, shape, tmp_path):
    model, path = build(reelgrad.nn), tmp_path / "model.onnx"
    model(reelgrad.randn(shape))  # moves the running statistics
    reelgrad.onnx.export(
        model, (reelgrad.randn(shape),), path, input_names=["x"], dynamic_axes={"x": {0: "batch"}}
    )
    assert all(module.training for module in model.modules())
    onnx.checker.check_model(path, full_check=True)
    assert onnx.load(path).opset_import[0].version == reelgrad.onnx._OPSET
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    x = reelgrad.randn(7, *shape[1:])
    assert_same(
        model.eval()(x),
        onnxruntime.InferenceSession(path, options).run(None, {"x": x.numpy()})[0],
        tolerance=1e-4,
    )


@pytest.mark.parametrize("build", NETWORKS)
def test_weight_files_go_both_ways(build, tmp_path):
    path, x = tmp_path / "weights.safetensors", reelgrad.randn(4, 3, 12, 12)
    ours, theirs = build(reelgrad.nn), build(torch.nn)
    ours(x)
    reelgrad.save(ours.state_dict(), path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_same(ours(x * 2), theirs(torch.from_dlpack(x * 2)))
    safetensors.torch.save_file(theirs.state_dict(), path)
    ours = build(reelgrad.nn)
    ours.load_state_dict(reelgrad.load(path))
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("build", NETWORKS)
def test_a_script_runs_on_both(build, rng):
    images, labels = rng.normal(size=(40, 3, 12, 12)), rng.integers(5, size=40)
    order, logs = rng.permutation(40), []
    for t, model in zip((reelgrad, torch), twins(build), strict=True):
        device = t.device("cuda" if t.cuda.is_available() else "cpu")
        model, x, y, log = model.to(device).double(), t.from_numpy(images), t.tensor(labels), []
        optimizer, criterion = (
            t.optim.AdamW(model.parameters(), 0.01),
            t.nn.CrossEntropyLoss(label_smoothing=0.1),
        )
        schedule = t.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs=2, steps_per_epoch=4)
        for _ in range(2):
            model.train()
            for rows in t.tensor(order).split(10):
                optimizer.zero_grad()
                loss = criterion(model(x[rows].to(device)), y[rows])
                loss.backward()
                log += [loss.item(), float(t.nn.utils.clip_grad_norm_(model.parameters(), 0.5))]
                optimizer.step()
                schedule.step()
            model.eval()
            with t.no_grad():
                for batch, target in t.utils.data.DataLoader(t.utils.data.TensorDataset(x, y), 16):
                    log.append((model(batch).argmax(dim=1) == target).float().mean().item())
                    log.append(t.max(model(batch).data, 1)[1].eq(target).sum().item())
        logs.append(log)
    np.testing.assert_allclose(*logs, rtol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "MSELoss(reduction='sum')",
        "BCEWithLogitsLoss(pos_weight=w)",
        "CrossEntropyLoss(w)",
        "NLLLoss(w, ignore_index=1)",
    ],
)
def test_loss_modules(text, rng):
    x, weights = rng.random((4, 3)), rng.random(3)
    target = np.array([0, 1, 2, 0]) if text.startswith(("Cross", "NLL")) else rng.random((4, 3))
    assert_same(
        *(
            eval(f"t.nn.{text}", {"t": t, "w": t.tensor(weights)})(t.tensor(x), t.tensor(target))
            for t in (reelgrad, torch)
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        "t.nn.Conv2d(50, 40, 5).weight",
        "t.nn.ConvTranspose2d(50, 40, 5).weight",
        "t.nn.Linear(300, 200).weight",
        "init.kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
        "init.kaiming_uniform_(w, 5 ** 0.5)",
        "init.kaiming_normal_(w, nonlinearity='tanh')",
        "init.xavier_uniform_(w, 2)",
        "init.xavier_normal_(w)",
        "init.normal_(w, 1, 0.5)",
        "init.uniform_(w, -1, 3)",
        "w.normal_(0, 2)",
        "t.nn.Dropout(0.3)(w.fill_(1))",
        "t.nn.Dropout2d(0.3)(t.ones(300, 200, 1, 2))",
        "t.rand_like(w)",
        "t.randint(3, 9, w.shape).float()",
    ],
)
def test_random_values_are_spread_alike(text):
    ours, theirs = (
        eval(text, {"t": t, "init": t.nn.init, "w": t.empty(40, 60, 5, 5)}).detach().numpy()
        for t in (reelgrad, torch)
    )
    np.testing.assert_allclose(
        [ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.03 * theirs.std()
    )


def positional_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize(
    "path", ["nn", "nn.functional", "nn.init", "nn.utils", "optim", "optim.lr_scheduler"]
)
def test_signatures_start_as_pytorchs(path):
    ours, theirs = (eval(f"t.{path}", {"t": t}) for t in (reelgrad, torch))
    for name in ours.__all__:
        pair = getattr(ours, name), getattr(theirs, name)
        if all(inspect.isfunction(x) or inspect.isclass(x) for x in pair) and name != "Parameter":
            mine, expected = map(positional_parameters, pair)
            # PyTorch's max poolings show only (*args, **kwargs).
            assert mine == expected[: len(mine)] or ("max_pool" in name and not expected), name
