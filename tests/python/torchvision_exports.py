"""torchvision's CNN families as ONNX files, from each of PyTorch's two exporters.

Exporting is slow, so the files are kept in the folder that REELGRAD_ONNX_CACHE names, if it is set.
"""

import os
import warnings
from pathlib import Path

import torch
import torchvision

# The smallest of each family, and the side of the pictures that it is exported for.
FAMILIES = {
    "alexnet": 224,
    "convnext_tiny": 64,
    "densenet121": 64,
    "efficientnet_b0": 64,
    "efficientnet_v2_s": 64,
    "googlenet": 64,
    "inception_v3": 96,
    "mnasnet0_5": 64,
    "mobilenet_v2": 64,
    "mobilenet_v3_small": 64,
    "regnet_y_400mf": 64,
    "resnet18": 64,
    "resnext50_32x4d": 64,
    "shufflenet_v2_x0_5": 64,
    "squeezenet1_1": 64,
    "vgg11": 224,
}


def pictures(name: str, batch: int) -> torch.Tensor:
    side = FAMILIES[name]
    return torch.randn(batch, 3, side, side, generator=torch.Generator().manual_seed(batch))


def build(name: str) -> torch.nn.Module:
    """With batch norms and biases that differ from each other, as after training."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    model: torch.nn.Module = torchvision.models.get_model(name, num_classes=10, **options)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.squeeze().dim() == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))
        if norms:
            momenta = [norm.momentum for norm in norms]
            for norm in norms:
                # With random weights and ReLUs that cut at the mean, each layer magnifies any rounding.
                norm.bias.add_(0.5)
                norm.momentum = 1  # or the first variance of 1 would swamp small ones
            model(pictures(name, 4))
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum
    return model.eval()


def exported(name: str, exporter: str, folder: Path, folded: bool = True) -> Path:
    """For a batch of 1. `exporter` is "dynamo" or "torchscript"."""
    folder = Path(os.environ.get("REELGRAD_ONNX_CACHE", folder))
    path = folder / f"{name}-{exporter}{'' if folded else '-unfolded'}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                build(name),
                (pictures(name, 1),),
                path,
                dynamo=exporter == "dynamo",
                do_constant_folding=folded,
                optimize=folded,
                verbose=False,
            )
    return path
