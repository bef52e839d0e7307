"""Feeds the samples that PyTorch tests its own ops with to each op that reelgrad has.

reelgrad may raise where it lacks something. What it returns must have PyTorch's values, shape and dtype.
"""

import copy
import functools
import operator
from collections import Counter

import numpy as np
import pytest
import reelgrad as rg
import torch
from comparing import assert_same

# This import forbids changes to PyTorch's backend flags, which other tests make.
with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore")

DTYPES = [torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool]

# Only the shapes and dtypes of these compare: their values are unset, or random.
UNSET = {"empty", "empty_like", "new_empty"}
RANDOM = {"bernoulli", "normal", "rand_like", "randint", "randint_like", "randn", "randn_like", "uniform"}
DROPOUTS = {f"nn.functional.dropout{rank}" for rank in ("", "2d", "3d")}


def stable_sort(t, x, dim=-1, descending=False, stable=False):
    return x.sort(stable=True, dim=dim, descending=descending)


def stable_topk(t, x, k, dim=-1, largest=True, sorted=True):
    return [part.narrow(dim, 0, k) if x.ndim else part for part in stable_sort(t, x, dim, largest)]


# "Differences from PyTorch" in docs/operators.md: equal values always keep their order, which PyTorch leaves
# open unless it is asked for a stable sort. So these are what it runs.
REFERENCES = {
    "sort": stable_sort,
    "argsort": lambda *args, **kwargs: stable_sort(*args, **kwargs).indices,
    "topk": stable_topk,
}


def has_random_values(name, sample):
    if name in DROPOUTS:
        return sample.kwargs.get("training", True) and 0 < sample.kwargs.get("p", 0.5) < 1
    return name in RANDOM


def found(root, path):
    try:
        return operator.attrgetter(path)(root)
    except AttributeError:
        return None


def function(name):
    if name == "where":  # its samples are in the method's order
        return lambda t, x, condition, other: t.where(condition, x, other)
    if name == "nn.functional.embedding":  # its samples have the weight first
        return lambda t, weight, indices, **kwargs: found(t, name)(indices, weight, **kwargs)
    return lambda t, *args, **kwargs: found(t, name)(*args, **kwargs)


def method(name):
    if isinstance(getattr(rg.Tensor, name), property):
        return lambda t, x: getattr(x, name)
    return lambda t, x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def in_place(call):
    def on_a_copy(t, x, *args, **kwargs):
        target = x.clone()
        result = call(t, target, *args, **kwargs)
        return result is target, target

    return on_a_copy


def forms_of(op):
    """Each way to call the op that reelgrad has, as a function of the framework and a sample's arguments."""
    forms = {}
    for name in op.name, *(alias.name for alias in op.aliases):
        if callable(found(rg, name)):
            forms[name] = function(name)
        if hasattr(rg.Tensor, name):
            forms[f"Tensor.{name}"] = method(name)
        if hasattr(rg.Tensor, f"{name}_"):
            forms[f"Tensor.{name}_"] = in_place(method(f"{name}_"))
        if "inplace" in getattr(found(rg, name), "__annotations__", ()):
            call = function(name)
            forms[f"{name}(inplace)"] = in_place(lambda *a, call=call, **k: call(*a, **k | {"inplace": True}))
    if forms and op.operator_variant:
        forms["operator"] = lambda t, *args, **kwargs: op.operator_variant(*args, **kwargs)
    if forms and op.inplace_operator_variant:
        forms["operator="] = in_place(lambda t, *args, **kwargs: op.inplace_operator_variant(*args, **kwargs))
    return forms


OPS = {op.full_name: op for op in op_db if forms_of(op) and op.supported_dtypes("cpu") & set(DTYPES)}
# reelgrad has these names, but raises for every sample.
LACKING = {"half", "norm.nuc"}


def translated(t, value, tensors):
    """A copy of an argument for the framework `t`. Its tensors are added to `tensors`."""
    if isinstance(value, torch.Tensor):
        if value.is_contiguous():
            result = t.tensor(value.detach().numpy())
        else:
            result = t.from_numpy(copy.deepcopy(value.detach()).numpy())
        tensors.append(result.requires_grad_(value.requires_grad))
        return result
    if isinstance(value, dict):
        return {key: translated(t, entry, tensors) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(translated(t, entry, tensors) for entry in value)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(t, str(value).removeprefix("torch."))
    return str(value) if isinstance(value, torch.device) else value


def flat(result):
    return [x for part in result for x in flat(part)] if isinstance(result, list | tuple) else [result]


def outcome(t, call, sample):
    """The outputs, the arguments afterwards, and the gradients, as far as they come without an error."""
    results, tensors = {}, []
    try:
        args, kwargs = translated(t, ((sample.input, *sample.args), sample.kwargs), tensors)
        outputs = flat(call(t, *args, **kwargs))
        if outputs and outputs[0] is NotImplemented:
            return results
        results |= {"output": outputs, "argument": tensors}
        recorded = [y for y in outputs if t.is_tensor(y) and y.requires_grad]
        if inputs := [x for x in tensors if x.requires_grad]:
            seeds = [t.tensor(np.cos(np.arange(y.numel())), dtype=y.dtype).view(y.shape) for y in recorded]
            results["gradient"] = (
                t.autograd.grad(recorded, inputs, seeds, materialize_grads=True)
                if recorded
                else [t.zeros_like(x) for x in inputs]
            )
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError):
        pass
    return results


def assert_same_part(ours, theirs, values_count):
    if not torch.is_tensor(theirs):
        assert type(ours) is type(theirs) and (ours == theirs or (ours != ours and theirs != theirs))
        return
    actual, expected = ours.detach().numpy(), theirs.detach().numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if values_count and actual.tobytes() != expected.tobytes():
        assert_same(actual, expected)


@functools.cache
def compare(name):
    """How many calls gave outputs and gradients on both sides, and the differences."""
    op = OPS[name]
    counts, differences, forms = Counter(), [], forms_of(op)
    for dtype in filter(op.supported_dtypes("cpu").__contains__, DTYPES):
        requires_grad = dtype.is_floating_point and op.supports_autograd
        # The test has its seed. Another before each sample would take most of the time.
        for sample in op.sample_inputs("cpu", dtype, requires_grad=requires_grad, set_seed=False):
            values_count = op.name not in UNSET and not has_random_values(op.name, sample)
            for form, call in forms.items():
                theirs = outcome(torch, REFERENCES.get(op.name, call), sample)
                ours = outcome(rg, call, sample) if theirs else {}
                for kind in ours.keys() & theirs.keys():
                    counts[kind] += 1
                    try:
                        for pair in zip(ours[kind], theirs[kind], strict=True):
                            assert_same_part(*pair, values_count)
                    except (AssertionError, ValueError) as error:
                        differences.append(f"{form}, {dtype}, {kind} of {sample.summary()}: {error}")
    return counts, differences


@pytest.mark.parametrize("name", OPS)
def test_an_op_gives_pytorchs_results_or_raises(name):
    counts, differences = compare(name)
    assert not differences, f"{len(differences)} differences, such as\n" + "\n".join(differences[:3])
    assert (counts["output"] == 0) == (name in LACKING)


def test_enough_samples_are_compared():
    counts = sum((compare(name)[0] for name in OPS), Counter())
    assert len(OPS) >= 275 and counts["output"] >= 29_000 and counts["gradient"] >= 13_000, (len(OPS), counts)
