"""Layers, functions, hooks and ready-made models of `nn`, against PyTorch."""

import copy
import gc
import re

import numpy as np
import pytest
import reelgrad
import torch
import torchvision_source
from comparing import assert_same, compare


def cases(table):
    return [
        pytest.param(text, shape, id=text)
        for shape, texts in table.items()
        for text in re.split(r"; |\n", texts.strip())
    ]


LAYERS = {
    (3, 4, 9): """
Conv1d(4, 2, 4, padding="same", padding_mode="replicate"); ConvTranspose1d(4, 6, 3, 2, 1, 1, 2)
MaxPool1d(3, 2, 1, ceil_mode=True); AvgPool1d(3, 2, 1, True, False)
AdaptiveAvgPool1d(4); AdaptiveMaxPool1d(4)
InstanceNorm1d(4, affine=True); InstanceNorm2d(3); Upsample(13, mode="linear"); Unflatten(-1, (3, -1))
ReflectionPad1d(2); ConstantPad1d((1, 0), 3); CircularPad1d(1); GLU(1); Unfold(2); Fold((4, 4), 2)
""",
    (3, 4, 6, 4): """
GroupNorm(2, 4); GroupNorm(4, 4, 0.1, False); LayerNorm(4); LayerNorm((6, 4), bias=False)
InstanceNorm2d(4, 0.1, 0.3, True, True); LocalResponseNorm(3, 0.5)
Hardswish(); Hardsigmoid(); ELU(0.5); CELU(2)
SELU(); PReLU(4, 0.1); Mish(); Softplus(2, 1); LogSigmoid(); PixelShuffle(2); PixelUnshuffle(2)
Upsample(scale_factor=1.5, mode="bilinear"); UpsamplingBilinear2d((4, 7)); UpsamplingNearest2d(scale_factor=2)
Upsample(5, mode="bicubic"); Upsample(3, mode="area"); Upsample(None, 1.3, "nearest-exact", None, True)
AdaptiveMaxPool2d((4, None)); DataParallel(nn.Conv2d(4, 2, (2, 3), 1, (0, 1), padding_mode="reflect"))
ChannelShuffle(2); Softmax2d(); Unfold((2, 3), (2, 1), (0, 1), (1, 2))
utils.weight_norm(nn.Conv2d(4, 2, 3)); utils.weight_norm(nn.Linear(4, 2), dim=None)
utils.remove_weight_norm(nn.utils.weight_norm(nn.Conv2d(4, 2, 3), dim=1))
utils.spectral_norm(nn.Conv2d(4, 2, 3))
utils.spectral_norm(nn.ConvTranspose2d(4, 3, 2), n_power_iterations=2)
""",
    (2, 12, 8): "Fold((6, 4), (2, 3), (2, 1), (0, 1), (1, 2))",
    (2, 2, 4, 5, 6): """
Conv3d(2, 4, (2, 3, 1), (1, 2, 1), 1, groups=2); Conv3d(2, 1, 3, padding=(1, 0, 2), padding_mode="circular")
ConvTranspose3d(2, 3, 2, (2, 1, 2), 0, (1, 0, 0))
MaxPool3d((2, 3, 2), 2, 1); AvgPool3d(2, divisor_override=3)
AdaptiveAvgPool3d((None, 2, 4)); AdaptiveMaxPool3d(3); InstanceNorm3d(2); BatchNorm3d(2)
Upsample(scale_factor=2, mode="trilinear", align_corners=True); ZeroPad3d(1); ReplicationPad3d((1, 0) * 3)
""",
}


