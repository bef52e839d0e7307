"""torchvision's CNN families through PyTorch's two exporters. `--all-exports` runs every pair."""

import numpy as np
import onnxruntime
import pytest
import reelgrad
import torch
import torchvision_exports as exports

# Between them, these have each kind of node that the others have.
QUICK = {
    "dynamo": {"shufflenet_v2_x0_5", "squeezenet1_1", "resnet18"},
    "torchscript": set(exports.FAMILIES) - {"alexnet", "efficientnet_v2_s", "resnext50_32x4d", "vgg11"},
}


def runtime_logits(path, images):
    """An image at a time, as the file is for a batch of 1."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in images])


@pytest.mark.parametrize("exporter", QUICK)
@pytest.mark.parametrize("name", exports.FAMILIES)
def test_logits_match_onnx_runtime(name, exporter, tmp_path, request):
    if name not in QUICK[exporter] and not request.config.getoption("--all-exports"):
        pytest.skip("slow to export; --all-exports runs it")
    path, images = exports.exported(name, exporter, tmp_path), exports.pictures(name, 3).numpy()
    expected, model = runtime_logits(path, images), reelgrad.onnx.load(path)
    tolerance = 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 5 * tolerance
    for batch in 1, 3:
        with reelgrad.no_grad():
            actual = model(reelgrad.from_numpy(images[:batch])).numpy()
        np.testing.assert_allclose(actual, expected[:batch], rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [("resnet18", "dynamo"), ("mobilenet_v3_small", "torchscript"), ("shufflenet_v2_x0_5", "torchscript")],
)
def test_training_step_matches_pytorch_with_batch_norm_unfolded(name, exporter, tmp_path):
    """In float64, where no ReLU is on the other side of 0 by rounding."""
    ours = reelgrad.onnx.load(exports.exported(name, exporter, tmp_path, folded=False)).double().train()
    theirs = exports.build(name).double().train()
    for module in theirs.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()  # the file has none
    images, labels = exports.pictures(name, 3).double(), torch.tensor([1, 5, 9])
    torch.nn.functional.cross_entropy(theirs(images), labels).backward()
    logits = ours(reelgrad.from_numpy(images.numpy()))
    reelgrad.nn.functional.cross_entropy(logits, reelgrad.from_numpy(labels.numpy())).backward()

    expected = {key: parameter.grad.numpy() for key, parameter in theirs.named_parameters()}
    actual = {key: parameter.grad.numpy() for key, parameter in ours.named_parameters()}
    assert actual.keys() == expected.keys()
    largest = max(np.abs(gradient).max() for gradient in expected.values())
    for key, gradient in expected.items():
        np.testing.assert_allclose(actual[key], gradient, rtol=0, atol=1e-6 * largest, err_msg=key)
    statistics = {key: buffer for key, buffer in theirs.named_buffers() if "running" in key}
    assert dict(ours.named_buffers()).keys() == statistics.keys()
    for key, buffer in ours.named_buffers():
        np.testing.assert_allclose(buffer.numpy(), statistics[key].numpy(), rtol=1e-5, atol=1e-6, err_msg=key)
