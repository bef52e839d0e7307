"""Runs a program, a list of Python statements, on PyTorch and on reelgrad, and judges the outcome."""

import contextlib
import enum
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import reelgrad
import torch
from comparing import assert_same


class Verdict(enum.Enum):
    AGREE = "agree"
    BOTH_REFUSE = "both refuse the same statement"
    ONLY_PYTORCH_REFUSES = "only PyTorch refuses, and agrees once it keeps copies of what it saves"
    REFUSED = "only reelgrad refuses"
    WRONG = "disagree"


def values_of(tensor):
    """A copy, which leaves the tensor's own memory unshared."""
    return None if tensor is None else tensor.detach().clone().numpy()


def refreshed(tensor):
    """Until asked for this, PyTorch takes a view for a leaf if its base has only since joined the graph."""
    getattr(tensor, "grad_fn", None)
    return tensor


class Run:
    """The variables of a program on one framework, and all that the program has observed."""

    def __init__(self, t, dtype):
        self.t, self.dtype, self.seen, self.error, self.length = t, dtype, {}, None, 0
        self.untold = set()
        helpers = self.randn, self.seeded, self.see, self.hook, self.together, refreshed
        self.names = {"t": t, "nn": t.nn, "F": t.nn.functional} | {f.__name__: f for f in helpers}

    def randn(self, seed, *shape):
        return self.t.tensor(np.random.default_rng(seed).standard_normal(shape).astype(self.dtype))

    def seeded(self, seed, layer):
        """The layer, with weights that are the same on both frameworks."""
        layer.to(getattr(self.t, self.dtype))
        with self.t.no_grad():
            for i, (name, tensor) in enumerate(sorted(layer.state_dict().items())):
                if tensor.is_floating_point():
                    noise = self.randn([seed, i], *tensor.shape) * tensor[0].numel() ** -0.5
                    tensor.copy_(noise.abs() + 0.5 if name == "running_var" else noise)
        return layer

    def see(self, label, *tensors):
        for i, tensor in enumerate(tensors):
            self.seen[f"{label}[{i}]"] = values_of(tensor)

    def hook(self, tensor, label, factor):
        """Adds up the tensor's gradients in each statement, and scales them by `factor`, if any."""

        def run(gradient):
            if gradient is None:
                return None
            key = f"{label} in statement {self.length}"
            self.seen[key] = self.seen.get(key, 0) + values_of(gradient)
            return gradient * factor if factor else None

        return refreshed(tensor).register_hook(run)

    def together(self, *readers):
        with ThreadPoolExecutor(len(readers)) as pool:
            return list(pool.map(lambda read: read(), readers))

    def step(self, statement):
        try:
            exec(statement, self.names)
            self.length += 1
        except RuntimeError as error:
            self.error = error

    def tensors(self):
        """By the expressions that name them."""
        found = {}
        for name, value in self.names.items():
            if isinstance(value, self.t.Tensor):
                found[name] = value
            elif isinstance(value, self.t.nn.Module):
                found |= {f"{name}.{key}": x for key, x in value.state_dict(keep_vars=True).items()}
        return found

    def finish(self, program):
        for statement in program:
            self.step(statement)
            if self.error:
                return self
        for name, tensor in self.tensors().items():
            self.seen[name] = values_of(tensor)
            try:
                self.seen[f"{name}.grad"] = values_of(tensor.grad)
                self.seen[f"{name} flags"] = np.array([tensor.requires_grad, tensor.is_leaf])
            except RuntimeError:  # PyTorch tells nothing of one of several views whose base has changed
                assert self.t is torch
                self.untold |= {f"{name}.grad", f"{name} flags"}
        return self


