"""Enlarges pictures with a sub-pixel convolution."""

import argparse
from math import log10

import numpy as np
import torch
import torch.nn as nn
import torch.nn.init as init
import torch.optim as optim
import torch.utils.data as data
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(7)
FACTOR = 3


class Waves(data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        line = np.linspace(0, 3 + index, 8 * FACTOR, dtype=np.float32)
        sharp = torch.from_numpy(np.outer(np.sin(line), np.cos(line)))[None] / 2 + 0.5
        small = nn.functional.interpolate(sharp[None], scale_factor=1 / FACTOR, mode="bilinear")
        return small.squeeze(0), sharp


class Enlarger(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU()
        self.wide = nn.Conv2d(1, 16, (5, 5), (1, 1), (2, 2))
        self.middle = nn.Conv2d(16, 8, (3, 3), (1, 1), (1, 1))
        self.last = nn.Conv2d(8, FACTOR**2, (3, 3), (1, 1), (1, 1))
        self.shuffle = nn.PixelShuffle(FACTOR)
        for layer in self.wide, self.middle:
            init.orthogonal_(layer.weight, init.calculate_gain("relu"))
        init.orthogonal_(self.last.weight)

    def forward(self, x):
        return self.shuffle(self.last(self.relu(self.middle(self.relu(self.wide(x))))))


training = DataLoader(dataset=Waves(), num_workers=args.workers, batch_size=4, shuffle=True)
held_out = DataLoader(dataset=data.Subset(Waves(), [1, 5]), batch_size=2, shuffle=False)
model, criterion = Enlarger().to(torch.device("cpu")), nn.MSELoss()
optimizer = optim.Adam(model.parameters(), lr=0.003)
for epoch in range(1, 3):
    for number, batch in enumerate(training, 1):
        optimizer.zero_grad()
        loss = criterion(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        print(f"{epoch} ({number}/{len(training)}): loss {loss.item():.6f}")
    with torch.no_grad():
        ratios = [10 * log10(1 / criterion(model(small), sharp).item()) for small, sharp in held_out]
    print(f"PSNR {sum(ratios) / len(held_out):.2f} dB")
    torch.save({"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pth")

checkpoint = torch.load("last.pth", map_location="cpu", weights_only=True)
model.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["optimizer"])
print(f"reloaded loss {criterion(model(batch[0]), batch[1]).item():.6f}")
