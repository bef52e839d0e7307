"""Random float32 programs of the ops that fuse, with writes and readers between an op and its first use."""

import torch
from programs import Writer

# Each activation, with the inputs at which its slope jumps.
ACTIVATIONS = {
    "F.relu({}, inplace={inplace})": [0],
    "F.relu6({}, inplace={inplace})": [0, 6],
    "F.leaky_relu({}, 0.1, inplace={inplace})": [0],
    "F.hardtanh({}, inplace={inplace})": [-1, 1],
    "F.hardswish({}, inplace={inplace})": [-3, 3],
    "F.hardsigmoid({}, inplace={inplace})": [-3, 3],
    "F.silu({}, inplace={inplace})": [],
    "F.elu({}, inplace={inplace})": [],
    "F.gelu({})": [],
    "{}.sigmoid()": [],
    "{}.tanh()": [],
}
# Rounding may put a value that is this near a jump on its other side, so no program goes there.
MARGIN = 3e-5


class ImageWriter(Writer):
    dtype = "float32"
    weights = dict(  # noqa: RUF012
        block=4, convolve=1.5, normalise=1.5, activate=2, add=2.5, pool=1.5, excite=1, overwrite=2.5,
        optimise=0.7, hook=1, read=1, share=0.5, backward=0.6, grad=0.6,
        rearrange=1.5, resize=0.7, per_pixel=0.7,
    )  # fmt: skip

    def __init__(self, seed):
        super().__init__(seed)
        self.channels = self.choice((3, 4, 6, 8, 16, 18, 20, 32))
        shape = self.random.randint(1, 3), self.channels, *self.choice(((8, 8), (6, 6), (7, 9), (12, 12)))
        self.define("x", f"randn({self.seed()}, *{shape}).requires_grad_({self.chance(0.6)})")
        self.emit("w = t.ones(()).requires_grad_()")
        if self.chance(0.3):
            self.emit("array = x0.detach().numpy()")
        self.mode = "with t.no_grad(): " if self.chance(0.15) else ""
        self.clipped = set()  # values whose ties are exact on any implementation
        self.evaluated = set()  # batch norms
        self.saved = set()  # the memory that PyTorch's graph reads
        self.spoilt = False  # whether some of that has changed, which leaves no gradient to agree on
        with torch.autograd.graph.saved_tensors_hooks(self.note_saved, lambda x: x):
            self.block()
            self.write(self.random.randint(8, 22))
            self.backward()

    def note_saved(self, tensor):
        self.saved.add(tensor.untyped_storage().data_ptr())
        return tensor.detach()

    def is_saved(self, name):
        return self.value(name).untyped_storage().data_ptr() in self.saved

    def images(self):
        return [name for name in self.run.names if name[0] == "x"]

    def image(self):
        return self.images()[-1] if self.chance(0.7) else self.choice(self.images())

    def compute(self, expression):
        name = self.fresh("x")
        self.emit(f"{self.mode}{name} = {expression}")
        return name

    def layer(self, kind, make):
        """One that is in use already, or else a new one, perhaps frozen."""
        known = [name for name in self.run.names if name.startswith(kind)]
        if known and self.chance(0.25):
            return self.choice(known)
        return self.define(kind, f"seeded({self.seed()}, {make}).requires_grad_({self.chance(0.8)})")

    def convolve(self, x=None):
        x, size, kernel = x or self.image(), self.channels, self.choice((1, 3, 3, 5))
        groups = self.choice((1, 1, 1, size, size, 2 - size % 2))
        options = f"padding={kernel // 2}, groups={groups}, bias={self.chance(0.3)}"
        stride = self.choice((1, 1, 1, 2))
        conv = self.layer("conv", f"nn.Conv2d({size}, {size}, {kernel}, {stride}, {options})")
        return self.compute(f"{conv}({x})")

    def normalise(self, x=None):
        x = x or self.image()
        values = self.value(x).detach()
        # Few or nearly equal values in a channel magnify rounding errors.
        varied = values[:, 0].numel() >= 9 and values.std((0, 2, 3)).min() > 0.1 * values.abs().mean() + 0.02
        norm = self.layer("norm", f"nn.BatchNorm2d({self.channels}, affine={self.chance(0.9)})")
        # PyTorch's gradient of an earlier evaluation would silently use statistics that training moved.
        training = bool(varied) and self.chance(0.65) and norm not in self.evaluated
        if not training:
            self.evaluated.add(norm)
        return self.compute(f"{norm}.train({training})({x})")

    def may_change(self, x):
        return not (self.value(x).is_leaf and self.value(x).requires_grad) and not self.is_saved(x)

    def activate(self, x=None):
        x, (template, jumps) = x or self.image(), self.choice(list(ACTIVATIONS.items()))
        values = self.value(x).detach()
        for jump in jumps:
            near = (values - jump).abs() < MARGIN * max(1, values.abs().max())
            if (near & (values != jump) if x in self.clipped else near).any():
                return x
        result = self.compute(template.format(x, inplace=self.may_change(x) and self.chance(0.5)))
        if jumps:
            self.clipped.add(result)
        return result

    def add(self, x=None):
        x = x or self.image()
        other = self.choice([y for y in self.images() if self.value(y).shape == self.value(x).shape])
        if self.may_change(x) and self.chance(0.5):
            self.emit(f"{self.mode}{x} += {other}")
            self.clipped.clear()
            return x
        return self.compute(self.choice((f"{x} + {other}", f"{other} + {x}")))

    def pool(self, x=None):
        x = x or self.image()
        values = self.value(x).detach()
        if min(values.shape[2:]) < 4:
            return x
        kernel, stride, padding = self.choice(((2, 2, 0), (3, 2, 1), (3, 1, 1)))
        padded = torch.nn.functional.pad(values, [padding] * 4, value=-torch.inf)
        windows = padded.unfold(2, kernel, stride).unfold(3, kernel, stride).flatten(4)
        best = windows.amax(4, keepdim=True)
        near = best - windows < MARGIN * max(1, values.abs().max())
        clear = (near.sum(4, keepdim=True) == 1) | (x in self.clipped) & (best == 0) & (windows == 0).eq(near)
        kind = "max" if clear.all() and self.chance(0.8) else "avg"
        return self.compute(f"F.{kind}_pool2d({x}, {kernel}, {stride}, {padding})")

    def excite(self, x=None):
        x, size = x or self.image(), self.channels
        gate = self.layer("gate", f"nn.Conv2d({size}, {size}, 1)")
        scale = self.fresh("scale")
        self.emit(f"{self.mode}{scale} = {gate}(F.adaptive_avg_pool2d({x}, 1)).sigmoid()")
        return self.compute(self.choice((f"{x} * {scale}", f"{scale} * {x}")))

    def rearrange(self):
        """Splits, joins and shuffles channels."""
        x, size = self.image(), self.channels
        other = self.choice([y for y in self.images() if self.value(y).shape == self.value(x).shape])
        cut = self.random.randint(1, size - 1)
        ways = [f"t.cat([{x}[:, cut:], {other}[:, :cut]], 1)", f"t.cat([{x}, {other}], 1)[:, 1::2].clone()"]
        ways.append(f"t.cat([{x}, {other}], 1)[:, cut:cut + {size}].clone()")
        if size % 2 == 0:
            ways.append(f"{x}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)")
        return self.compute(self.choice(ways).replace("cut", str(cut)))

    def resize(self):
        x, size = self.image(), self.channels
        if self.value(x).shape[2] > 6 or self.chance(0.5):
            mode = self.choice(("nearest", "bilinear"))
            return self.compute(f"F.interpolate({x}, (8, 8), mode={mode!r})")
        return self.compute(f"{self.layer('grow', f'nn.ConvTranspose2d({size}, {size}, 4, 2, 1)')}({x})")

    def per_pixel(self):
        x, size = self.image(), self.channels
        pixels = f"{x}.permute(0, 2, 3, 1)"
        if self.value(x).detach().std(1).min() > 0.1 * self.value(x).detach().abs().max():
            pixels = f"F.layer_norm({pixels}, ({size},))"
        dense = self.layer("dense", f"nn.Linear({size}, {size})")
        return self.compute(f"F.gelu({dense}({pixels})).permute(0, 3, 1, 2).contiguous()")

    def block(self):
        x = self.convolve()
        steps = (self.normalise, 0.85), (self.add, 0.35), (self.activate, 0.8), (self.excite, 0.15)
        for step, probability in (*steps, (self.pool, 0.25)):
            if self.chance(probability) and not self.run.error:
                x = step(x)

    def overwrite(self):
        """Changes an image, a weight or a running statistic that a late reader would see."""
        name = self.choice(self.images()[-3:]) if self.chance(0.5) else self.pick(lambda x: x.ndim > 0)
        ways = [f"{name}.detach().numpy()[...] *= 0.5", f"{name}.data.mul_(0.5)", f"{name}.data[0] += 1"]
        ways += [f"with t.no_grad(): {name}.add_(0.25)", f"{name}.data = {name}.detach() * 0.75"]
        if "array" in self.run.names and self.chance(0.3):
            name, ways = "x0", ["array *= 0.5"]
        if self.is_saved(name) and self.chance(0.7):
            return
        self.spoilt |= self.is_saved(name)
        self.clipped.clear()
        self.emit(self.choice(ways))

    def optimise(self):
        layers = [name for name in self.run.names if name.startswith(("conv", "norm", "gate"))]
        layer = self.choice(layers[-3:])
        if list(self.value(layer).parameters()):
            self.emit(f"for p in {layer}.parameters(): p.grad = randn({self.seed()}, *p.shape)")
            self.emit(f"t.optim.SGD({layer}.parameters(), 0.05).step()")
            self.spoilt |= not self.mode

    def hook(self):
        if self.value(x := self.image()).requires_grad:
            hook = f"hook({x}, {self.fresh('hook')!r}, {self.choice((None, 2))})"
            self.emit(self.choice((hook, f"{x}.retain_grad()")))

    def read(self):
        x = self.image()
        reader = self.choice(("{}", "{}[:, 1:]", "{}.mean((2, 3))", "t.cat([{0}, {0}], 1)", "{}.flatten(1)"))
        self.emit(f"see({self.fresh('read')!r}, {reader.format(x)})")

    def share(self):
        x, size = self.image(), self.channels
        conv = self.layer("conv", f"nn.Conv2d({size}, {size}, 3, padding=1)")
        readers = f"lambda: {x} * 2, lambda: {conv}({x}), lambda: F.avg_pool2d({x}, 1), lambda: F.silu({x})"
        self.emit(f"see({self.fresh('shared')!r}, *together({readers}))")

    def loss(self):
        terms = [f"({x} * randn({self.seed()}, *{x}.shape)).sum()" for x in (self.images()[-1], self.image())]
        return f"({' + '.join(terms)} + w)"

    def backward(self):
        if not self.spoilt:
            self.emit(f"{self.loss()}.backward(retain_graph=True)")

    def grad(self):
        if not self.spoilt and self.value(x := self.choice(self.images())).requires_grad:
            call = f"t.autograd.grad({self.loss()}, {x}, retain_graph=True, allow_unused=True)"
            self.emit(f"see({self.fresh('grad')!r}, *{call})")
