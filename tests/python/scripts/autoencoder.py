"""A variational autoencoder."""

import argparse

import numpy as np
import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(2)
device = torch.device("mps" if torch.backends.mps.is_available() else "cpu")
SIDE, CODE = 10, 4

pictures = torch.tensor(np.random.default_rng(0).random((48, 1, SIDE, SIDE)) ** 3).float()
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(pictures), batch_size=16, shuffle=True, num_workers=args.workers
)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.inward = nn.Linear(SIDE * SIDE, 32)
        self.to_mean, self.to_log_variance = nn.Linear(32, CODE), nn.Linear(32, CODE)
        self.outward, self.to_pixels = nn.Linear(CODE, 32), nn.Linear(32, SIDE * SIDE)

    def decode(self, code):
        return torch.sigmoid(self.to_pixels(F.relu(self.outward(code))))

    def forward(self, x):
        hidden = F.relu(self.inward(x.view(-1, SIDE * SIDE)))
        mean, log_variance = self.to_mean(hidden), self.to_log_variance(hidden)
        spread = torch.exp(0.5 * log_variance)
        return self.decode(mean + torch.randn_like(spread) * spread), mean, log_variance


def bound(rebuilt, x, mean, log_variance):
    misfit = F.binary_cross_entropy(rebuilt, x.view(-1, SIDE * SIDE), reduction="sum")
    return misfit + 0.5 * torch.sum(mean.pow(2) + log_variance.exp() - log_variance - 1)


model = Autoencoder().to(device)
optimizer = optim.Adam(model.parameters(), lr=3e-3)
for _ in range(2):
    model.train()
    for (x,) in loader:
        optimizer.zero_grad()
        rebuilt, *code = model(x.to(device))
        loss = bound(rebuilt, x, *code)
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item() / len(x):.6f}")
    model.eval()
    with torch.no_grad():
        side_by_side = torch.cat([x[:4], model(x)[0].view(-1, 1, SIDE, SIDE)[:4]])
        dreams = model.decode(torch.randn(8, CODE).to(device)).cpu().view(8, 1, SIDE, SIDE)
        sheet = torch.cat([side_by_side, dreams]).mul(255).add_(0.5).clamp_(0, 255)
        np.save("sheet.npy", sheet.permute(0, 2, 3, 1).to("cpu", torch.uint8).numpy())