def twins(text):
    ours, theirs = (eval(f"nn.{text}", {"nn": t.nn}).double() for t in (reelgrad, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return {reelgrad: ours, torch: theirs}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("text", "shape"), cases(LAYERS))
def test_layers(text, shape, rng):
    values, results = rng.normal(0, 2, shape), []
    for t, layer in twins(text).items():
        x = t.tensor(values, requires_grad=True)
        y = layer(x)
        gradients = t.autograd.grad((y * y.detach().flip(-1) + y).sum(), [x, *layer.parameters()])
        results.append([y, *gradients, *layer.buffers(), layer.eval()(x)])
    for pair in zip(*results, strict=True):
        assert_same(*pair)


FUNCTIONS = {
    (3, 4, 5): """
F.normalize(x); F.normalize(x, 1, -1); F.cosine_similarity(x, y[:1], 2); F.pairwise_distance(x, y)
F.max_pool1d(x, 2, return_indices=True); F.adaptive_max_pool2d(x, 3, True)
F.max_pool3d(x[None], 2, 1, 1, 1, False, True)
t.nn.L1Loss()(x, y); t.nn.SmoothL1Loss(beta=0.5)(x, y); t.nn.HuberLoss("none", 0.7)(x, y)
t.nn.BCELoss(y[0].detach().abs(), reduction="sum")(0.2 + 0.6 * x.sigmoid(), y.detach().sigmoid())
t.nn.KLDivLoss(reduction="batchmean")(x.log_softmax(1), y.softmax(1))
F.kl_div(x, y, reduction="sum", log_target=True)
t.nn.MaxUnpool2d(2)(*F.max_pool2d(x[..., :4], 2, return_indices=True))
F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(4, 5))
t.nn.TripletMarginLoss(0.5, swap=True)(x[0], x[1], y[0])
t.nn.CosineSimilarity()(x, y); t.nn.PairwiseDistance(1)(x, y)
F.embedding(t.tensor([[1, 3], [1, 0]]), x[0], -1)
"""
}


@pytest.mark.parametrize(("text", "shape"), cases(FUNCTIONS))
def test_functions(text, shape, rng):
    compare(lambda t, F, x, y: eval(text), *rng.normal(size=(2, *shape)))


@pytest.mark.parametrize(
    "name",
    ["ReLU", "LeakyReLU", "ReLU6", "Hardtanh", "ELU", "SELU", "SiLU", "Hardswish", "Hardsigmoid", "Mish"],
)
@pytest.mark.parametrize("part", [..., np.s_[:, 1:3]], ids=["whole", "view"])
def test_an_in_place_activation_reaches_views_and_the_tape(name, part, rng):
    values, results = rng.normal(0, 4, (3, 4)), []
    for t in reelgrad, torch:
        x = t.tensor(values, requires_grad=True)
        y = x * 1
        row, target = y[1], y if part is ... else y[part]
        assert getattr(t.nn, name)(inplace=True)(target) is target
        (y.sum() + row.square().sum()).backward()
        results.append(t.stack([y, x.grad]))
    assert_same(*results)


def test_a_transposed_convolution_takes_an_output_size(rng):
    layers, x = twins("ConvTranspose2d(1, 1, 3, (2, 3), (1, 0))"), rng.normal(size=(1, 1, 4, 3))
    assert_same(*(layer(t.tensor(x), output_size=(1, 1, 8, 11)) for t, layer in layers.items()))
    with pytest.raises(ValueError, match="7 to 8"):
        layers[reelgrad](reelgrad.tensor(x), (9, 9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Conv2d(4, 3, 1, groups=2)", "multiples of groups=2"),
        ("Conv3d(1, 1, (3, 3))", "3 entries"),
        ("Conv1d(1, 1, 0)", "kernel size"),
        ("Conv2d(1, 1, 1, padding='full')", "'full'"),
        ("ConvTranspose2d(1, 1, 1, padding_mode='reflect')", "'reflect'"),
        ("GroupNorm(3, 4)", "3 groups"),
        ("BatchNorm2d(4)(x)", "3 dimensions, but must have 4"),
        ("BatchNorm1d(5, affine=False, track_running_stats=False)(x)", "4 channels, but the layer has 5"),
        ("InstanceNorm3d(4)(x)", "4 or 5"),
    ],
)
def test_wrong_layers_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        eval(f"nn.{text}", {"nn": reelgrad.nn, "x": reelgrad.ones(2, 4, 3)})


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_dropout_of_channels(dimensions):
    layer, x = getattr(reelgrad.nn, f"Dropout{dimensions}d")(0.75), reelgrad.ones(20, 20, *[2] * dimensions)
    channels = layer(x).flatten(2).numpy()
    assert set(channels.std(2).flat) == {0} and set(channels.flat) == {0, 4} and 0.7 < channels.mean() < 1.3
    assert reelgrad.equal(layer.eval()(x), x)


def test_a_subclass_has_its_say_in_saving_and_loading():
    results = []
    for t in reelgrad, torch:

        class Renamed(t.nn.Embedding):
            def _load_from_state_dict(self, state, prefix, *others):
                state[prefix + "weight"] = state.pop(prefix + "table")
                super()._load_from_state_dict(state, prefix, *others)
                self.total = self.weight.sum().item()

            def get_extra_state(self):
                return {"total": self.total}

            def set_extra_state(self, state):
                self.note = state

        frozen = torchvision_source.load(t, "ops.misc").FrozenBatchNorm2d(2)
        model = t.nn.Sequential(Renamed(2, 3), frozen, t.nn.ParameterList([t.ones(1), t.ones(2)]))
        state = {f"1.{key}": value for key, value in t.nn.BatchNorm2d(2).state_dict().items()}
        state |= {"0.table": t.ones(2, 3), "0._extra_state": "note", "2.1": t.zeros(2), "2.2": t.ones(1)}
        missing, unexpected = model.load_state_dict(state, strict=False)
        saved = model.state_dict()
        results.append([missing, unexpected, model[0].note, list(saved), saved["0._extra_state"]])
    assert results[0] == results[1]


def test_a_module_loads_its_own_tensors_under_other_keys():
    norm = reelgrad.nn.LayerNorm(2)
    norm.load_state_dict({"weight": norm.bias, "bias": norm.weight})
    assert (norm.weight.tolist(), norm.bias.tolist()) == ([0, 0], [1, 1])


def test_initialisers():
    init, weight = reelgrad.nn.init, reelgrad.nn.Parameter(reelgrad.empty(6, 5, 4))
    rows = init.orthogonal_(weight, 2).flatten(1)
    assert_same(rows @ rows.T, 4 * torch.eye(6))
    ours, theirs = (t.nn.init.trunc_normal_(t.empty(20000), 1, 2, 0, 5) for t in (reelgrad, torch))
    np.testing.assert_allclose(
        *(np.quantile(x.numpy(), [0, 0.2, 0.5, 0.8, 1]) for x in (ours, theirs)), atol=0.08
    )
    state = reelgrad.get_rng_state()
    for fill in init.trunc_normal_, init.orthogonal_, init.kaiming_uniform_, init.xavier_normal_:
        drawn = [fill(weight, generator=reelgrad.Generator().manual_seed(n)).tolist() for n in (1, 1, 2)]
        assert drawn[0] == drawn[1] != drawn[2]
    assert reelgrad.equal(reelgrad.get_rng_state(), state)


def hooked_run(t, register, needs_gradient):
    """All that the hooks saw, then the result and the gradients."""

    class Mixer(t.nn.Module):
        def forward(self, a, count, b, shift=0.0):
            return a * b * count + shift, "label", (a + w).tanh()

    def note(*values):
        for value in values:
            if isinstance(value, tuple):
                note(*value)
            else:
                seen.append(np.round(value.tolist(), 9).tolist() if isinstance(value, t.Tensor) else value)

    seen, mixer = [], Mixer()
    x, w = t.tensor([1.0, -2.0]).double().requires_grad_(needs_gradient), t.ones(2).double().requires_grad_()
    handle = eval(register, {"m": mixer, "note": note})
    for _ in range(2):
        first, _, second = mixer(x * 2, 3, x * 0.5, shift=w)
        (first * second).sum().backward()
        note(first, x.grad, w.grad)
        handle.remove()
    return seen


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("needs_gradient", [True, False])
@pytest.mark.parametrize(
    "register",
    [
        "m.register_forward_pre_hook(lambda m, args: note(args) or (args[2], 5, args[0] + 1))",
        "m.register_forward_pre_hook(lambda m, args, named: (args, {'shift': -named['shift']}), "
        "with_kwargs=True)",
        "m.register_forward_hook(lambda m, args, out: note(args, out) or (out[0] * 2, *out[1:]))",
        "m.register_forward_hook(lambda m, args, named, out: note(named['shift']), with_kwargs=True)",
        "[m.register_forward_hook(lambda *_, n=n: note(n), prepend=n == 2) for n in range(4)][1]",
        "m.register_full_backward_hook(lambda m, inputs, outputs: note(inputs, outputs))",
        "m.register_full_backward_hook(lambda m, g, _: tuple(x if x is None else x.clamp(min=0) for x in g))",
        "m.register_full_backward_pre_hook(lambda m, g: note(g) or (g[0] * 3, None, -g[2]))",
    ],
)
def test_hooks(register, needs_gradient):
    assert hooked_run(reelgrad, register, needs_gradient) == hooked_run(torch, register, needs_gradient)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    "script",
    [
        "m(x)[0].backward()",
        "t.autograd.grad(m(x)[0], x, create_graph=True)[0].backward(); seen.append(x.grad.item())",
        "m.register_full_backward_hook(lambda m, i, o: o[:1]); m(x.detach())[1].backward()",
        "m.register_forward_pre_hook(lambda *_: handle.remove()); m(x)[0].backward()",
        "m.register_forward_hook(lambda *_: 1 / 0)\n"
        "m.register_forward_hook(lambda m, i, o: seen.append(len(o)), always_call=True); m(x)",
    ],
)
def test_hooks_at_their_edges(script):
    def run(t):
        def note(module, *gradients):
            seen.append([[g if g is None else g.item() for g in side] for side in gradients])

        seen, module, w = [], t.nn.Identity(), t.ones(1, requires_grad=True)
        module.forward = lambda x: (x * x, x + w)
        handle, x = module.register_full_backward_hook(note), t.full((1,), 3.0, requires_grad=True)
        try:
            exec(script, {"t": t, "m": module, "x": x, "seen": seen, "handle": handle})
        except (RuntimeError, ZeroDivisionError):
            seen.append("raised")
        return seen

    assert run(reelgrad) == run(torch)


