import random
import zlib

import numpy as np
import pytest
import reelgrad
import torch

# The tensors are tiny, and PyTorch's idle threads would spin.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=200, help="how many random programs of each family to run")
    parser.addoption("--all-exports", action="store_true", help="import every family of torchvision and timm")

    parser.addoption("--all-models", action="store_true", help="compile every model with the backend")


@pytest.fixture(autouse=True)
def rng(request):
    """Seeds everything from the name of the test."""
    seed = zlib.crc32(request.node.name.encode())
    for source in random, np.random:
        source.seed(seed)
    for framework in torch, reelgrad:
        framework.manual_seed(seed)
    return np.random.default_rng(seed)
