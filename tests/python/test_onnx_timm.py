"""timm's convolutional families through PyTorch's two exporters. `--all-exports` runs every case."""

import numpy as np
import pytest
import reelgrad
import timm
import timm_exports as exports
import torch
from test_onnx_torchvision import runtime_logits

# Weights that the graph standardises, fixed filters, single numbers that train, and merged tensors.
QUICK = {
    ("convnextv2_atto", "dynamo", False),
    ("edgenext_xx_small", "torchscript", True),
    ("hgnetv2_b0", "torchscript", True),
    ("nf_regnet_b0", "torchscript", True),
    ("resnetblur18", "dynamo", False),
}
LABELS = np.array([1, 5, 9, 0])


def gradients(path, dtype):
    model = reelgrad.onnx.load(path).to(dtype).train()
    logits = model(reelgrad.from_numpy(exports.pictures(4).numpy()).to(dtype))
    reelgrad.nn.functional.cross_entropy(logits, reelgrad.from_numpy(LABELS)).backward()
    return {key: parameter.grad.numpy() for key, parameter in model.named_parameters()}


def folded_values(model):
    """What an exporter may leave no trace of.

    It merges a batch norm into the layer before it, and a gain into its weight. It computes ahead what
    reads no picture, and drops a bias of zeros beside a weight that it computes.
    """
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    scaled = [module for module in model.modules() if isinstance(module, timm.layers.ScaledStdConv2d)]
    ahead = [value for key, value in model.named_parameters() if key.endswith("token_projection.bias")]
    gone = [
        *ahead,
        *(layer.gain for layer in scaled),
        *(layer.bias for layer in scaled if not layer.bias.any()),
    ]
    return sum(2 * norm.num_features for norm in norms) + sum(value.numel() for value in gone)


@pytest.mark.parametrize("perturbed", [False, True], ids=["first", "perturbed"])
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
@pytest.mark.parametrize("name", exports.FAMILIES)
def test_family_predicts_and_trains_as_its_source(name, exporter, perturbed, tmp_path, request):
    if (name, exporter, perturbed) not in QUICK and not request.config.getoption("--all-exports"):
        pytest.skip("slow to export; --all-exports runs it")
    usual, unfolded = exports.exported(name, exporter, perturbed, tmp_path)
    images = exports.pictures(4).numpy()
    expected, model = runtime_logits(usual, images), reelgrad.onnx.load(usual)
    for batch in 1, 4:
        with reelgrad.no_grad():
            actual = model(reelgrad.from_numpy(images[:batch])).numpy()
        np.testing.assert_allclose(
            actual, expected[:batch], rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True
        )

    # In float64, where no ReLU is on the other side of 0 by rounding.
    source = exports.build(name, perturbed).double().train()
    logits = source(exports.pictures(4).double())
    torch.nn.functional.cross_entropy(logits, torch.from_numpy(LABELS)).backward()
    theirs = {key: value.grad.numpy() for key, value in source.named_parameters() if value.grad is not None}
    trained = sum(gradient.size for gradient in theirs.values())

    ours = gradients(usual, reelgrad.float32)
    assert all(np.isfinite(gradient).all() for gradient in ours.values())
    assert sum(gradient.size for gradient in ours.values()) >= trained - folded_values(source)

    ours = gradients(unfolded, reelgrad.float64)
    assert ours.keys() == theirs.keys()
    largest = max(np.abs(gradient).max() for gradient in theirs.values())
    for key, gradient in theirs.items():
        np.testing.assert_allclose(ours[key], gradient, rtol=0, atol=1e-5 * largest, err_msg=key)