class Writer:
    """Writes a program while PyTorch runs it, so that each statement can fit the tensors so far."""

    dtype: str
    # The methods that write a statement, and how often each is drawn.
    weights: dict[str, float]

    def __init__(self, seed):
        self.random, self.program, self.run = random.Random(seed), [], Run(torch, self.dtype)
        self.choice = self.random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def seed(self):
        return self.random.randrange(10**6)

    def fresh(self, prefix):
        return f"{prefix}{len(self.program)}"

    def value(self, expression):
        return eval(expression, self.run.names)

    def emit(self, statement):
        """A program ends with the first statement that PyTorch refuses."""
        if not self.run.error:
            self.program.append(statement)
            self.run.step(statement)

    def define(self, prefix, expression):
        name = self.fresh(prefix)
        self.emit(f"{name} = {expression}")
        return name

    def pick(self, fits=lambda tensor: True):
        """The name of a tensor that fits, more likely a late one; or None."""
        names = [name for name, tensor in self.run.tensors().items() if fits(tensor)]
        return names[int(len(names) * self.random.random() ** 0.5)] if names else None

    def write(self, length):
        while len(self.program) < length and not self.run.error:
            getattr(self, self.random.choices(list(self.weights), self.weights.values())[0])()


@contextlib.contextmanager
def keeping_copies():
    """PyTorch then differentiates with the values that it saved, even after an in-place op on them."""

    def unpack(packed):
        tensor, version, copy = packed
        return tensor if tensor._version == version else copy

    with torch.autograd.graph.saved_tensors_hooks(lambda x: (x.detach(), x._version, x.clone()), unpack):
        yield


def without_needless_refusals(statement):
    """The same for a PyTorch that frees no graph, makes each view on its own, and keeps views up to date."""
    statement = re.sub(
        r"^(v\d+)(\[.*\]) ([+*]=) (.*)", r"_ = \1\2; _ \3 \4; refreshed(\1)\2 = _; del _", statement
    )
    if not statement.startswith("del") and not re.match(r"v\d+ = ", statement):
        statement = re.sub(r"\bv\d+\b", r"refreshed(\g<0>)", statement)
    statement = statement.replace("retain_graph=False", "retain_graph=True")
    return re.sub(r"\.unbind\((\d)\)\[(\d+)\]", r".select(\1, \2)", statement)


def first_difference(ours, theirs, program):
    # Which gradients depend on which tensors is a matter of formulas, where the dependence has slope 0.
    exact_graph = not any("create_graph=True" in statement for statement in program)
    for key in sorted((theirs.seen | ours.seen).keys() - theirs.untold):
        pair = ours.seen.get(key), theirs.seen.get(key)
        present = [values for values in pair if values is not None]
        if len(present) == 1 and (exact_graph or present[0].any()):
            return f"{key}: {pair[0]} here, {pair[1]} in PyTorch"
        if len(present) == 2 and (exact_graph or not key.endswith("flags")):
            try:
                assert_same(*pair, key)
            except AssertionError as error:
                return str(error)
    return None


@dataclass
class Outcome:
    verdict: Verdict
    reason: str = ""


def judge(program, dtype):
    ours, theirs = (Run(t, dtype).finish(program) for t in (reelgrad, torch))
    verdict = Verdict.AGREE
    if ours.length > theirs.length:
        verdict, refusal = Verdict.ONLY_PYTORCH_REFUSES, theirs.error
        with keeping_copies():
            theirs = Run(torch, dtype).finish(map(without_needless_refusals, program))
        if ours.length > theirs.length:
            return Outcome(Verdict.WRONG, f"PyTorch refuses {program[theirs.length]}: {refusal}")
    if ours.length < theirs.length:
        return Outcome(Verdict.REFUSED, f"{program[ours.length]}: {ours.error}")
    if ours.error:  # what came before it must agree all the same
        before = judge(program[: ours.length], dtype)
        return Outcome(Verdict.BOTH_REFUSE) if before.verdict is Verdict.AGREE else before
    difference = first_difference(ours, theirs, program)
    return Outcome(Verdict.WRONG, difference) if difference else Outcome(verdict)


def shrink(program, dtype):
    """Drops statements for as long as the verdict stays."""
    verdict = judge(program, dtype).verdict
    for i in reversed(range(len(program))):
        shorter = program[:i] + program[i + 1 :]
        with contextlib.suppress(NameError, AttributeError, TypeError):  # it needed that statement
            if judge(shorter, dtype).verdict is verdict:
                program = shorter
    return program
