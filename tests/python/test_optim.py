"""Optimisers and schedules against PyTorch's."""

import collections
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
    ("Adam", dict(lr=0.1, weight_decay=0.3, decoupled_weight_decay=True)),
    ("Adadelta", {}),
    ("Adadelta", dict(lr=0.5, rho=0.7, eps=1e-3, weight_decay=0.1, maximize=True)),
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
        "SequentialLR(o, [ConstantLR(o, 0.2, 2), CosineAnnealingWarmRestarts(o, 2, 2, 1e-4)], [3])",
        "CosineAnnealingWarmRestarts(o, 4)",
        "PolynomialLR(o, 9, 0.9)",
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


@pytest.mark.parametrize(
    ("saver", "loader", "dropped"),
    [
        ("AdamW", "Adam", ()),
        ("Adam", "AdamW", ()),
        ("Adam", "Adam", ("amsgrad", "maximize", "decoupled_weight_decay")),
        ("RMSprop", "RMSprop", ("momentum", "centered")),
    ],
)
def test_a_state_means_what_it_means_to_pytorch(saver, loader, dropped, rng):
    start, *gradients = rng.normal(size=(5, 4, 5))
    params, source = make(torch, saver, dict(lr=0.1, weight_decay=0.2), start)
    take_steps(torch, params, source, gradients[:2])
    results = []
    for t in reelgrad, torch:
        state = copy.deepcopy(source.state_dict())
        state["param_groups"] = [
            {k: v for k, v in g.items() if k not in dropped} for g in state["param_groups"]
        ]
        params, optimizer = make(t, loader, {}, start)
        optimizer.load_state_dict(state)
        take_steps(t, params, optimizer, gradients[2:])
        results.append(t.stack(params))
    assert_same(*results)


def test_what_an_optimiser_cannot_do_is_refused_by_name():
    _, adam = make(reelgrad, "Adam", {}, np.zeros((3, 1)))
    with pytest.raises(NotImplementedError, match="differentiable"):
        adam.load_state_dict(make(torch, "Adam", dict(differentiable=True), np.zeros((3, 1)))[1].state_dict())
    with pytest.raises(ValueError, match="nesterov"):
        make(reelgrad, "SGD", dict(nesterov=True), np.zeros((3, 1)))


def lion(t):
    class Lion(t.optim.Optimizer):
        def __init__(self, params, lr=0.1, weight_decay=0.0):
            super().__init__(params, dict(lr=lr, weight_decay=weight_decay))

        @t.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for p in (p for p in group["params"] if p.grad is not None):
                    state = self.state[p]
                    if not state:
                        state.update(count=0, mean=t.zeros_like(p))
                    state["count"] += 1
                    state["mean"].mul_(0.9).add_(p.grad, alpha=0.1)
                    p.mul_(1 - group["weight_decay"]).sub_(
                        group["lr"] / state["count"] * state["mean"].tanh()
                    )

    return Lion


def test_an_optimiser_of_ones_own_steps_saves_and_loads(rng, tmp_path, monkeypatch):
    start, *gradients = rng.normal(size=(7, 4, 5))
    for t in reelgrad, torch:
        monkeypatch.setattr(t.optim, "Lion", lion(t), raising=False)
    expected, theirs = make(torch, "Lion", {}, start)
    take_steps(torch, expected, theirs, gradients[:2])
    params, first = make(reelgrad, "Lion", {}, torch.stack(expected).detach().numpy())
    first.load_state_dict(theirs.state_dict())
    take_steps(reelgrad, params, first, gradients[2:4])
    reelgrad.save(first.state_dict(), tmp_path / "state")
    params, second = make(reelgrad, "Lion", dict(lr=5), reelgrad.stack(params).detach().numpy())
    second.load_state_dict(reelgrad.load(tmp_path / "state"))
    take_steps(reelgrad, *(copied := copy.deepcopy((params, second))), gradients[4:])
    take_steps(torch, expected, theirs, gradients[2:])
    assert_same(reelgrad.stack(copied[0]), torch.stack(expected))


def rates(optimizer, schedule, steps):
    history = []
    for _ in range(steps):
        history += [group["lr"] for group in optimizer.param_groups]
        optimizer.step()
        schedule.step()
    return history


