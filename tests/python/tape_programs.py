"""Random float64 programs of views, in-place ops, hooks and backward passes."""

import contextlib

from programs import Writer
from torch.autograd.graph import saved_tensors_hooks

UNARY = (
    "{}.tanh(); {}.sigmoid(); {}.relu(); {}.abs(); -{}; {} * 1; {} * 0.5; {} + 0.25; {}.clone(); {}.square()"
)
UNARY += (
    "; {}.clamp(-0.7, 0.9); F.leaky_relu({}, 0.1); F.silu({}); {}.tanh().exp(); {}.sum(); {}.contiguous()"
)
ALONG = (
    "{}.sum({d}, keepdim=True); {}.mean({d}); {}.softmax({d}); {}.flip({d}); {}.cumsum({d}); {}[[0, -1, 0]]"
)
BINARY = "{} + {}; {} - {}; {} * {}; {} / ({}.square() + 1); t.where({} > 0.1, {}, 0.3)"
UNARY_IN_PLACE = (
    "{}.tanh_(); {}.sigmoid_(); {}.relu_(); {}.neg_(); {}.abs_(); {}.clamp_(-0.6, 0.8); {}.zero_()"
)
UNARY_IN_PLACE += "; {}.fill_(0.4); {}.mul_(1.5); {}.add_(0.2); {}.div_(2); {}.pow_(2)"
UNARY_IN_PLACE += (
    "; F.leaky_relu({}, 0.2, inplace=True); F.silu({}, inplace=True); F.hardtanh({}, inplace=True)"
)
BINARY_IN_PLACE = "{}.add_({}); {}.sub_({}, alpha=0.5); {}.mul_({}); {}.div_({}.square() + 1); {}.copy_({})"
BINARY_IN_PLACE += "; {}.masked_fill_({} > 0.1, -0.3)"


def broadcasts(source, target):
    sizes = zip(reversed(source), reversed(target), strict=False)
    return len(source) <= len(target) and all(a in (1, b) for a, b in sizes)


def shares_memory(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def has_distinct_elements(tensor):
    return all(stride or size == 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True))


def is_trained(tensor):
    """Whether it is a leaf that requires a gradient, or a view of one."""
    return any(x is not None and x.is_leaf and x.requires_grad for x in (tensor, tensor._base))


