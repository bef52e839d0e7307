"""Optimisers and schedules against PyTorch's."""

import copy

import numpy as np
import pytest
import reelgrad
import torch
from comparing import assert_same

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", dict(lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.1)),
    ("SGD", dict(lr=0.1, momentum=0.9, nesterov=True, maximize=True)),
    ("Adam", {}),
    ("Adam", dict(lr=0.1, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1, amsgrad=True)),
    ("AdamW", {}),
    ("AdamW", dict(lr=0.1, weight_decay=0.3, maximize=True)),
    ("RMSprop", {}),
    ("RMSprop", dict(alpha=0.9, momentum=0.5, centered=True, weight_decay=0.1)),
]


def make(t, name, options, values):
    params = [t.nn.Parameter(t.tensor(row)) for row in values]
    optimizer = getattr(t.optim, name)(
        [{"params": params[0]}, {"params": params[1:2], "lr": 0.02}], **options
    )
    optimizer.add_param_group({"params": params[2:], "weight_decay": 0.5})
    return params, optimizer


def take_steps(t, params, optimizer, gradients):
    for step, rows in enumerate(gradients):
        optimizer.zero_grad()
        for param, row in list(zip(params, rows, strict=True))[
            step % 2 :
        ]:  # one has a gradient at times only
            param.grad = t.tensor(row)
        optimizer.step()
        optimizer.param_groups[1]["lr"] *= 0.9


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_steps(name, options, dtype, rng):
    start, *gradients = rng.normal(size=(9, 4, 37)).astype(dtype)
    results = []
    for t in reelgrad, torch:
        params, optimizer = make(t, name, options, start)
        take_steps(t, params, optimizer, gradients)
        results.append(t.stack(params))
    assert_same(*results)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_resuming_from_pytorch_a_file_and_a_copy(name, options, rng, tmp_path):
    start, *gradients = rng.normal(size=(10, 4, 5))
    expected, theirs = make(torch, name, options, start)
    take_steps(torch, expected, theirs, gradients[:3])
    values = torch.stack(expected).detach().numpy()
    _, first = make(reelgrad, name, options, values)
    first.load_state_dict(theirs.state_dict())
    reelgrad.save({"optimizer": first.state_dict()}, tmp_path / "state")
    params, second = make(reelgrad, name, options, values)
    second.load_state_dict(reelgrad.load(tmp_path / "state")["optimizer"])
    params, third = copy.deepcopy((params, second))
    take_steps(reelgrad, params, third, gradients[3:])
    take_steps(torch, expected, theirs, gradients[3:])
    assert_same(reelgrad.stack(params), torch.stack(expected))


@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize(
    "text",
    [
        "StepLR(o, 3, 0.5)",
        "MultiStepLR(o, [2, 7])",
        "ExponentialLR(o, 0.9)",
        "LinearLR(o)",
        "LinearLR(o, 1, 0, 8)",
        "CosineAnnealingLR(o, 10, 1e-4)",
        "LambdaLR(o, lambda step: 1 / (step + 1))",
        "OneCycleLR(o, 0.5, 15)",
        "OneCycleLR(o, [0.1, 0.2, 0.3], 15, anneal_strategy='linear', three_phase=True)",
        "SequentialLR(o, [LinearLR(o, 0.1, total_iters=4), CosineAnnealingLR(o, 10)], [4])",
        "ExponentialLR(o, 0.9), StepLR(o, 4)",
    ],
)
def test_schedules(text, name):
    histories = []
    for t in reelgrad, torch:

        def start(t=t):
            _, optimizer = make(t, name, {}, np.zeros((3, 1)))
            return optimizer, eval(f"[{text}]", vars(t.optim.lr_scheduler) | {"o": optimizer})

        (optimizer, schedules), history = start(), []
        for step in range(13):
            if step == 6:
                states = [part.state_dict() for part in (optimizer, *schedules)]
                optimizer, schedules = start()
                for part, state in zip((optimizer, *schedules), states, strict=True):
                    part.load_state_dict(state)
            history += [g["momentum"] if name == "SGD" else g["betas"][0] for g in optimizer.param_groups]
            history += [g["lr"] for g in optimizer.param_groups] + schedules[-1].get_last_lr()
            optimizer.step()
            for schedule in schedules:
                schedule.step()
        histories.append(history)
    np.testing.assert_allclose(*histories, rtol=1e-9, atol=1e-15)
