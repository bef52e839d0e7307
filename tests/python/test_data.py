"""Data sets, samplers, loaders and generators."""

import collections
import copy

import numpy as np
import pytest
import reelgrad as rg
import torch
from reelgrad.utils import data

Point = collections.namedtuple("Point", "x y")


def plain(value):
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value).__name__, [plain(entry) for entry in value]
    return (str(value.dtype).split(".")[1], value.tolist()) if hasattr(value, "dtype") else value


@pytest.mark.parametrize(
    "text",
    [
        "DataLoader(rows, 3, drop_last=True)",
        "DataLoader(Subset(Subset(rows, [6, 1, 4, 2]), range(1, 4)), 2)",
        "DataLoader(Subset(rows, t.tensor([6, 1, 4])), 2)",
        "DataLoader(Subset(rows, np.array([6, 1, 4])), 2)",
        "DataLoader(rows + Subset(rows, [0]) + rows, 4)",
        "DataLoader(rows, 2, sampler=[5, 5, 0])",
        "DataLoader(rows, batch_sampler=BatchSampler(SequentialSampler(rows), 4, False))",
        "DataLoader([np.ones(2, 'float32'), np.zeros(1)], None)",
        "DataLoader([{'a': Point(i, i / 2), 'b': 'text', 'c': np.int32(i), 'd': i > 0} "
        "for i in range(3)], 2)",
    ],
)
def test_batches_are_pytorchs(text):
    def batches(t):
        rows = t.utils.data.TensorDataset(t.arange(14.0).view(7, 2), t.arange(7))
        loader = eval(text, vars(t.utils.data) | {"t": t, "np": np, "rows": rows, "Point": Point})
        return len(loader), plain(list(loader))

    assert batches(rg) == batches(torch)


class Faulty:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        if index == 1:
            raise OSError("a damaged picture")
        return index


class InBatches(Faulty):
    def __getitems__(self, indices):
        return [10 * self[index] for index in indices]


@pytest.mark.parametrize(
    "text",
    [
        "DataLoader(Faulty())",
        "DataLoader(Faulty(), None)",
        "DataLoader(Faulty(), 2, drop_last=True)",
        "DataLoader(InBatches(), 2)",
        "DataLoader(InBatches(), None)",
        "DataLoader(Subset(Subset(InBatches(), [3, 1, 2]), [1, 0, 2]))",
        "DataLoader(range(4), None, collate_fn=Faulty().__getitem__)",
        "DataLoader(TensorDataset(t.arange(4)), collate_fn=lambda batch: Faulty()[batch[0][0]])",
        "DataLoader(Stream())",
        "DataLoader(Stream(), 2)",
        "DataLoader(Stream(), None)",
    ],
)
def test_an_epoch_goes_on_after_a_sample_that_raises(text):
    def epoch(t):
        class Stream(t.utils.data.IterableDataset):
            def __iter__(self):
                return map(Faulty().__getitem__, range(5))

        names = vars(t.utils.data) | {"t": t, "Faulty": Faulty, "InBatches": InBatches, "Stream": Stream}
        batches, seen = iter(eval(text, names)), []
        for _ in range(6):
            try:
                seen.append(plain(next(batches, "end")))
            except OSError:
                seen.append("error")
        return seen

    assert epoch(rg) == epoch(torch)


@pytest.mark.parametrize("t", [rg, torch])
def test_a_loader_keeps_its_samplers(t):
    loader = t.utils.data.DataLoader(range(6), 2, shuffle=True)
    loader.sampler.data_source, loader.batch_sampler.batch_size = range(3), 3
    assert len(loader) == 1 and [sorted(batch.tolist()) for batch in loader] == [[0, 1, 2]]
    loader.batch_sampler.sampler = [5, 4]
    assert [batch.tolist() for batch in loader] == [[5, 4]]
    for name in "sampler", "batch_sampler", "batch_size", "drop_last", "dataset":
        with pytest.raises(ValueError, match=name):
            setattr(loader, name, None)