def scheduled(t, text):
    _, optimizer = make(t, "SGD", dict(lr=0.1), np.zeros((3, 1)))
    return optimizer, eval(text, vars(t.optim.lr_scheduler) | {"o": optimizer})


@pytest.mark.parametrize(
    ("saved", "made"),
    [
        ("MultiStepLR(o, [4, 4, 7])", "MultiStepLR(o, [1])"),
        ("StepLR(o, 2, 0.5)", "StepLR(o, 9)"),
        ("LambdaLR(o, lambda n: 0.9**n)", "LambdaLR(o, lambda n: 0.9**n)"),
        (
            "OneCycleLR(o, 1, 12, None, None, 0.4, 'linear', False, div_factor=5, three_phase=True)",
            "OneCycleLR(o, 2, 9)",
        ),
        ("SequentialLR(o, [LinearLR(o), MultiStepLR(o, [2])], [4])",) * 2,
    ],
)
def test_a_schedule_resumes_from_pytorch_and_a_file(saved, made, tmp_path):
    theirs = scheduled(torch, saved)
    rates(*theirs, 3)
    first, second = scheduled(reelgrad, made), scheduled(reelgrad, made)
    for source, between, target in zip(theirs, first, second, strict=True):
        between.load_state_dict(source.state_dict())
        reelgrad.save(between.state_dict(), tmp_path / "state")
        target.load_state_dict(reelgrad.load(tmp_path / "state"))
    np.testing.assert_allclose(rates(*second, 8), rates(*theirs, 8), rtol=1e-9)


@pytest.mark.parametrize("last", [1, 2])
@pytest.mark.parametrize(
    "text",
    ["ExponentialLR(o, 0.1", "StepLR(o, 3", "MultiStepLR(o, [3, 5]", "LinearLR(o", "CosineAnnealingLR(o, 4"],
)
def test_last_epoch_keeps_a_rate_that_was_set_by_hand(text, last):
    histories = []
    for t in reelgrad, torch:
        optimizer, _ = scheduled(t, f"{text})")
        optimizer.param_groups[0]["lr"] = 0.001
        schedule = eval(f"{text}, last_epoch={last})", vars(t.optim.lr_scheduler) | {"o": optimizer})
        histories.append(rates(optimizer, schedule, 6))
    np.testing.assert_allclose(*histories, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    "options",
    [
        "patience=1",
        "'max', 0.5, 0, 0.1, cooldown=2",
        "patience=0, threshold=0.3, threshold_mode='abs', min_lr=[0, 1e-3, 1], eps=1e-5",
    ],
)
def test_plateau(options, rng, tmp_path):
    metrics, histories = [*rng.normal(size=20), np.nan, 0.0], []
    for t in reelgrad, torch:
        optimizer, schedule = scheduled(t, f"ReduceLROnPlateau(o, {options})")
        histories.append([])
        for metric in metrics:
            t.save(schedule.state_dict(), tmp_path / "state")
            schedule = t.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
            schedule.load_state_dict(t.load(tmp_path / "state"))
            schedule.step(t.tensor(metric))
            histories[-1] += schedule.get_last_lr()
    assert histories[0] == histories[1] != histories[1][:3] * len(metrics)


