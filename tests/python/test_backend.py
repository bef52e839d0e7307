"""A compiled model means what it means in eager PyTorch."""

import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from comparing import assert_same
from reelgrad.pytorch import backend, report
from torch import nn


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def last_report():
    """The names of the ops that are ours, and of PyTorch's."""
    *_, ours, theirs = report().splitlines()
    return set(re.findall(r"\d+ (\w+)", ours.partition(":")[2])), set(re.findall(r"\d+ (\w+)", theirs))


class Net(nn.Module):
    def __init__(self, body=lambda net, y: net.second(y)):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.second, self.scale = nn.Conv2d(8, 8, 3, padding=1), nn.Parameter(torch.rand(8, 1, 1))
        self.body = body

    def forward(self, x):
        return self.body(self, self.norm(self.first(x)))


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def loss_of(result):
    return sum((y * y + y * torch.arange(y.numel()).cos().view(y.shape)).mean() for y in listed(result))


def observe(model, call, x):
    x = x.clone().requires_grad_()
    results = listed(call(x))
    loss_of(results).backward()
    return [*results, x.grad]


def compare(model, script=observe, batches=(4,), layout=torch.contiguous_format, **options):
    """Runs `script(model, call, x)` on both sides, and compares its results and the model's state."""
    models = [copy.deepcopy(model).to(memory_format=layout) for _ in range(2)]
    calls = torch.compile(models[0], backend=backend, **options), models[1]
    for batch in batches:
        x, seen = torch.randn(batch, 3, 6, 6).contiguous(memory_format=layout), []
        for twin, call in zip(models, calls, strict=True):
            torch.manual_seed(batch)
            seen.append([*script(twin, call, x), *twin.buffers(), *(p.grad for p in twin.parameters())])
        for ours, theirs in zip(*seen, strict=True):
            assert (ours is None) == (theirs is None)
            if theirs is not None:
                assert_same(ours, theirs)
                assert ours.requires_grad == theirs.requires_grad


