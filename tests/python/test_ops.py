"""Values, gradients and second derivatives of each op, on random shapes and options."""

from random import choice, randint, random

import numpy as np
import pytest
from comparing import compare
from numpy.random import randn

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
draws = pytest.mark.parametrize("draw", range(20))


def sizes(count, low=1, high=5):
    return tuple(randint(low, high) for _ in range(count))


def flag():
    return choice((False, True))


def expression(text):
    return lambda t, F, x, y: eval(text, {"t": t, "F": F, "x": x, "y": y, "np": np})


# x has four dimensions of at least 3, and y broadcasts to it.
EXPRESSIONS = """
x + y; x - y; x * y; x / (y.abs() + 1); 2 - x; 3 / (x * x + 1); -x; t.add(x, y, alpha=2)
x.sub(y, alpha=0.5); x ** 2; x ** 3; (x.abs() + 0.5) ** y.tanh(); 2 ** x; x.square(); (x * x + 1).rsqrt()
np.float32(0.5) * x; x.exp(); (x.abs() + 1).log(); (x.abs() + 1).sqrt(); abs(x); t.sigmoid(x); t.tanh(x)
t.relu(x); F.relu(x + y); t.maximum(x, y); t.minimum(x, y); t.max(x, y); x.clamp(-0.5, 0.5); x.clamp(min=0)
t.clamp(x, max=y); t.where(x > y, x, y); t.where(x > 0, x, 0.5); x.masked_fill(y > 0, 2); x * (y > 0)
(x > 0) * -1; (x > 0) + (y > 0); x == x; x != y; x < y; x <= 0; x >= y; ~(x > 0); (x > 0) & (y > 0)
(x > 0) | (y > 0); (x > 0) ^ (y > 0); (x > 0).sum(); (x > 0).any(1); (x > -2).all()
(x > 0).float().mean().to(x.dtype) > 0.3; (x * 5).long(); x.isfinite(); F.leaky_relu(x, 0.2)
F.leaky_relu(x, -0.2); F.hardtanh(x); F.relu6(5 * x); F.silu(x); F.gelu(x); F.gelu(x, approximate="tanh")
F.softmax(x, 1); F.log_softmax(x, dim=-1); x.softmax(0); F.dropout(x, training=False); x.sum(); x.sum(1)
x.sum((0, -1), keepdim=True); x.mean(); x.mean(dim=[2, 3]); x.amax((1, 2)); x.amin(0, True); x.max()
x.min(); x.max(1); t.min(x, dim=-1, keepdim=True); x.argmax(); x.argmax(dim=1); x.argmin(2, keepdim=True)
x.var(); x.std(1); x.var((0, 2), unbiased=False, keepdim=True); x.norm(); x.norm(1, dim=1)
x.norm(float("inf")); x.view(x.size(0), -1); x.reshape((-1, x.shape[1])); t.flatten(x, 1)
x.permute(2, 0, 3, 1); x.transpose(1, -1); x[0, 0].T; x[0, 0].t(); x[:1, :, :1].squeeze(); x.unsqueeze(-1)
y.expand_as(x); x.repeat(2, 1, 1, 2, 1); x.transpose(0, 1).contiguous(); x.chunk(2, 1); x.split(2)
x.unbind(1); x.narrow(1, 1, 2); x.flip(1, 3); x.detach() * x; t.cat([x, x * y], 1)
t.stack((x, x + y), dim=-1); x @ x.transpose(2, 3); x[0, 0] @ x[0, 0, 0]; x[0, 0].mm(x[0, 0].T); x[1]
x[-1, 1:]; x[:, ::2, None, -2:]; x[..., 1]; x[1:1]; x[[2, 0, 2]]; x[:, t.tensor([[0, 1], [-1, 1]])]
x[x > 0]; x[[0, 1], :, [2, 1]]; x[:, [0, 1], [2, 1]]; x[0, :, [1, 2]]; x[:, x[0, :, 0, 0] > 0]
x[np.array([1, 0])]; x[t.tensor(1)]; x.gather(1, x.argmax(1, keepdim=True))
x.index_select(-1, t.tensor([2, 0])); x.topk(2, 1); x.sort(0); (x > 0).nonzero(); (x * 1).add_(y)
(x * 1).mul_(2).sub_(y, alpha=2); (x * 1).clamp_(min=0); F.relu(x * 1, inplace=True) * x
F.one_hot(x.argmax(1), 7); x.transpose(0, 1).exp(); F.softmax(y.expand_as(x), 2)
x.erf(); t.round(3 * x); x.round(decimals=1); x.floor(); x.ceil(); x.trunc(); x.sign(); x.sin() * y.cos()
x.detach() // 0.3; x % (y.abs() + 0.5); 7 % (x.abs() + 1).detach(); x.fmod(0.7); (x * 9).long() // -2
(x * 9).int() % 4; t.div(x, y, rounding_mode="trunc"); t.divide(x, 2); x.abs().log1p(); x.expm1()
(x.abs() + 1).log2() + (x.abs() + 1).reciprocal().log10(); x.logsumexp(1); x.cumsum(2); x.diff(2, 1)
t.var_mean(x, 1); t.std_mean(x); x.count_nonzero(0); x.roll((1, -2), (0, 3)); x.tile(2, 1); x.movedim(0, -1)
x.repeat_interleave(2, 1); x.flatten(1).unflatten(1, x.shape[1:]); x.mT; x.tril(1); x.triu(); x.lerp(y, 0.3)
t.addcmul(x, x, y, value=2); (x * 1).addcdiv_(y, x.abs() + 1, value=-2); t.outer(x[0, 0, 0], x[1, 1, 1])
t.addmm(x[0, 0, :, 0], x[0, 0], x[1, 1].T, beta=2)
x.masked_select(y > 0); t.where(x > 0); x.where(y > 0, 2.0)
(x * 2).long().unique(return_inverse=True, return_counts=True); x.argmax(1).flatten().bincount(minlength=9)
x.scatter(1, x.argmax(1, keepdim=True), x[:, :1] * 2)
x.scatter_add(0, x.argsort(0) // 2, x); x.clamp_min(0.1)
(x.detach() / (y > 0)).nan_to_num(1, 2).clamp(min=-9)
~(x * 9).int() & 6; (x > 0) & True; (x > 0).max(); x.sum(axis=1)
"""


