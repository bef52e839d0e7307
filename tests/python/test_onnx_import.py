"""Import of graphs as exporters write them, against ONNX Runtime, and of files that must be refused."""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
import reelgrad
import torch
from torch import nn

import onnx


def graph_file(folder, text, opset=17, **weights):
    """`text` is a graph in ONNX's own syntax. A shape among the weights stands for random values."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> graph {text}')
    for name, values in weights.items():
        array = np.random.randn(*values).astype(np.float32) if isinstance(values, tuple) else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def runtime(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)})


def check_close(actual, expected):
    tolerance = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=0, atol=tolerance, strict=True)


def check_batch_of_three(path, *shape):
    """The file is for a batch of 1. Returns its model."""
    x, model = np.random.randn(3, *shape).astype(np.float32), reelgrad.onnx.load(path)
    check_close(model(reelgrad.from_numpy(x)), np.concatenate([runtime(path, one[None])[0] for one in x]))
    return model


def torch_file(folder, model, *shape, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(), (torch.randn(1, *shape),), folder / "model.onnx", verbose=False, **options
        )
    return folder / "model.onnx"


def ops_run_by(model, x):
    with reelgrad.no_grad():
        return [row[0] for row in reelgrad._C.profile(lambda: model(x).numpy(), 0)]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.GELU()
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.InstanceNorm2d(8), nn.PReLU(8)
        )
        self.up, self.last = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(26, 3, 1)

    def forward(self, x):
        f = nn.functional
        skip = self.down(x)
        low = self.middle(skip)
        up, shuffled = self.up(low), f.pixel_shuffle(low, 2)
        margins = [0, skip.size(3) - up.size(3), 0, skip.size(2) - up.size(2)]
        resized = [
            f.interpolate(low, size=skip.shape[2:], mode="bilinear"),
            f.pad(f.interpolate(low, scale_factor=2), margins),
        ]
        return f.hardswish(
            self.last(torch.cat([skip, f.pad(up, margins), f.pad(shuffled, margins), *resized], 1))
        )


@pytest.mark.parametrize("options", [{"dynamo": True}, {"opset_version": 11}, {"opset_version": 17}], ids=str)
def test_unet(options, tmp_path):
    theirs = UNet()
    model = check_batch_of_three(
        torch_file(tmp_path, theirs, 2, 9, 11, **{"dynamo": False, **options}), 2, 9, 11
    )
    assert sum(p.numel() for p in model.parameters()) == sum(p.numel() for p in theirs.parameters())


def test_unet_of_any_size(tmp_path):
    axes = {"x": {0: "n", 2: "h", 3: "w"}}
    path = torch_file(tmp_path, UNet(), 2, 9, 11, dynamo=False, input_names=["x"], dynamic_axes=axes)
    check_batch_of_three(path, 2, 14, 7)


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", "inception_v2"])
def test_model_zoo_graphs_of_opset_9(name):
    path = Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx"
    x, model = np.random.rand(2, 3, 224, 224).astype(np.float32), reelgrad.onnx.load(path)
    with reelgrad.no_grad():
        check_close(model(reelgrad.from_numpy(x))[1:], runtime(path, x[1:])[0])
    assert len(model.layers) > 20


@pytest.mark.parametrize(
    ("layer", "opset", "op"),
    [
        (nn.SiLU(), 11, "silu"),
        (nn.Hardswish(), 11, "hardswish"),
        (nn.GELU(), 11, "gelu"),
        (nn.Mish(), 11, "mish"),
        (nn.ReLU6(), 9, "hardtanh"),
        (nn.ReLU6(), 13, "hardtanh"),
        (nn.LayerNorm(5), 11, "layer_norm"),
        (nn.Linear(5, 2), 11, "linear"),
    ],
    ids=str,
)
def test_decomposed_ops_run_as_one(layer, opset, op, tmp_path):
    path = torch_file(tmp_path, layer, 4, 5, dynamo=False, opset_version=opset)
    model = check_batch_of_three(path, 4, 5)
    assert ops_run_by(model, reelgrad.randn(1, 4, 5)) == [op]


CHANNELS_LAST = """(float[1, 8, 8, 3] x) => (float[1, 5] y) {
    planes = Transpose<perm = [0, 3, 1, 2]>(x)
    a = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(planes, w1)
    b = Transpose<perm = [0, 2, 3, 1]>(a)
    c = Add(b, shift)
    three = Constant<value = float {3}>()
    six = Constant<value = float {6}>()
    zero = Constant<value = float {0}>()
    sixth = Constant<value = float {0.16666667}>()
    d = Add(c, three)
    e = Clip(d, zero, six)
    f = Mul(e, sixth)
    g = Mul(c, f)
    summary = ReduceMean<axes = [1, 2]>(g)
    gate = Sigmoid(summary)
    h = Mul(g, gate)
    joined = Concat<axis = 3>(h, b)
    padded = Pad(joined, pads)
    i = Transpose<perm = [0, 3, 1, 2]>(padded)
    j = Conv(i, w2)
    k = Transpose<perm = [0, 2, 3, 1]>(j)
    pooled = ReduceMean<axes = [1, 2], keepdims = 0>(k)
    product = MatMul(pooled, dense)
    logits = Add(product, bias)
    y = Softmax(logits)
}"""


def test_channels_last_graph_copies_only_its_input(tmp_path):
    weights = {"w1": (4, 3, 3, 3), "shift": (4,), "w2": (6, 8, 1, 1), "dense": (6, 5), "bias": (5,)}
    path = graph_file(tmp_path, CHANNELS_LAST, 13, pads=np.array([0, 1, 0, 0, 0, 0, 2, 0]), **weights)
    model = check_batch_of_three(path, 8, 8, 3)
    assert model.layers == [["w1", "shift"], ["w2"], ["dense", "bias"]]
    for value in "c", "g", "joined", "padded":
        assert model.run([reelgrad.randn(1, 8, 8, 3)], [value])[0].permute(0, 3, 1, 2).is_contiguous()


def test_batch_that_the_nodes_would_mix_runs_in_parts(tmp_path):
    text = """(float[1, 4] x) => (float[1, 4] y) {
        column = Reshape(x, tall)
        shares = Softmax<axis = 0>(column)
        y = Reshape(shares, wide) }"""
    check_batch_of_three(graph_file(tmp_path, text, tall=np.array([4, 1]), wide=np.array([1, 4])), 4)


def test_batch_that_cannot_be_taken_says_why(tmp_path):
    path = graph_file(tmp_path, "(float[2, 4] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    assert reelgrad.onnx.load(path)(reelgrad.ones(4, 4)).tolist() == [8, 8]
    with pytest.raises(
        RuntimeError, match=r"written for batches of 2.*ReduceSum.*mix the samples.*dynamic batch"
    ):
        reelgrad.onnx.load(path)(reelgrad.ones(3, 4))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


# Each is right for one sample, and most would mix several.
STEPS = [
    lambda x: (x - x.min()) / (x.max() - x.min()),
    lambda x: x / x.sum((0, 2), keepdim=True).abs().add(1),
    lambda x: x.softmax(0) + x,
    lambda x: x.flatten().cumsum(0).reshape(x.shape),
    lambda x: x.transpose(0, 1).flip(0).transpose(0, 1),
    lambda x: x.transpose(0, 2).reshape(1, 4, 4, 4),
    lambda x: x.reshape(4, 16).softmax(0).reshape(1, 4, 4, 4),
    lambda x: x[0][None] * x.size(0),
    lambda x: torch.cat([x, 2 * x]).mean(0, keepdim=True),
    lambda x: torch.cat([x[:, 1:], torch.ones(1, 1, 4, 4)], 1),
    lambda x: x.squeeze().permute(1, 0, 2).unsqueeze(0),
    lambda x: x.permute(1, 0, 2, 3)[2:3].expand(4, 1, 4, 4).permute(1, 0, 2, 3) @ x,
    lambda x: x @ x.mean(1)[0],
    lambda x: x.repeat(2, 1, 1, 1)[1:],
    lambda x: nn.functional.pad(x, (1, -1, 0, 0, 0, 0, 1, 0)).amax(0, keepdim=True),
    lambda x: nn.functional.layer_norm(x, (1, 4, 4, 4)),
    lambda x: nn.functional.interpolate(x[..., :2, :2], size=(4, 4), mode="bilinear"),
    lambda x: x.reshape(1, 2, 2, 16).permute(1, 0, 2, 3).unbind()[1].repeat(1, 2, 1).reshape(1, 4, 4, 4),
    lambda x: x + x.topk(2, 3)[0].sum(3, keepdim=True),
    torch.tanh,
]


@pytest.mark.parametrize("seed", range(2 * len(STEPS)))
def test_batch_gives_what_its_samples_give_alone(seed, tmp_path, rng):
    steps = [seed % len(STEPS), *rng.integers(len(STEPS), size=seed // len(STEPS) * 3)]
    model = nn.Sequential(*(Apply(STEPS[i]) for i in steps))
    x = torch.randn(3, 4, 4, 4) * torch.tensor([1, 5, 0.2]).reshape(3, 1, 1, 1) + torch.randn(3, 1, 1, 1)
    ours = reelgrad.onnx.load(torch_file(tmp_path, model, 4, 4, 4, dynamo=False))
    check_close(ours(reelgrad.from_numpy(x.numpy())), torch.cat([model(one[None]) for one in x]).numpy())


def check_gradients(theirs, path, *shape):
    """In training mode, on a batch. Returns our model."""
    ours, x = reelgrad.onnx.load(path).train(), torch.randn(4, *shape)
    ours(reelgrad.from_numpy(x.numpy())).sin().sum().backward()
    theirs.train()(x).sin().sum().backward()
    assert len(list(ours.parameters())) == len(list(theirs.parameters()))
    largest = max(p.grad.abs().max().item() for p in theirs.parameters())
    for mine, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(mine.grad.numpy(), expected.grad.numpy(), rtol=0, atol=1e-4 * largest)
    return ours


@pytest.mark.parametrize("dynamo", [False, True])
def test_batch_norm_without_running_statistics_trains_behind_a_node_that_runs_in_parts(dynamo, tmp_path):
    theirs = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, track_running_stats=False), nn.Conv2d(4, 2, 1)
    )
    check_gradients(theirs, torch_file(tmp_path, theirs, 3, 6, 6, dynamo=dynamo), 3, 6, 6)
    check_batch_of_three(tmp_path / "model.onnx", 3, 6, 6)
    scaled = nn.Sequential(Apply(STEPS[0]), nn.BatchNorm2d(3))
    ours = reelgrad.onnx.load(torch_file(tmp_path, scaled, 3, 6, 6, dynamo=dynamo)).train()
    x = torch.randn(4, 3, 6, 6)
    expected = scaled[1].train()(torch.cat([STEPS[0](one[None]) for one in x]))
    check_close(ours(reelgrad.from_numpy(x.numpy())), expected.detach().numpy())


def test_merged_weights_part_and_fixed_ones_stay(tmp_path):
    class Mixed(nn.Sequential):
        def forward(self, x):
            return super().forward(nn.functional.conv2d(x, self.colours).tanh())

    theirs = Mixed(
        nn.BatchNorm2d(3), nn.Tanh(), nn.BatchNorm2d(3), nn.Tanh(), nn.GroupNorm(3, 3, affine=False)
    )
    theirs.register_buffer("colours", torch.rand(3, 3, 1, 1))
    ours = check_gradients(theirs, torch_file(tmp_path, theirs, 3, 5, 5, dynamo=True), 3, 5, 5)
    assert "colours" in dict(ours.named_buffers())
    twin, x = pickle.loads(pickle.dumps(ours.eval())), reelgrad.randn(2, 3, 5, 5)
    assert twin(x).equal(ours(x))
    assert twin.layers == ours.layers


def test_length_of_a_dead_channel_has_a_finite_gradient(tmp_path):
    model = reelgrad.onnx.load(
        graph_file(tmp_path, "(float[1, 4] x) => (float[1, 1] y) { y = ReduceL2<axes = [1]>(x) }")
    )
    x = reelgrad.zeros(2, 4, requires_grad=True)
    model(x).sum().backward()
    assert x.grad.tolist() == [[0] * 4] * 2


@pytest.mark.parametrize("opset", [7, 8])
def test_old_operator_sets(opset, tmp_path):
    text = """(float[1, 2, 4, 4] x) => (float[1, 2, 8, 8] y) {
        a = Conv<auto_pad = "SAME_UPPER">(x, w)
        b = BatchNormalization<spatial = 1>(a, scale, shift, centre, spread)
        y = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(b) }"""
    statistics = {"scale": (2,), "shift": (2,), "centre": (2,), "spread": np.float32([1, 2])}
    check_batch_of_three(graph_file(tmp_path, text, opset, w=(2, 2, 3, 3), **statistics), 2, 4, 4)


def test_file_that_onnx_runtime_has_optimised(tmp_path):
    layers = nn.Conv2d(3, 4, 3), nn.ReLU6(), nn.Conv2d(4, 4, 1), nn.LeakyReLU(0.3), nn.SiLU(), nn.Flatten()
    source = torch_file(
        tmp_path,
        nn.Sequential(*layers, nn.Linear(16, 5), nn.ReLU(), nn.GELU()),
        3,
        4,
        4,
        dynamo=False,
        opset_version=13,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(source, options)
    assert {"FusedConv", "FusedGemm"} <= {
        node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node
    }
    assert len(check_batch_of_three(tmp_path / "fused.onnx", 3, 4, 4).layers) == 3


def test_if_that_squeezes_and_unused_zip_map(tmp_path):
    axes = {"x": {0: "n", 2: "w"}}
    path = torch_file(
        tmp_path, Apply(lambda x: x.squeeze(2)), 3, 1, dynamo=False, input_names=["x"], dynamic_axes=axes
    )
    assert "If" in {node.op_type for node in onnx.load(path).graph.node}
    assert [reelgrad.onnx.load(path)(reelgrad.ones(2, 3, n)).shape for n in (1, 4)] == [(2, 3), (2, 3, 4)]

    text = """(float[1, 2] x) => (float[1, 2] y, seq(map(int64, float)) z) {
        y = Softmax(x)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(y) }"""
    assert reelgrad.onnx.load(graph_file(tmp_path, text))(reelgrad.ones(1, 2)).tolist() == [[0.5, 0.5]]


def test_export_checks_the_example_itself(tmp_path):
    def centred(x):
        return reelgrad.cat([part - part.mean(0) for part in x.split(8)])

    with pytest.raises(RuntimeError, match=r"example \[16, 3\].*other values"):
        reelgrad.onnx.export(
            centred, (reelgrad.randn(16, 3),), tmp_path / "a.onnx", dynamic_axes={"input": [0]}
        )
    assert not (tmp_path / "a.onnx").exists()


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3),
        nn.BatchNorm2d(4),
        nn.Flatten(),
        nn.Linear(16, 2),
    )


def test_modes_freezing_copies_and_state(tmp_path):
    theirs = small_network()  # new, so the exporter stores its equal tensors once
    model = reelgrad.onnx.load(torch_file(tmp_path, theirs, 3, 6, 6, dynamo=False, do_constant_folding=False))
    assert set(model.state_dict()) == {key for key in theirs.state_dict() if "tracked" not in key}
    assert not model.training
    twin, x = copy.deepcopy(model), reelgrad.randn(4, 3, 6, 6)
    before = model(x).detach()

    model.freeze("1.")
    model.train()(x).square().sum().backward()
    reelgrad.optim.SGD(model.parameters(), 0.1).step()
    changed = {key for key, value in model.state_dict().items() if not value.equal(twin.state_dict()[key])}
    assert {"0.weight", "4.weight", "4.running_mean", "4.running_var", "6.bias"} <= changed
    assert not any(key.startswith("1.") for key in changed)
    assert twin(x).equal(before)
    model.load_state_dict(twin.state_dict())
    assert model.eval()(x).equal(before)
    with pytest.raises(RuntimeError, match="starts with 'fc'"):
        model.freeze("fc")


def test_several_inputs_outputs_and_inner_values_export_again(tmp_path):
    text = """(float[N, 3] a, float[N, 3] b) => (float[N, 2] y, float[N, 3] total) {
        y = Gemm(gated, w)
        total = Add(a, b)
        gate = Sigmoid(total)
        gated = Mul(total, gate) }"""
    model = reelgrad.onnx.load(graph_file(tmp_path, text, w=(3, 2)))
    a, b = reelgrad.randn(4, 3), reelgrad.randn(4, 3)
    assert model.value_names == ["total", "gate", "gated", "y"]
    check_close(model.run([a, b], ["gate"])[0], (a + b).sigmoid().numpy())
    with pytest.raises(RuntimeError, match='no value named "z"'):
        model.run([a, b], ["z"])
    reelgrad.onnx.export(model, (a[:1], b[:1]), tmp_path / "again.onnx", dynamic_axes={"a": [0], "b": [0]})
    for actual, expected in zip(
        model(a, b=b), runtime(tmp_path / "again.onnx", a.numpy(), b.numpy()), strict=True
    ):
        check_close(actual, expected)
    again = reelgrad.onnx.load(tmp_path / "again.onnx")
    assert (again.output_names, list(again.state_dict())) == (["y", "total"], ["w"])


def test_names_that_modules_cannot_hold(tmp_path):
    text = '(float[1, 2] x) => (float[1, 2] y) { p = Gemm(x, "a", "a.b") y = Gemm(p, "train.x", ".c") }'
    path = graph_file(tmp_path, text, **{"a": (2, 2), "a.b": (2,), "train.x": (2, 2), ".c": (2,)})
    assert set(check_batch_of_three(path, 2).train().state_dict()) == {"a", "a_b", "train.x", "_c"}


def test_float16_file(tmp_path):
    weight = np.random.randn(4, 2).astype(np.float16)
    path = graph_file(tmp_path, "(float16[1, 4] x) => (float16[1, 2] y) { y = MatMul(x, w) }", w=weight)
    check_close(reelgrad.onnx.load(path)(reelgrad.eye(4)), weight.astype(np.float32))


def with_external_weight(folder, location, **keys):
    folder.mkdir(exist_ok=True)
    model = onnx.load(graph_file(folder, "(float[1, 4] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=(4, 2)))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        weight.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_weights_stay_within_the_folder(tmp_path):
    folder, values = tmp_path / "model", np.arange(10, dtype=np.float32)
    (folder / "data").mkdir(parents=True)
    for place in tmp_path / "outside.bin", folder / "data" / "w.bin":
        values.tofile(place)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    model = reelgrad.onnx.load(with_external_weight(folder, "data/w.bin", offset=8, length=32))
    assert model.w.flatten().tolist() == values[2:].tolist()
    for location, keys, message in [
        ("../outside.bin", {}, "outside the model's folder"),
        ("data/../../outside.bin", {}, "outside the model's folder"),
        (tmp_path / "outside.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "link to outside"),
        ("absent.bin", {}, "absent.bin, which should lie beside the model"),
        ("data/w.bin", {"offset": 12}, "cut short"),
        ("data/w.bin", {"offset": -4}, "not a number of bytes"),
        ("data/w.bin", {"length": 2**40}, "needs 32 bytes"),
    ]:
        with pytest.raises(OSError, match=message):
            reelgrad.onnx.load(with_external_weight(folder, location, **keys))


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("a = Det(x) b = my.Own(a) c = Det(b) y = Tan(c)", 17, "support: Det, Tan, my.Own$"),
        ("q = QuantizeLinear(x, x) y = DequantizeLinear(q, x)", 17, "quantised"),
        ("y = If<then_branch = g() => (float z) { z = Identity(x) }>(x)", 17, "control flow"),
        ("a = Add(x, y) y = Relu(a)", 17, "cycle"),
        ("y = Add(x, lost)", 17, '"lost", which nothing makes'),
        ("y = Relu(x) y = Abs(x)", 17, "defined twice"),
        ("y = Relu(x)", 6, "operator set 6"),
        ("y = Relu(x)", 99, "operator set 99"),
        ("s = Constant<value_ints = [1000000, 1000000]>() c = ConstantOfShape(s) y = Add(x, c)", 17, "limit"),
    ],
)
def test_refusals(nodes, opset, message, tmp_path):
    with pytest.raises(OSError, match=message):
        reelgrad.onnx.load(graph_file(tmp_path, f"(float[1] x) => (float[1] y) {{ {nodes} }}", opset))


def test_other_kinds_of_file_are_named(tmp_path):
    path = tmp_path / "model.onnx"
    for write, message in [
        (lambda: torch.save({}, path), "zip archive"),
        (lambda: reelgrad.save({"w": reelgrad.ones(1)}, path), "safetensors"),
        (lambda: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda: path.write_text("<!DOCTYPE html>"), "not an ONNX model"),
        (lambda: path.write_text(""), "empty"),
    ]:
        write()
        with pytest.raises(OSError, match=message):
            reelgrad.onnx.load(path)