def test_hooks_beside_in_place_layers_errors_and_memory():
    nn, seen = reelgrad.nn, []
    model = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    x = reelgrad.tensor([-1.0, 2.0], requires_grad=True)
    for layer in model:
        layer.register_full_backward_hook(lambda _, inputs, outputs: seen.append(inputs[0].tolist()))
    gc.collect()
    before = reelgrad.memory_allocated()
    model(x * 1)
    assert reelgrad.memory_allocated() == before  # so the graph does not hold itself
    model(x * 1).sum().backward()
    assert seen == [[0, 1], [0, 1]]
    with (
        model.register_full_backward_hook(lambda *_: ()),
        pytest.raises(RuntimeError, match="where it got 1"),
    ):
        model(x * 1).sum().backward()
    model.register_forward_hook(lambda _, args, output: seen.append(output), always_call=True)
    with pytest.raises(TypeError):
        model(None)
    assert seen[-1] is None


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "mobilenet_v2", "mobilenet_v3_small"])
def test_ready_made_models_are_torchvisions(name, rng):
    ours, theirs = (
        getattr(reelgrad.models, name)(num_classes=7),
        torchvision_source.build(torch, name, num_classes=7),
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_modules())) == list(dict(theirs.named_modules()))
    ours.load_state_dict(theirs.state_dict())
    ours.probabilities = reelgrad.nn.Softmax(1)  # no part of the forward pass
    images = rng.normal(size=(2, 3, 40, 40))
    for t, model in (reelgrad, ours), (torch, theirs):
        model.double()(t.tensor(images))
    assert_same(ours.eval()(reelgrad.tensor(images)) * 1e3, theirs.eval()(torch.tensor(images)) * 1e3)
    for own, given in zip(ours.buffers(), theirs.buffers(), strict=True):
        assert_same(own, given)