OURS = {
    "activations": lambda n, y: [
        f(y * 3)
        for f in (
            F.relu,
            F.relu6,
            F.silu,
            F.hardswish,
            F.hardsigmoid,
            F.mish,
            F.leaky_relu,
            F.hardtanh,
            F.elu,
            F.gelu,
            torch.sigmoid,
            torch.tanh,
            torch.neg,
            torch.exp,
            torch.square,
            torch.abs,
        )
    ],
    "options": lambda n, y: [
        F.gelu(y, approximate="tanh"),
        F.leaky_relu(y, 0.3),
        y.clamp(min=0.1),
        y.softmax(1),
        F.prelu(y, n.scale.view(8)),
        (1 - y / 2).pow(2),
        (y * y + 1).rsqrt(),
        2 / (y * y + 1).sqrt(),
        torch.addcmul(y, y, n.scale),
    ],
    "reductions": lambda n, y: [
        y.sum(),
        y.mean((2, 3), keepdim=True),
        y.amax(dim=1),
        y.norm(p=2, dim=(2, 3)),
    ],
    "windows": lambda n, y: [
        F.max_pool2d(y, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(y, 3, 2, 1, True, False),
        F.avg_pool2d(y, 2),
        F.adaptive_avg_pool2d(y, (4, None)),
        F.interpolate(y, scale_factor=1.5),
        F.pad(y, (0, 1, 2, 0), value=2.0),
        F.interpolate(y, (9, 4), mode="bilinear", align_corners=True),
        F.pixel_shuffle(y, 2),
    ],
    "layers": lambda n, y: [
        F.conv_transpose2d(y, n.second.weight, n.second.bias, 2, 1, 1),
        F.conv2d(y, n.second.weight, padding="same"),
        F.conv1d(y.flatten(2), n.second.weight[..., 0], dilation=2),
        F.group_norm(y, 2, n.second.bias),
        F.linear(F.layer_norm(y.permute(0, 2, 3, 1), (8,), n.scale.flatten()), n.second.weight[:, :, 0, 0]),
    ],
    "views": lambda n, y: [
        torch.cat(y.chunk(2, dim=1)[::-1], 1),
        torch.stack(y.split([4, 4], 1), dim=2),
        y[:, None, ::2, -1] * 2,
        y.transpose(1, 2).contiguous().view(y.size(0), -1).clone(),
        y.mean(0).unsqueeze(0).expand_as(y) + y,
    ],
    "in place": lambda n, y: n.second(F.relu(y, inplace=True)).add_(y).sigmoid_(),
    "shared weights": lambda n, y: n.second(n.norm(n.second(y))) * n.scale + n.scale,
}


def change_through_a_view(net, y):
    left = y[:, :4]
    y.mul_(3)
    y[:, 2] = 1
    left += 2
    return net.second(y), left


def change_an_input_afterwards(net, y):
    z = torch.sin(y)
    result = net.second(y).relu() + z
    z.cos_()
    return result, z


def without_gradients(net, y):
    with torch.no_grad():
        z = net.second(y)
    return net.second(y) * z, z


def with_a_graph_break(net, y):
    return net.second(y.relu() if y.sum().item() > -1e9 else y)


def change_what_pytorch_does_not_save(net, y):
    z = y.cumsum(1)
    z += F.linear(z, torch.ones(6, 6)) * net.second(y)
    return z


MIXED = {
    "tuples": lambda n, y: n.second(y.cumsum(1).unbind(0)[1][None] - torch.var_mean(y)[1]),
    "a tuple that leaves": lambda n, y: ((parts := y.chunk(2))[0], n.second(parts[1])),
    "after a checkpoint": lambda n, y: n.second(
        torch.utils.checkpoint.checkpoint(n.second, y, use_reentrant=False)
    ),
    "negated views": lambda n, y: (
        (torch.complex(n.second(torch.fft.fft2(y).conj().imag), y).conj() * 2j).real
    ),
    "unsaved inputs": change_what_pytorch_does_not_save,
    "unknown ops": lambda n, y: n.second(torch.cumsum(y, 1).relu_()).sort().values,
    "unknown options": lambda n, y: (
        n.second(F.interpolate(torch.add(y, y, alpha=2), 4, mode="bicubic")).double().float()
    ),
    "random": lambda n, y: F.dropout(n.second(F.dropout2d(y)) * y.new_empty((len(y), 1, 1, 1)).bernoulli_()),
    "empty": lambda n, y: torch.cat([n.second(y), y[:, :0]], 1),
    "numbers": lambda n, y: n.second(y).roll(y.shape[0] // 2 + 1, 0),
    "shapes in place": lambda n, y: n.second(y).unsqueeze_(0),
    "checkpoint": lambda n, y: torch.utils.checkpoint.checkpoint(n.second, y, use_reentrant=False),
    **{
        f.__name__: f
        for f in (change_through_a_view, change_an_input_afterwards, without_gradients, with_a_graph_break)
    },
}


@pytest.mark.parametrize("name", OURS)
def test_ops_of_ours(name):
    compare(Net(OURS[name]))
    assert "conv2d" in last_report()[0] and last_report()[1] <= {"add_", "chunk", "split", "getitem"}


@pytest.mark.parametrize("name", MIXED)
def test_graphs_that_are_partly_pytorchs(name):
    compare(Net(MIXED[name]), batches=(4, 3))


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"layout": torch.channels_last}], ids=str)
def test_gradients_add_up_over_batches_of_other_sizes(options):
    compare(
        Net(lambda n, y: n.second(y).view(y.shape[0], 2, 4, *y.shape[2:]) + 1),
        batches=(4, 4, 3, 1),
        **options,
    )


def test_graphs_that_we_cannot_speed_up_are_pytorchs_whole():
    compare(nn.Sequential(nn.Linear(6, 2), nn.ReLU()))
    assert last_report() == (set(), {"linear", "relu"})
    compare(Net().double(), lambda model, call, x: observe(model, call, x.double()))
    assert not last_report()[0]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_results_have_pytorchs_strides_and_share_memory_as_there(layout):
    def script(model, call, x):
        whole, part, same = call(x)
        assert whole.is_contiguous(memory_format=layout) and same is whole
        part.mul_(2)
        loss_of(whole).backward()
        return [whole, part]

    compare(Net(lambda n, y: (z := n.second(y), z[:, 1:3], z)), script, layout=layout)


