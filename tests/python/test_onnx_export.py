"""Exported files must pass the checker, give our results in ONNX Runtime, and import again."""

import numpy as np
import onnxruntime
import pytest
import reelgrad as rg

import onnx


def check_export(function, examples, others, path, **options):
    """`others` are further inputs for the file, with another batch size."""
    names = [f"x{i}" for i in range(len(examples))]
    rg.onnx.export(
        function,
        examples,
        path,
        input_names=names,
        **{"dynamic_axes": {name: [0] for name in names}, **options},
    )
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session, imported = onnxruntime.InferenceSession(path, settings), rg.onnx.load(path)
    expected = rg.onnx._tensors_in(function(*(x.clone() for x in others)))
    in_runtime = session.run(None, {name: x.numpy() for name, x in zip(names, others, strict=True)})
    for outputs in in_runtime, [y.detach().numpy() for y in imported.run(others)]:
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(actual, wanted.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


def weight(x, *shape):
    return (rg.arange(int(np.prod(shape))).reshape(shape).float() * 0.7).sin().to(x.dtype)


NAMES = {"rg": rg, "F": rg.nn.functional, "weight": weight}  # what the expressions may use


def check_expression(source, dtype, path):
    """Of x, which is [N, 4, 5, 6]."""
    function = eval(f"lambda x: {source}", NAMES)
    example, other = ((rg.randn(batch, 4, 5, 6) * 3) for batch in (1, 4))
    example, other = (
        (x > 0 if dtype == rg.bool else x.abs() if dtype == rg.uint8 else x).to(dtype)
        for x in (example, other)
    )
    check_export(function, [example], [other], path)


FLOAT_OPS = """
F.group_norm(x, 2, weight(x, 4), weight(x, 4)), F.group_norm(x, 4)
F.layer_norm(x, (5, 6), weight(x, 5, 6), weight(x, 5, 6)), F.layer_norm(x, (6,))
F.instance_norm(x), F.instance_norm(x, weight(x, 4), weight(x, 4) + 2, weight(x, 4), use_input_stats=False)
F.normalize(x), F.normalize(x, 1, 2), F.local_response_norm(x, 2), F.local_response_norm(x, 3)
F.hardswish(x), F.hardsigmoid(x), F.relu6(x), F.hardtanh(x), F.silu(x), F.leaky_relu(x)
F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0), F.prelu(x, weight(x, 4)), F.mish(x)
F.softplus(x), F.softplus(x, 2.0, 1.0), F.logsigmoid(x)
F.gelu(x), F.gelu(x, approximate="tanh"), x.erf()
x.sin(), x.cos(), x.abs().log1p(), x.expm1(), x.abs().rsqrt()
x.reciprocal(), x.trunc(), x.tanh(), x.sigmoid()
x // 0.75, x % -0.75, x.fmod(0.75)
x.var(1), x.std((2, 3)), x.logsumexp(1), x.norm(dim=1), x.mean((0, 2))
x.sum().softmax(0), x.sum().log_softmax(0), x.sum().argmax(), x.sum().cumsum(0), x.sum().sum()
F.interpolate(x, scale_factor=2, mode="bilinear")
F.interpolate(x, (7, 4), mode="bilinear", align_corners=True)
F.interpolate(x, (3, 11), mode="bilinear"), F.interpolate(x, scale_factor=1.7, mode="bilinear")
F.interpolate(x[:, 0], 9, mode="linear"), F.interpolate(x[:, None], (3, 7, 8), mode="trilinear")
F.interpolate(x, (8, 9), mode="bicubic"), F.interpolate(x, (8, 9)), F.interpolate(x, scale_factor=2)
F.pixel_shuffle(x, 2), F.pixel_shuffle(x[:, None], 2), F.pixel_unshuffle(x[:, :, 1:], 2)
F.max_pool1d(x[:, 0], 2), F.max_pool3d(x[:, None], 2, 1, 1), F.adaptive_max_pool2d(x, (2, 4))
F.avg_pool1d(x[:, 0], 3, 2, 1), F.avg_pool3d(x[:, None], 2)
F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, 4)
F.conv2d(x, weight(x, 2, 4, 3, 3))
F.conv3d(x[:, None], weight(x, 2, 1, 2, 3, 3), weight(x, 2), (2, 1, 1), (1, 0, 1))
F.conv_transpose1d(x[:, 0], weight(x, 5, 2, 3), stride=2, output_padding=1)
F.conv_transpose2d(x, weight(x, 4, 2, 3, 3), weight(x, 2), padding=(0, 2), output_padding=1, dilation=2)
F.conv_transpose3d(x[:, None], weight(x, 1, 2, 2, 2, 2), stride=2)
F.l1_loss(x, x.tanh()), F.smooth_l1_loss(x, x.tanh())
F.huber_loss(x, x * 0, delta=2.0), F.mse_loss(x, x.tanh())
F.binary_cross_entropy(x.sigmoid(), x.cos().abs()), F.kl_div(x, x.softmax(1), reduction="batchmean")
F.binary_cross_entropy_with_logits(x, x.cos().abs())
""".strip().splitlines()

ANY_DTYPE_OPS = """
x + x, x * x, rg.maximum(x, x.flip(1)), x.sum(1), x.amax(2), x.cumsum(1)
x == x.flip(1), x < 1, x != 0, (x > 0) & (x < 2), ~(x > 0), (x > 0) ^ (x > 1), x.any(1), x.all()
rg.where(x > 0, x, x.flip(2)), x.masked_fill(x > 1, 0), F.pad(x, (1, 2))
x.flip(1, 3), x.roll(2, 2), x.repeat(1, 2, 1, 1), x.chunk(2, 1)
x.transpose(1, 2).flatten(2), x.bool(), x.int()
x[:, [0, -1]], x[:, [[0], [1]], :, [2, 3]], x.index_select(2, rg.tensor([4, 0]))
x.gather(1, (x > 0).long()), x.scatter(1, (x[:, :1] > 0).long(), 1), F.one_hot((x > 0).long(), 3)
""".strip().splitlines()

NUMBER_OPS = """
x.relu(), x.abs(), -x, x.sign(), x.round(), x.floor(), x.ceil(), x.clamp(1, 2), x - 1
x // 2, x % 3, x.fmod(2), x.div(2, rounding_mode="trunc"), x**2, x / 2
x.argmax(1), x.min(2), x.sort(3), x.topk(2, 1), x.scatter_add(1, (x > 0).long(), x)
""".strip().splitlines()


@pytest.mark.parametrize("source", FLOAT_OPS + ANY_DTYPE_OPS + NUMBER_OPS)
def test_float32(source, tmp_path):
    check_expression(f"({source},)", rg.float32, tmp_path / "model.onnx")


@pytest.mark.parametrize("source", FLOAT_OPS + ANY_DTYPE_OPS + NUMBER_OPS)
def test_float64_runs_or_is_refused(source, tmp_path):
    for index in range(len(eval(source + ",", {**NAMES, "x": rg.randn(1, 4, 5, 6)}))):
        try:
            check_expression(f"({source},)[{index}]", rg.float64, tmp_path / "model.onnx")
        except RuntimeError as error:
            assert "convert the model to float32" in str(error)


@pytest.mark.parametrize("dtype", [rg.int64, rg.int32, rg.uint8, rg.bool], ids=str)
def test_integers_and_bool(dtype, tmp_path):
    for source in ANY_DTYPE_OPS + ([] if dtype == rg.bool else NUMBER_OPS):
        check_expression(f"({source},)", dtype, tmp_path / "model.onnx")
    if dtype == rg.uint8:
        check_expression("(x & 5, x | x.flip(1), x ^ 255, ~x)", dtype, tmp_path / "model.onnx")


WRITES = """
y = x * 2; y.relu_(); y += x; y.mul_(3)
y = x * 2; y[y < 0] = 0
y = x * 2; y[:, 1] = 0
y = x * 2; y[:, ::2, 1:] += x[:, 1::2, :-1]
y = x * 2; v = y.view(-1, 4); y.tanh_(); y = v + 1
y = x * 2; v = y.transpose(1, 2)[:, 0]; u = y[:, 1]; v.relu_(); y = y + u[:, None]
y = x * 2; before = y + 1; y.flatten(1).clamp_(0, 1); y = y * before
y = x * 2; y.detach().abs_(); y.data.add_(1)
y = x * 2; y[:, [0, 2]] = x[:, :2]
y = x * 2; y[-1] = x[0]
y = rg.zeros(x.size(0), 4, 3); y += x; y[:, 0] = 7
y = rg.ones(3); z = x * y; y[1] = 5; y = z + y
y = rg.empty_like(x); y.copy_(x[:, :1].long())
x.relu_(); y = x
""".strip().splitlines()


@pytest.mark.parametrize("source", WRITES)
def test_writes(source, tmp_path):
    def function(x):
        names = {"x": x, "rg": rg}
        exec(source, names)
        return names["y"]

    check_export(function, [rg.randn(1, 4, 3)], [rg.randn(4, 4, 3)], tmp_path / "model.onnx")


def test_only_whole_writes_are_free(tmp_path):
    rg.onnx.export(lambda x: (x * 2).relu_().add_(x), rg.randn(1, 3), tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == [
        "Mul",
        "Relu",
        "Add",
        "Identity",
    ]


def test_several_inputs_and_outputs(tmp_path):
    def function(images, scale, mask):
        return {"masked": images * scale * mask, "rest": [images.sum(1), images]}

    examples, others = ([rg.randn(n, 3), rg.randn(1, 3), rg.randn(n, 3) > 0] for n in (1, 4))
    path = tmp_path / "model.onnx"
    check_export(
        function, examples, others, path, dynamic_axes={"x0": [0], "x2": [0]}, output_names=["masked"]
    )
    assert rg.onnx.load(path).output_names == ["masked", "output_1", "output_2"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x[x > 0]", "depends on the values"),
        ("x.long() & 1", "only for bool and uint8"),
        ("x + rg.rand(3)", "no op computed it"),
        ("(shared[:2].add_(x[0, :2]), x + part)[1]", "changed in place through another tensor"),
    ],
)
def test_refusals(source, message, tmp_path):
    shared = rg.zeros(4)
    function = eval(f"lambda x: {source}", {"rg": rg, "shared": shared, "part": shared[1:]})
    with pytest.raises(RuntimeError, match=message):
        rg.onnx.export(function, rg.randn(1, 3), tmp_path / "model.onnx", dynamic_axes={"input": [0]})
