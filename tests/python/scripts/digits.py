"""Classifies small pictures of bars."""

import argparse

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR


class Bars(torch.utils.data.Dataset):
    def __init__(self, count, seed):
        rng = np.random.default_rng(seed)
        self.labels = rng.integers(10, size=count)
        self.pixels = rng.integers(60, size=(count, 14, 14), dtype=np.uint8)
        self.pixels[np.arange(count), self.labels + 2] = 255

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        picture = torch.from_numpy(self.pixels[index]).unsqueeze(0).to(torch.float32).div(255)
        return picture.sub_(0.18).div_(0.24), int(self.labels[index])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 8, 3, 1), nn.Conv2d(8, 16, 3, 1)
        self.drop_maps, self.drop_units = nn.Dropout2d(0.2), nn.Dropout(0.4)
        self.hidden, self.head = nn.Linear(16 * 5 * 5, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.second(F.relu(self.first(x)))), 2)
        x = F.relu(self.hidden(torch.flatten(self.drop_maps(x), 1)))
        return F.log_softmax(self.head(self.drop_units(x)), dim=1)


parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(3)
accelerated = torch.accelerator.is_available()
device = torch.accelerator.current_accelerator() if accelerated else torch.device("cpu")
loading = {"batch_size": 16, "num_workers": args.workers, "pin_memory": accelerated}
training = torch.utils.data.DataLoader(Bars(48, 0), shuffle=True, **loading)
held_out = torch.utils.data.DataLoader(Bars(20, 1), **loading)

model = Classifier().to(device)
optimizer = optim.Adadelta(model.parameters(), lr=1.0)
scheduler = StepLR(optimizer, step_size=1, gamma=0.6)
for epoch in range(2):
    model.train()
    for number, (pictures, labels) in enumerate(training):
        optimizer.zero_grad()
        loss = F.nll_loss(model(pictures.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        print(f"{epoch}: {number * len(pictures)} of {len(training.dataset)}, loss {loss.item():.6f}")
    model.eval()
    total = right = 0
    with torch.no_grad():
        for pictures, labels in held_out:
            scores = model(pictures)
            total += F.nll_loss(scores, labels, reduction="sum").item()
            guesses = scores.argmax(dim=1, keepdim=True)
            right += guesses.eq(labels.view_as(guesses)).sum().item()
    print(f"held-out loss {total / len(held_out.dataset):.6f}, {right} right")
    scheduler.step()
torch.save(model.state_dict(), "digits.pt")
