"""timm's convolutional families as ONNX files, from each of PyTorch's two exporters.

Exporting is slow, so the files are kept in the folder that REELGRAD_ONNX_CACHE names, if it is set.
"""

import os
import warnings
from pathlib import Path

import timm
import torch

# A small one of each.
FAMILIES = [
    "convnext_atto", "convnextv2_atto", "cs3darknet_s", "dla46_c", "dpn48b", "ecaresnet26t",
    "edgenext_xx_small", "ese_vovnet19b_slim", "fasternet_t0", "gernet_s", "ghostnet_050", "hgnetv2_b0",
    "inception_next_atto", "lcnet_035", "mixnet_s", "mnasnet_small", "mobilenetv3_small_050",
    "mobilenetv4_conv_small", "nf_regnet_b0", "poolformer_s12", "regnety_002", "repghostnet_050", "repvgg_a0",
    "resnest14d", "resnetblur18", "resnetv2_50x1_bit", "rexnet_100", "skresnet18", "starnet_s050",
    "tf_efficientnet_lite0",
]  # fmt: skip
SIDE = 64


def pictures(batch):
    """They differ in brightness and contrast."""
    noise = torch.randn(batch, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(batch))
    steps = torch.arange(batch).reshape(-1, 1, 1, 1)
    return noise * (0.5 + steps / 2) + steps - 1


def build(name, perturbed):
    """Without dropout. Unless perturbed, it has timm's first weights, many of which are equal."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=10, drop_rate=0)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    if perturbed:
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.squeeze().dim() <= 1:
                    parameter.add_(0.1 * torch.randn_like(parameter))
            momenta = [norm.momentum for norm in norms]
            for norm in norms:
                # With random weights and ReLUs that cut at the mean, each layer magnifies any rounding.
                norm.bias.add_(0.5)
                norm.momentum = 1
            model(pictures(8))
            for norm, momentum in zip(norms, momenta, strict=True):
                norm.momentum = momentum
    return model.eval()


def exported(name, exporter, perturbed, folder):
    """The exporter's default file, and one with nothing folded. Both are for a batch of 1."""
    folder = Path(os.environ.get("REELGRAD_ONNX_CACHE", folder))
    stem = f"timm-{name}-{exporter}-{'perturbed' if perturbed else 'first'}"
    usual, unfolded = folder / f"{stem}.onnx", folder / f"{stem}-unfolded.onnx"
    if not usual.exists():
        folder.mkdir(parents=True, exist_ok=True)
        model, example = build(name, perturbed), (pictures(1),)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if exporter == "dynamo":
                program = torch.onnx.export(model, example, optimize=False, verbose=False)
                program.save(unfolded)
                program.optimize()
                program.save(usual)
            else:
                torch.onnx.export(model, example, unfolded, dynamo=False, do_constant_folding=False)
                torch.onnx.export(model, example, usual, dynamo=False)
    return usual, unfolded
