"""What `copy` and `pickle` make of tensors, and what the garbage collector frees, against PyTorch."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import reelgrad as rg
import torch

COPIERS = {
    "copy": lambda tensors: [copy.copy(x) for x in tensors],
    "deepcopy": copy.deepcopy,
    "pickle": lambda tensors: pickle.loads(pickle.dumps(tensors)),
}


def described(x):
    notes = getattr(x, "notes", None)
    grad = None if not x.is_leaf or x.grad is None else x.grad.tolist()
    return type(x).__name__, x.tolist(), x.requires_grad, x.is_leaf, grad, notes


def with_extras(t, x):
    x.grad, x.notes = t.ones_like(x), ["first"]
    return x


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize(
    "make",
    [
        lambda t, x: [x],
        lambda t, x: [x[1], x, x.T[1:], x.detach()],
        lambda t, x: [x[:, 0], x[:, 1], x[:0]],
        lambda t, x: [(y := t.from_numpy(np.arange(12).reshape(3, 4)[:, ::2]))[2], y],
        lambda t, x: [t.nn.functional.conv2d(x[None, None], t.ones(2, 1, 1, 1))],
        lambda t, x: [with_extras(t, x.requires_grad_())],
        lambda t, x: [with_extras(t, x).grad, x],
        lambda t, x: [with_extras(t, t.nn.Parameter(x)), x],
    ],
)
def test_copies_have_and_share_what_pytorchs_do(make, copier):
    def effects(t):
        originals = make(t, t.arange(6.0).reshape(2, 3).clone())
        twins = COPIERS[copier](originals)
        with t.no_grad():
            twins[0].add_(1)
        getattr(twins[0], "notes", []).append("second")
        return [described(x) for x in originals + twins]

    assert effects(rg) == effects(torch)


@pytest.mark.parametrize("t", [rg, torch])
def test_deep_copies_keep_strides_and_cycles_and_refuse_a_history(t):
    x = t.ones(2, 3).T
    x.itself = x
    twin = copy.deepcopy(x if t is rg else x.detach())  # PyTorch recurses without end
    assert twin.stride() == (1, 3) and getattr(twin, "itself", twin) is twin
    with pytest.raises(RuntimeError, match="deepcopy"):
        copy.deepcopy(t.ones(2, requires_grad=True) * 2)


def test_a_copy_of_the_default_generator_is_a_generator_of_its_own():
    twin = copy.deepcopy(rg.default_generator)
    assert rg.equal(rg.rand(9, generator=twin), rg.rand(9))


class Owner:
    factor = 3


class Owned(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x, owner):
        ctx.owner = owner
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.owner.factor, None


@pytest.mark.parametrize(
    "make",
    [
        lambda owner, x: Owned.apply(x, owner),
        lambda owner, x: Owned.apply(Owned.apply(x, owner), owner).exp()[1:],
        lambda owner, x: Owned.apply(x, owner).tanh_(),
    ],
)
def test_a_context_that_refers_to_its_output_is_collected(make):
    gc.collect()
    before, owner = rg.memory_allocated(), Owner()
    owner.output = make(owner, rg.ones(1000, requires_grad=True))
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None and rg.memory_allocated() == before


def test_a_context_that_a_graph_can_still_use_is_not_collected():
    owner, x = Owner(), rg.ones(2, requires_grad=True)
    owner.output = Owned.apply(x, owner)
    alive, loss = weakref.ref(owner), owner.output.sum()
    del owner
    gc.collect()
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [3, 3]
    del loss
    gc.collect()
    assert alive() is None