class TapeWriter(Writer):
    dtype = "float64"
    weights = dict(  # noqa: RUF012
        unary=4, binary=5, layer=2, view=6, in_place=5, assign=3, unrecorded=1.5, hook=1.5, retain=1,
        freeze=0.4, forget=0.5, backward=1.2, grad=1.2, optimise=0.3,
    )  # fmt: skip

    def __init__(self, seed):
        super().__init__(seed)
        for shape, trained in ("4, 4", True), ("4", True), ("4, 4", False), ("4, 4", self.chance(0.5)):
            self.define("w", f"randn({self.seed()}, {shape}).requires_grad_({trained})")
        self.emit(f"first, second = (seeded({self.seed()} + i, nn.Linear(4, 4)) for i in range(2))")
        if self.chance(0.5):
            self.emit("second.weight = first.weight")
        self.emit("sgd = t.optim.SGD([w0, w1, *first.parameters()], 0.05, momentum=0.5)")
        self.saved = set()  # the memory that PyTorch's graph reads, which most programs leave alone
        self.careless = self.chance(0.15)
        # The error is that of a question about one of several views whose base has changed.
        with saved_tensors_hooks(self.note_saved, lambda x: x), contextlib.suppress(RuntimeError):
            self.write(self.random.randint(14, 34))
            self.backward(last=True)

    def note_saved(self, tensor):
        self.saved.add(tensor.untyped_storage().data_ptr())
        return tensor.detach()

    def may_write(self, tensor):
        is_saved = tensor.untyped_storage().data_ptr() in self.saved
        return has_distinct_elements(tensor) and (self.careless or not is_saved)

    def template(self, options):
        return self.choice(options.split("; "))

    def unary(self):
        x = self.pick()
        if (rank := self.value(x).ndim) and self.chance(0.3):
            self.define("v", self.template(ALONG).format(x, d=self.random.randrange(rank)))
        else:
            self.define("v", self.template(UNARY).format(x))

    def binary(self):
        a = self.pick()
        shape = self.value(a).shape
        b = self.pick(lambda x: broadcasts(x.shape, shape))
        if len(shape) == 2 and self.value(b).shape == shape and self.chance(0.4):
            self.define("v", self.choice((f"{a} @ {b}.T * 0.3", f"t.cat([{a}, {b}])[1::2]")))
        else:
            self.define("v", self.template(BINARY).format(*self.random.sample((a, b), 2)))

    def layer(self):
        if x := self.pick(lambda x: x.shape[-1:] == (4,)):
            # For any other rank PyTorch's result happens to be a view, which loses its hooks when it changes.
            ending = "" if self.value(x).ndim == 2 else ".clone()"
            self.define("v", f"{self.choice(('first', 'second'))}({x}){ending}")

    def view(self):
        x = self.pick()
        tensor = self.value(x)
        options = [".detach()", ".data", "[...]", ".reshape(-1)", ".detach().requires_grad_()"]
        options += ["[None]"] * (tensor.ndim < 3)
        if tensor.ndim:
            dim = self.random.randrange(tensor.ndim)
            position = self.random.randrange(tensor.size(dim))
            options += ["[:]", "[-1]", "[:3]", "[..., ::2]", f".transpose(0, {dim})", f".squeeze({dim})"]
            options += [f".select({dim}, {position})", f".unbind({dim})[{position}]"]
            options += ["[1:]"] * 2 * (len(tensor) > 1) + [".expand(4, -1)"] * (tensor.ndim == 1)
        if tensor.is_contiguous() and tensor.numel() % 4 == 0:
            options += [".view(-1, 4)", ".view(2, -1)"]
        view = self.choice(options)
        self.define("v", x + view)
        if "unbind" in view:
            self.note_saved(tensor)

    def target(self):
        allowed = self.careless and self.chance(0.1)
        return self.pick(lambda x: self.may_write(x) and (allowed or not is_trained(x)))

    def source(self, target, shape):
        """One that overlaps the target is copied first, as PyTorch's result is otherwise undefined."""
        name = self.pick(lambda x: broadcasts(x.shape, shape))
        if name is None:
            return f"randn({self.seed()})"
        return f"({name} * 1)" if shares_memory(self.value(name), self.value(target)) else name

    def change(self, target):
        if self.chance(0.5):
            return self.template(UNARY_IN_PLACE).format(target)
        return self.template(BINARY_IN_PLACE).format(target, self.source(target, self.value(target).shape))

    def in_place(self):
        if target := self.target():
            self.emit(self.change(target))

    def assign(self):
        if not (target := self.target()) or not (tensor := self.value(target)).ndim:
            return
        options = ["0", "-1", ":2", "..., ::2", "...", f"{target} < 0.05", "[-1]"]
        options += ["[1, 0]"] * (len(tensor) > 1) + [":, [0]", "[0], [-1]"] * (tensor.ndim > 1)
        index = self.choice(options)
        shape = self.value(f"{target}.detach()[{index}]").shape
        source = self.choice(("0.0", "1.5")) if self.chance(0.3) else self.source(target, shape)
        self.emit(f"{target}[{index}] {self.choice(('=', '=', '+=', '*='))} {source}")

    def unrecorded(self):
        if self.chance(0.5):
            if target := self.pick(self.may_write):
                self.emit(f"with t.no_grad(): {self.change(target)}")
        elif target := self.pick(self.may_write):
            self.emit(self.template(UNARY_IN_PLACE).format(f"{target}.data"))

    def hook(self):
        handles = [name for name in self.run.names if name.startswith("handle")]
        if handles and self.chance(0.2):
            self.emit(f"{self.choice(handles)}.remove()")
        elif x := self.pick(lambda x: x.requires_grad):
            factor = self.choice((None, 2, -0.5))
            self.define("handle", f"hook({x}, {self.fresh('hook')!r}, {factor})")

    def retain(self):
        if x := self.pick(lambda x: x.requires_grad):
            self.emit(f"refreshed({x}).retain_grad()")

    def freeze(self):
        frozen = self.choice(("first", "second", "first.bias", "second.weight", "w1"))
        if frozen in ("first", "second") or self.value(frozen).is_leaf:
            layer = self.value(frozen)
            if frozen not in ("first", "second") or all(p.is_leaf for p in layer.parameters()):
                self.emit(f"{frozen}.requires_grad_({self.chance(0.25)})")

    def forget(self):
        if names := [name for name in self.run.names if name[0] == "v"]:
            self.emit(f"del {self.choice(names)}")

    def loss(self):
        """Of up to three tensors, each element with a weight of its own. It always has a gradient."""
        names = [self.pick(lambda x: x.requires_grad) for _ in range(self.random.randint(1, 3))]
        terms = [f"({x} * randn({self.seed()}, *{x}.shape)).sum()" for x in names if x]
        return f"({' + '.join([*terms, 'w0.sum()'])})"

    def options(self, last=False):
        if not last and self.chance(0.35):
            return "create_graph=True"
        return f"retain_graph={not last and not (self.careless and self.chance(0.3))}"

    def backward(self, last=False):
        self.emit(f"{self.loss()}.backward({self.options(last)})")
        if not last and self.chance(0.3):
            self.emit(self.choice(("sgd.zero_grad()", "w0.grad = None")))

    def grad(self):
        x, options = self.pick(lambda x: x.requires_grad), self.options()
        call = f"t.autograd.grad({self.loss()}, {x}, allow_unused=True, {options})"
        if options == "create_graph=True":
            # Whether the gradient is recorded, or a view, depends on formulas. This product is neither.
            call = call.replace("allow_unused", "materialize_grads")
            self.define("v", f"{call}[0] * w0[0, 0].tanh()")
        else:
            self.emit(f"see({self.fresh('grad')!r}, *{call})")

    def optimise(self):
        trained = self.run.names["sgd"].param_groups[0]["params"]
        if all(map(self.may_write, trained)) and all(p.is_leaf for p in trained):
            self.emit("sgd.step()")