@pytest.mark.parametrize("text", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_expression(text):
    for _ in range(2):
        shape = sizes(4, 3, 6)
        broadcast = [choice((1, size, size)) for size in shape[randint(0, 3) :]]
        compare(expression(text), randn(*shape), randn(*broadcast))


@draws
def test_linear(draw):
    inputs, outputs, bias, slope = randint(1, 40), randint(1, 40), flag(), choice((0, 0.1))
    arrays = randn(*sizes(randint(0, 2)), inputs), randn(outputs, inputs), *[randn(outputs)] * bias
    compare(lambda t, F, *a: F.linear(*a), *arrays)
    compare(
        lambda t, F, *a: F.linear(*a, relu=True, negative_slope=slope),
        *arrays,
        reference=lambda t, F, *a: F.leaky_relu(F.linear(*a), slope),
    )


def convolution(dims, transposed=False):
    groups, kernel = choice((1, 1, 2, 3)), choice((sizes(dims), (3,) * dims, (1,) * dims))
    inputs, outputs = (groups * choice((1, 2, 5, 16)) for _ in range(2))
    stride, dilation = (choice(((1,) * dims, sizes(dims, 1, 3))) for _ in range(2))
    plane = [d * (k - 1) + randint(5, 12) for k, d in zip(kernel, dilation, strict=True)]
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    arrays = [
        randn(*sizes(choice((0, 1, 1)), 1, 3), inputs, *plane),
        randn(*channels, *kernel) / 4,
        randn(outputs),
    ]
    return arrays[: randint(2, 3)], dict(stride=stride, dilation=dilation, groups=groups)


@draws
@pytest.mark.parametrize("dims", [1, 2])
def test_convolution(dims, draw):
    arrays, options = convolution(dims)
    padding = choice((1, sizes(dims, 0, 3), "valid", "same" if max(options["stride"]) == 1 else 0))
    compare(lambda t, F, *a: getattr(F, f"conv{dims}d")(*a, padding=padding, **options), *arrays)


@draws
def test_padding_per_side(draw):
    arrays, options = convolution(2)
    rows, columns = sizes(2, 0, 3), sizes(2, 0, 3)
    compare(
        lambda t, F, *a: F.conv2d(*a, padding=(rows, columns), **options),
        *arrays,
        reference=lambda t, F, x, *a: F.conv2d(F.pad(x, columns + rows), *a, **options),
    )


@draws
def test_transposed_convolution(draw):
    arrays, options = convolution(2, transposed=True)
    options |= dict(padding=sizes(2, 0, 2), output_padding=[randint(0, s - 1) for s in options["stride"]])
    compare(lambda t, F, *a: F.conv_transpose2d(*a, **options), *arrays)


@draws
def test_pooling(draw):
    x, kernel = randn(*sizes(randint(1, 2)), *sizes(2, 8, 20)), choice((sizes(2, 1, 4), (2, 2)))
    window = kernel, choice((None, sizes(2, 1, 3))), [randint(0, k // 2) for k in kernel]
    largest = dict(dilation=sizes(2, 1, 2), ceil_mode=flag(), return_indices=flag())
    compare(lambda t, F, x: F.max_pool2d(x, *window, **largest), x)
    average = dict(ceil_mode=flag(), count_include_pad=flag(), divisor_override=choice((None, None, 3)))
    compare(lambda t, F, x: F.avg_pool2d(x, *window, **average), x)
    output_size = choice((1, sizes(2, 1, 9), (None, 2)))
    compare(lambda t, F, x: F.adaptive_avg_pool2d(x, output_size), x)


@draws
def test_resizing(draw):
    x, mode = randn(*sizes(2), *sizes(2, 4, 9)), choice(("constant", "reflect", "replicate", "circular"))
    amounts, value = (sizes(4, -1, 3), random()) if mode == "constant" else (sizes(4, 0, 3), None)
    compare(lambda t, F, x: F.pad(x, amounts, mode, value), x)
    target = choice((dict(size=sizes(2, 2, 12)), dict(scale_factor=2), dict(scale_factor=(1.5, 0.5))))
    compare(lambda t, F, x: F.interpolate(x, **target), x)


def normalised(x, **options):
    """A function that also returns the running statistics afterwards."""
    channels, affine = x.shape[1], flag()
    start = randn(channels), np.random.rand(channels) + 0.5

    def run(t, F, x, weight, bias):
        running = [t.tensor(values, dtype=x.dtype) for values in start]
        return F.batch_norm(x, *running, *(weight, bias) * affine, **options), *running

    return run, x, randn(channels), randn(channels)


@draws
def test_batch_norm(draw):
    x = 2 * randn(randint(4, 8), randint(1, 9), *sizes(randint(0, 3), 1, 7)) + 1
    compare(*normalised(x, training=flag(), momentum=random(), eps=choice((1e-5, 0.1))))


@draws
def test_batch_norm_extras(draw):
    names = "biased_running_var", "use_global_stats", "fix_gamma", "relu"
    extras = biased, frozen, fixed, relu = [flag() for _ in names]

    def ours(t, F, x, weight, bias):
        running = t.zeros(3, dtype=x.dtype), t.ones(3, dtype=x.dtype)
        options = dict(zip(names, extras, strict=True))
        return *F.batch_norm(x, *running, weight, bias, True, 1, return_stats=True, **options), running[1]

    def theirs(t, F, x, weight, bias):
        mean, var = t.zeros(3, dtype=x.dtype), t.ones(3, dtype=x.dtype)
        y = F.batch_norm(x, mean, var, t.ones_like(weight) if fixed else weight, bias, not frozen, 1)
        used = var if frozen else x.detach().var((0, 2, 3), correction=0)
        return y.relu() if relu else y, mean, (used + 1e-5).rsqrt(), used if biased else var

    compare(ours, randn(4, 3, *sizes(2, 2, 9)), randn(3), randn(3), reference=theirs)


@draws
def test_losses(draw):
    classes, places = randint(2, 20), (randint(2, 9), *sizes(randint(0, 2)))
    x, labels = randn(places[0], classes, *places[1:]), np.random.randint(classes, size=places)
    labels.flat[:2] = 0, 1
    weights, reduction = np.random.rand(classes) + 0.1 if flag() else None, choice(("none", "mean", "sum"))
    ignored, smoothing = choice((-100, 1)), choice((0, 0.2))

    def options(t, x):
        return dict(weight=None if weights is None else t.tensor(weights, dtype=x.dtype), reduction=reduction)

    compare(
        lambda t, F, x, y: F.cross_entropy(
            x, y, ignore_index=ignored, label_smoothing=smoothing, **options(t, x)
        ),
        x,
        labels,
    )
    compare(lambda t, F, x, y: F.nll_loss(x, y, ignore_index=ignored, **options(t, x)), x, labels)
    other = randn(*x.shape)
    compare(
        lambda t, F, x, y: F.cross_entropy(x, y.softmax(1), label_smoothing=smoothing, **options(t, x)),
        x,
        other,
    )
    compare(lambda t, F, x, y: F.mse_loss(x, y, reduction=reduction), x, other)
    scales = {name: np.random.rand(x.shape[-1]) for name in ("weight", "pos_weight") if flag()}

    def binary(t, F, x, y):
        given = {name: t.tensor(values, dtype=x.dtype) for name, values in scales.items()}
        return F.binary_cross_entropy_with_logits(x, y.detach().sigmoid(), reduction=reduction, **given)

    compare(binary, x, other)


def test_custom_function():
    def run(t, F, x, y):
        class Product(t.autograd.Function):
            @staticmethod
            def forward(ctx, a, scale, b):
                ctx.scale, grown = scale, a.exp()
                ctx.save_for_backward(a, b, grown, a > 0)
                return a * b * scale, grown

            @staticmethod
            def backward(ctx, first, second):
                a, b, grown, positive = ctx.saved_tensors
                assert ctx.needs_input_grad == (True, False, True) and positive.dtype == t.bool
                return first * b * ctx.scale + second * grown, None, first * a * ctx.scale

        return Product.apply(x, 3, y)

    compare(run, randn(3, 4), randn(4))