def test_frozen_layers_and_evaluation():
    model = Net()
    model.first.requires_grad_(False)
    model.norm.eval()
    compare(model, lambda model, call, x: [loss_of(call(x)).backward()], batches=(4, 4))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_sees_every_kind_of_change_to_a_weight(mode):
    def script(model, call, x):
        weight = model.second.weight
        for change in (
            lambda: None,
            lambda: weight.detach().mul_(2),
            lambda: weight.data[1, 2, 0].add_(1),
            lambda: weight.data.copy_(weight.data.flip(0)),
            lambda: weight.detach().numpy().__imul__(-1),
            lambda: setattr(weight, "data", weight.data + 1),
            lambda: model.norm.running_mean.add_(1),
        ):
            change()
            with mode():
                result = call(x)
            yield result

    compare(Net().eval(), script)


def test_hooks_see_and_change_whole_gradients():
    def script(model, call, x):
        seen = []
        model.first.weight.register_hook(lambda gradient: gradient * 2)
        model.norm.register_forward_hook(lambda module, inputs, output: seen.append(output))
        result = call(x)
        seen[0].register_hook(lambda gradient: gradient.clamp(min=0))
        seen[0].retain_grad()
        loss_of(result).backward()
        return [result, seen[0].grad]

    compare(Net(), script)
    compare(Net(lambda n, y: (y.register_hook(lambda gradient: gradient * 3), n.second(y))[1]))


def test_retain_graph_and_changed_weights():
    def script(model, call, x):
        loss = loss_of(call(x))
        loss.backward(retain_graph=True)
        loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        loss = call(x).sum()
        model.first.weight.detach().mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(loss, model.first.weight)
        return []

    compare(Net(), script)


def test_an_input_may_change_once_a_hook_has_saved_a_copy():
    def script(model, call, x):
        x = x.clone()
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            result = call(x)
        x.mul_(2)
        loss_of(result).backward()
        return [result]

    compare(Net(), script)


def test_autocast_is_right_and_second_derivatives_raise():
    def script(model, call, x):
        with torch.autocast("cpu", torch.bfloat16):
            return [call(x).float()]

    compare(Net(), script)
    x = torch.randn(2, 3, 6, 6, requires_grad=True)
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(torch.compile(Net(), backend=backend)(x).sum(), x, create_graph=True)


PROGRAM = """
import sys, torch
from torch import distributed, nn
torch.set_num_threads(2)
rank = int(sys.argv[1])
distributed.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
class Net(nn.Sequential):
    def forward(self, x):  # PyTorch compiles no code of its own under DistributedDataParallel
        return super().forward(x)
def gradients(wrap):
    torch.manual_seed(0)
    model = Net(*(m for _ in range(3) for m in (nn.Conv2d(192, 192, 3), nn.BatchNorm2d(192), nn.SiLU())))
    call = wrap(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))
    torch.manual_seed(rank)
    for _ in range(2):
        call(torch.randn(4, 192, 9, 9)).square().mean().backward()
    return torch.cat([p.grad.flatten() for p in model.parameters()])
theirs = gradients(lambda model: model)
assert "reelgrad" not in sys.modules
ours = gradients(lambda model: torch.compile(model, backend="reelgrad"))
assert (ours - theirs).norm() < 1e-4 * theirs.norm()
print(sys.modules["reelgrad.pytorch"].report())
distributed.destroy_process_group()
"""


def test_the_entry_point_under_distributed_data_parallel(tmp_path):
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    group, entry = re.search(r"^\[project\.entry-points\.(.*)\]\n(.*)", project, re.M).groups()
    (installed := tmp_path / "reelgrad-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: reelgrad\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\n" + entry.replace('"', ""))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", PROGRAM, rank, tmp_path / "store"] for rank in "01"]
    for rank in [subprocess.Popen(c, env=environment, stdout=subprocess.PIPE, text=True) for c in commands]:
        assert re.search(r"reelgrad, in .* conv2d", rank.communicate(timeout=300)[0]) and rank.returncode == 0