@pytest.mark.parametrize("name", reelgrad.models.list_models())
def test_a_translated_model_computes_what_the_librarys_does(name):
    images = reelgrad.randn(2, 1, 13, 18)
    reelgrad.manual_seed(0)
    expected = reelgrad._C.make_model(name, images.shape[1:], 3).forward(images)
    reelgrad.manual_seed(0)
    assert_same(reelgrad.models.make_model(name, images.shape[1:], 3)(images), expected)


def test_a_resnet_without_its_last_two_children_gives_feature_maps():
    backbone = reelgrad.nn.Sequential(*list(reelgrad.models.resnet18().children())[:-2])
    assert backbone(reelgrad.randn(2, 3, 64, 64)).shape == (2, 512, 2, 2)


def test_the_parts_of_a_ready_made_model_can_be_replaced_and_hooked():
    model, shapes = reelgrad.models.make_model("resnet20", (1, 8, 8), 10), []
    model[-1] = reelgrad.nn.Linear(model[-1].in_features, 2)
    model[3].body[0].register_forward_hook(lambda _, args, output: shapes.append(output.shape))
    assert copy.deepcopy(model)(reelgrad.randn(4, 1, 8, 8)).shape == (4, 2) and shapes == [(4, 16, 8, 8)]
    with pytest.raises(NotImplementedError, match="weights"):
        reelgrad.models.resnet18(weights="DEFAULT")
