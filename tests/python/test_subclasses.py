"""A subclass of a layer, optimiser or schedule may use any name that PyTorch's class leaves free."""

import inspect

import pytest
import reelgrad
import torch
from comparing import assert_same

# A value for each argument that has no default, where 2 will not do.
ARGUMENTS = {
    "params": lambda t: [t.ones(1, requires_grad=True)],
    "defaults": lambda t: {},
    "optimizer": lambda t: t.optim.SGD([t.ones(1, requires_grad=True)]),
    "module": lambda t: t.nn.ReLU(),
    "model": lambda t: t.nn.ReLU(),
    "milestones": lambda t: [],
    "lr_lambda": lambda t: lambda step: 1,
    "unflattened_size": lambda t: (1, 2),
}
BASES = reelgrad.nn.Module, reelgrad.optim.Optimizer, reelgrad.optim.lr_scheduler.LRScheduler
CLASSES = [
    f"{package}.{name}"
    for package in ("nn", "optim", "optim.lr_scheduler", "optim.swa_utils")
    for name, kind in vars(eval(f"reelgrad.{package}")).items()
    if inspect.isclass(kind) and issubclass(kind, BASES) and kind.__module__.startswith(f"reelgrad.{package}")
    if not name.startswith("_") and name != "LRScheduler"
]


def names(t, path):
    parameters = inspect.signature(eval(f"reelgrad.{path}")).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    arguments = {name: ARGUMENTS.get(name, lambda t: 2)(t) for name in needed}
    if "schedulers" in arguments:
        arguments["schedulers"] = [t.optim.lr_scheduler.StepLR(arguments["optimizer"], 1)]
    options = {"total_steps": 9} if "OneCycle" in path else {}
    return set(dir(eval(f"t.{path}")(*arguments.values(), **options)))


@pytest.mark.parametrize("path", CLASSES)
def test_every_name_is_pytorchs_or_marked_as_ours(path):
    extra = names(reelgrad, path) - names(torch, path)
    assert not {name for name in extra if not name.startswith(("_rg_", "__"))}


def test_a_subclass_with_a_relu_and_a_load_of_its_own():
    results = []
    for t in reelgrad, torch:

        class Norm(t.nn.BatchNorm2d):
            def forward(self, x):
                return self.relu(super().forward(x))

            def _load(self, *_):
                pass

        norm = Norm(1)
        norm.relu = t.nn.LeakyReLU(0.1)
        norm.load_state_dict(norm.state_dict() | {"weight": t.tensor([3.0])})
        results.append(norm(t.arange(4.0).view(1, 1, 2, 2)))
    assert_same(*results)