@pytest.mark.parametrize(
    "options", ["", "multi_avg_fn=get_ema_multi_avg_fn(0.8), use_buffers=True", "avg_fn=get_ema_avg_fn(0.5)"]
)
def test_averaged_weights(options, rng):
    weights, batches, states = rng.normal(size=(4, 3)), rng.normal(size=(4, 5, 3)), []
    for t in reelgrad, torch:
        model = t.nn.BatchNorm1d(3).double()
        averaged = eval(f"AveragedModel(model, {options})", vars(t.optim.swa_utils) | {"model": model})
        for weight, batch in zip(weights, batches, strict=True):
            model.weight.data.copy_(t.tensor(weight))
            model(t.tensor(batch))
            averaged.update_parameters(model)
        before = averaged.module.running_mean.clone()
        t.optim.swa_utils.update_bn([(t.tensor(batch), 0) for batch in batches], averaged)
        states.append(averaged.state_dict() | {"before": before})
    assert list(states[0]) == list(states[1])
    for key, expected in states[1].items():
        assert_same(states[0][key], expected, key)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("Adam", "o.state[p]['step'].zero_()"),
        ("Adam", "o.state[p]['step'] += 5"),
        ("Adam", "o.state_dict()['state'][0]['step'].fill_(9)"),
        ("Adam", "o.state[p]['exp_avg'] = t.ones(10).double()[::2]"),
        ("Adam", "o.state[p]['note'] = 1; o.step(); assert o.state[p]['note'] == 1"),
        ("AdamW", "o.state.clear()"),
        ("AdamW", "o.state = collections.defaultdict(dict)"),
        ("RMSprop", "del o.state[p]"),
        ("Adadelta", "o.state[p]['acc_delta'].mul_(3)"),
        ("SGD", "o.param_groups[0]['momentum'] = 0.9; o.state[p]['momentum_buffer'] = t.ones_like(p)"),
        ("SGD", "o.param_groups[1]['params'].append(o.param_groups[0]['params'].pop())"),
        ("Adam", "del o.param_groups[2]"),
    ],
)
def test_a_write_to_an_optimiser_has_pytorchs_effect(name, change, rng):
    start, *gradients = rng.normal(size=(7, 4, 5))
    results, keys = [], []
    for t in reelgrad, torch:
        params, optimizer = make(t, name, dict(lr=0.1), start)
        take_steps(t, params, optimizer, gradients[:3])
        exec(change, {"t": t, "o": optimizer, "p": params[0], "collections": collections})
        take_steps(t, params, optimizer, gradients[3:])
        results.append(t.stack(params))
        keys.append([sorted(optimizer.state.get(param, ())) for param in params])
    assert_same(*results)
    assert keys[0] == keys[1]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("step", 3, "must be a tensor"),
        ("step", reelgrad.tensor(-1.0), "count"),
        ("exp_avg", reelgrad.ones(2), r"\[2\]"),
    ],
)
def test_a_state_that_no_step_can_use_is_refused(name, value, message):
    params, adam = make(reelgrad, "Adam", {}, np.zeros((3, 1)))
    adam.state[params[0]][name] = value
    with pytest.raises(ValueError, match=message):
        take_steps(reelgrad, params, adam, np.ones((1, 3, 1)))
    assert not reelgrad.stack(params).any()


@pytest.mark.parametrize(
    "text",
    [
        "StepLR(o, 2, 0.5)",
        "MultiStepLR(o, [3])",
        "ExponentialLR(o, 0.9)",
        "LinearLR(o)",
        "PolynomialLR(o, 9)",
    ],
)
def test_a_schedule_takes_up_a_later_group(text):
    histories = []
    for t in reelgrad, torch:
        optimizer, schedule = scheduled(t, text)
        optimizer.add_param_group({"params": t.zeros(1), "lr": 1})
        histories.append(rates(optimizer, schedule, 7))
    np.testing.assert_allclose(*histories, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("MultiStepLR(o, [4, 4, 7], 0.5)", {"milestones": [4, 4, 7], "gamma": 0.5}),
        ("ExponentialLR(o, 0.5)", {"step_size": 1, "gamma": 0.5}),
        (
            "OneCycleLR(o, 1, 12, pct_start=0.5, anneal_strategy='linear', div_factor=5)",
            {"total_steps": 12, "cycle_momentum": True, "_rise": (0.5, "linear"), "_fall": (5, 1e4, False)},
        ),
    ],
)
def test_a_schedule_resumes_from_the_state_of_an_earlier_version(text, stored):
    optimizer, schedule = scheduled(reelgrad, text)
    rates(optimizer, schedule, 3)
    resumed = scheduled(reelgrad, text.replace("0.5", "0.25"))
    resumed[0].load_state_dict(optimizer.state_dict())
    shared = {"last_epoch": 3, "base_lrs": schedule.base_lrs, "_last_lr": schedule.get_last_lr()}
    resumed[1].load_state_dict(stored | shared | {"_resuming": False})
    assert rates(*resumed, 6) == rates(optimizer, schedule, 6)
