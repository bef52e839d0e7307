"""Trains a network to repaint pictures in one style, as a frozen second network judges it."""

import argparse
import re
from collections import namedtuple

import numpy as np
import torch
from torch.optim import Adam
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(4)
nn, rng = torch.nn, np.random.default_rng(0)
Features = namedtuple("Features", ["fine", "coarse"])


class Brush(nn.Module):
    def __init__(self, channels, out, size, stride=1, enlarge=None):
        super().__init__()
        self.enlarge = enlarge
        self.mirror, self.conv = nn.ReflectionPad2d(size // 2), nn.Conv2d(channels, out, size, stride)

    def forward(self, x):
        if self.enlarge:
            x = nn.functional.interpolate(x, mode="nearest", scale_factor=self.enlarge)
        return self.conv(self.mirror(x))


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = [(3, 4, 7), (4, 8, 3, 2), (8, 8, 3), (8, 8, 3), (8, 4, 3, 1, 2)]
        self.brushes = nn.ModuleList(Brush(*shape) for shape in shapes)
        self.norms = nn.ModuleList(nn.InstanceNorm2d(shape[1], affine=True) for shape in shapes)
        self.finish, self.relu = Brush(4, 3, 7), nn.ReLU()

    def stroke(self, number, x):
        return self.norms[number](self.brushes[number](x))

    def forward(self, x):
        x = self.relu(self.stroke(1, self.relu(self.stroke(0, x))))
        x = x + self.stroke(3, self.relu(self.stroke(2, x)))
        return self.finish(self.relu(self.stroke(4, x)))


class Judge(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2, 2)),
            *(nn.Conv2d(8, 12, 3, padding=1), nn.ReLU(inplace=True)),
        )
        self.early, self.late = nn.Sequential(), nn.Sequential()
        for number in range(len(layers)):
            (self.early if number < 2 else self.late).add_module(str(number), layers[number])
        for parameter in self.parameters():
            parameter.requires_grad = False

    def forward(self, x):
        fine = self.early(x)
        return Features(fine, self.late(fine))


def gram(maps):
    count, channels, height, width = maps.size()
    rows = maps.view(count, channels, height * width)
    return rows.bmm(rows.transpose(1, 2)) / (channels * height * width)


def standardise(batch):
    centre = batch.new_tensor([0.5, 0.45, 0.4]).view(-1, 1, 1)
    return (batch.div_(255.0) - centre) / batch.new_tensor([0.25, 0.2, 0.3]).view(-1, 1, 1)


photos = [(torch.from_numpy(rng.random((3, 16, 16), np.float32)).mul(255), 0) for _ in range(14)]
loader = DataLoader(photos, batch_size=4, num_workers=args.workers)
painter, judge, squared_error = Painter().to("cpu"), Judge().to("cpu"), nn.MSELoss()
optimizer = Adam(painter.parameters(), 0.01)
painting = torch.tensor(rng.integers(2, size=(3, 16, 1)) * 255.0, dtype=torch.float32).repeat(4, 1, 1, 16)
style = [gram(maps) for maps in judge(standardise(painting))]

for x, _ in loader:
    optimizer.zero_grad()
    painted, plain = judge(standardise(painter(x))), judge(standardise(x))
    content_loss = 100 * squared_error(painted.coarse, plain.coarse)
    style_loss = 0.0
    for maps, wanted in zip(painted, style, strict=True):
        style_loss += squared_error(gram(maps), wanted[: len(x), :, :])
    style_loss *= 1e5
    (content_loss + style_loss).backward()
    optimizer.step()
    print(f"content loss {content_loss.item():.6f}, style loss {style_loss.item():.6f}")

torch.save(painter.eval().cpu().state_dict(), "painter.model")
state = torch.load("painter.model")
for key in list(state.keys()):
    if re.search(r"running_(mean|var)$", key):
        del state[key]
with torch.no_grad():
    painter.load_state_dict(state)
    picture = painter(photos[0][0].unsqueeze(0)).cpu()[0].clone().clamp(0, 255).numpy()
np.save("picture.npy", picture.transpose(1, 2, 0).astype("uint8"))
