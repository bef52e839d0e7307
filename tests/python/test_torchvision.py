"""The smallest classifier of each convolutional family in torchvision, run from its installed source."""

import numpy as np
import pytest
import reelgrad
import torch
from torchvision_source import build

# The side of the pictures, which leaves each batch norm enough values, and the model's options.
MODELS = {
    "alexnet": (63, {}),
    "convnext_tiny": (32, {}),
    "densenet121": (61, {}),
    "efficientnet_b0": (40, {}),
    "efficientnet_v2_s": (40, {}),
    "googlenet": (48, {"init_weights": True}),
    "inception_v3": (107, {"init_weights": False, "aux_logits": False, "transform_input": True}),
    "mnasnet0_5": (40, {}),
    "mobilenet_v2": (40, {}),
    "mobilenet_v3_small": (40, {}),
    "regnet_x_400mf": (40, {}),
    "regnet_y_400mf": (40, {}),
    "resnet18": (40, {}),
    "resnext50_32x4d": (40, {}),
    "shufflenet_v2_x0_5": (40, {}),
    "squeezenet1_1": (40, {}),
    "vgg11_bn": (32, {"init_weights": False}),
    "wide_resnet50_2": (40, {}),
}
# VGG's first dense layer has 100 million weights, whose two gradients would take 1.6 GB.
MOST_WEIGHTS_WITH_GRADIENTS = 50_000_000


def loss_and_gradients(t, model, images, labels):
    for module in model.modules():
        if type(module).__name__ in ("Dropout", "StochasticDepth"):
            module.eval()  # the frameworks draw different numbers
    trained = {name: p for name, p in model.named_parameters() if p.numel() <= MOST_WEIGHTS_WITH_GRADIENTS}
    trained["images"] = t.tensor(images, requires_grad=True)
    outputs = model(trained["images"])
    heads = outputs if isinstance(outputs, tuple) else [outputs]
    loss = sum(t.nn.functional.cross_entropy(logits, t.tensor(labels)) for logits in heads)
    gradients = t.autograd.grad(loss, list(trained.values()))
    return loss.item(), {name: gradient.numpy() for name, gradient in zip(trained, gradients, strict=True)}


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_in_float64(name, rng):
    side, options = MODELS[name]
    ours, theirs = (build(t, name, num_classes=5, **options) for t in (reelgrad, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for own, given in zip(ours.parameters(), theirs.double().parameters(), strict=True):
        own.data = reelgrad.from_numpy(given.detach().numpy())
    batch = rng.normal(size=(2, 3, side, side)), [1, 4]
    loss, gradients = loss_and_gradients(reelgrad, ours.double(), *batch)
    expected_loss, expected = loss_and_gradients(torch, theirs, *batch)
    assert loss == pytest.approx(expected_loss, rel=1e-10)
    # Some gradients are only rounding, such as that of a bias before a batch norm.
    rounding = 1e-12 * max(np.abs(gradient).max() for gradient in expected.values())
    for key, gradient in expected.items():
        assert np.abs(gradients[key] - gradient).max() <= 1e-8 * np.abs(gradient).max() + rounding, key
    for own, given in zip(ours.buffers(), theirs.buffers(), strict=True):
        np.testing.assert_allclose(own.numpy(), given.numpy(), 1e-8, 1e-10)
    reelgrad.empty_cache()


def test_stochastic_depth_drops_whole_samples():
    layer = next(m for m in build(reelgrad, "efficientnet_b0").modules() if hasattr(m, "mode"))
    layer.p = 0.75
    rows = layer(reelgrad.ones(400, 2, 1, 2)).flatten(1).numpy()
    assert {tuple(row) for row in rows} == {(0,) * 4, (4,) * 4} and 0.7 < rows.mean() < 1.3


# Conversions between planes and lanes in a training step. Each model reads its pictures in both passes.
CONVERSIONS = {
    "alexnet": 4,  # flatten
    "convnext_tiny": 2,
    "densenet121": 2,
    "efficientnet_b0": 2,
    "googlenet": 8,  # flatten, in two side heads
    "mnasnet0_5": 2,
    "mobilenet_v2": 2,
    "mobilenet_v3_small": 2,
    "regnet_y_400mf": 2,
    "resnet18": 2,
    "resnext50_32x4d": 2,
    "shufflenet_v2_x0_5": 2,
    "squeezenet1_1": 8,  # dropout
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_values_stay_in_the_lanes(name):
    model, images = build(reelgrad, name, num_classes=5, **MODELS[name][1]), reelgrad.randn(2, 3, 96, 96)

    def step():
        outputs = model(images)
        sum(logits.sum() for logits in (outputs if isinstance(outputs, tuple) else [outputs])).backward()

    rows = [row[:3] for row in reelgrad._C.profile(step, 0) if row[0].startswith("conversion")]
    assert sum(calls for _, _, calls in rows) == CONVERSIONS[name], rows