def test_a_subset_that_changes_its_samples_is_asked_for_each():
    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    assert next(iter(data.DataLoader(Negated(InBatches(), [3, 2]), 2))).tolist() == [-3, -2]


def test_streams_and_the_options_for_workers():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    loader = data.DataLoader(Stream(), 2, num_workers=4, pin_memory=True, persistent_workers=True)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("lengths", [[3, 8], [0.5, 0.3, 0.2], [1.0]])
def test_random_split(lengths):
    parts, again = (data.random_split(range(11), lengths, rg.Generator().manual_seed(3)) for _ in range(2))
    assert list(map(len, parts)) == list(map(len, torch.utils.data.random_split(range(11), lengths)))
    order = [sample for part in parts for sample in part]
    assert order != sorted(order) == list(range(11)) and order == [x for part in again for x in part]


def test_random_samplers():
    sampler = data.RandomSampler(range(20), num_samples=30)
    first = list(sampler)
    assert sorted(first[:20]) == list(range(20)) and len(set(first[20:])) == 10 and list(sampler) != first
    assert len(set(data.RandomSampler(range(20), replacement=True))) < 20
    assert sorted(data.SubsetRandomSampler([9, 3, 7])) == [3, 7, 9]


def test_weights_set_the_chances():
    weights, shares = [0, 1, 3, 0, 4, 0], np.array([0, 1, 3, 0, 4, 0]) / 8
    drawn = list(data.WeightedRandomSampler(weights, 4000))
    sampler = data.WeightedRandomSampler(weights, 3, replacement=False)
    orders = [list(sampler) for _ in range(1000)]
    assert all(sorted(order) == [1, 2, 4] for order in orders) and set(drawn) == {1, 2, 4}
    for draws in drawn, [order[0] for order in orders]:  # within 4 standard errors
        assert np.abs(np.bincount(draws, minlength=6) / len(draws) - shares).max() < 2 / len(draws) ** 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("random_split(range(5), [2, 2])", "add up"),
        ("DataLoader(range(5), shuffle=True, sampler=[1])", "only one of"),
        ("WeightedRandomSampler([1, -1], 2)", "negative"),
        ("WeightedRandomSampler([1, 0], 2, False)", "1 weights are above 0"),
        ("ConcatDataset([])", "one or more"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ValueError, match=message):
        eval(text, dict(vars(data)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: rg.rand(50, generator=g),
        lambda g: rg.randn(50, generator=g),
        lambda g: rg.randint(9, (50,), generator=g),
        lambda g: rg.randperm(50, generator=g),
        lambda g: rg.normal(rg.zeros(50), 2, generator=g),
        lambda g: rg.bernoulli(rg.full((50,), 0.5), generator=g),
        lambda g: rg.empty(50).uniform_(generator=g),
        lambda g: rg.empty(50).normal_(generator=g),
        lambda g: rg.empty(50).bernoulli_(0.4, generator=g),
        lambda g: rg.empty(50).random_(2, 9, generator=g),
        lambda g: next(iter(data.DataLoader(range(50), 50, True, generator=g))),
    ],
)
def test_a_generator_has_numbers_of_its_own(draw):
    generator, untouched = rg.Generator().manual_seed(7), rg.get_rng_state()
    first, state, twin = draw(generator), generator.get_state(), copy.deepcopy(generator)
    second = draw(generator)
    assert not rg.equal(first, second) and rg.equal(rg.get_rng_state(), untouched)
    assert rg.equal(draw(generator.set_state(state)), second) and rg.equal(draw(twin), second)
    rg.manual_seed(7)
    assert rg.equal(draw(None), first)


def test_bernoulli_and_normal_have_their_distributions():
    assert abs(rg.empty(4000).bernoulli_(0.2).mean() - 0.2) < 0.03
    assert rg.empty(9, 2, dtype=rg.bool).bernoulli_(rg.tensor([0.0, 1.0])).sum(0).tolist() == [0, 9]
    deviation, mean = rg.std_mean(rg.normal(3, 2, (4000,)))
    assert abs(mean - 3) < 0.15 and abs(deviation - 2) < 0.15
