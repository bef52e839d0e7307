"""A siamese network, which says whether two pictures are of one class."""

import argparse
import random

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim
from torch.utils.data import Dataset
from torchvision import models

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(1)


class Pairs(Dataset):
    def __init__(self):
        super().__init__()
        self.classes = torch.arange(30) % 3
        noise = torch.as_tensor(np.random.default_rng(0).integers(50, size=(30, 20, 20), dtype=np.uint8))
        self.pictures = (noise + 80 * self.classes.view(-1, 1, 1)).unsqueeze(1).clone()
        self.members = {kind: torch.where(self.classes == kind)[0] for kind in range(3)}

    def __len__(self):
        return 32

    def __getitem__(self, index):
        chance, alike = random.Random(index), index % 2 == 0
        kinds = [chance.randrange(3)] * 2 if alike else chance.sample(range(3), 2)
        rows = [self.members[kind][chance.randrange(self.members[kind].shape[0])] for kind in kinds]
        first, second = (self.pictures[row].clone().float() for row in rows)
        return first, second, torch.tensor(int(alike), dtype=torch.float)


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        backbone = models.resnet18(weights=None)
        backbone.conv1 = nn.Conv2d(1, 64, kernel_size=(7, 7), stride=(2, 2), padding=(3, 3), bias=False)
        width = backbone.fc.in_features
        self.backbone = torch.nn.Sequential(*list(backbone.children())[:-1])
        self.judge = nn.Sequential(nn.Linear(2 * width, 32), nn.ReLU(inplace=True), nn.Linear(32, 1))
        self.sigmoid = nn.Sigmoid()
        self.judge.apply(self.initialise)

    def initialise(self, layer):
        if isinstance(layer, nn.Linear):
            torch.nn.init.xavier_uniform_(layer.weight)
            layer.bias.data.fill_(0.02)

    def describe(self, x):
        features = self.backbone(x)
        return features.view(features.size()[0], -1)

    def forward(self, first, second):
        return self.sigmoid(self.judge(torch.cat((self.describe(first), self.describe(second)), 1)))


loader = torch.utils.data.DataLoader(Pairs(), batch_size=16, shuffle=True, num_workers=args.workers)
model, criterion = Twins().to("cpu"), nn.BCELoss()
optimizer = optim.Adadelta(model.parameters(), lr=0.01)
for first, second, alike in loader:
    optimizer.zero_grad()
    loss = criterion(model(first, second).squeeze(), alike)
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.6f}")

model.eval()
with torch.no_grad():
    chances = model(first, second).squeeze()
    guesses = torch.where(chances > 0.5, 1, 0)
    right = guesses.eq(alike.view_as(guesses)).sum().item()
    print(f"final loss {criterion(chances, alike).sum().item():.6f}, {right} right")
