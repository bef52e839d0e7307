"""A convolutional generator and a critic, trained against each other."""

import argparse
import random

import numpy as np
import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.nn.parallel
import torch.optim as optim
import torch.utils.data

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()

random.seed(5)
torch.manual_seed(5)
torch.cuda.manual_seed_all(5)
cudnn.benchmark = True
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
CODE, WIDTH = 12, 8

rows = np.sin(np.random.default_rng(0).uniform(0, 2, (32, 3, 1, 1)) * np.arange(16))
stripes = torch.utils.data.TensorDataset(torch.FloatTensor(rows.repeat(16, 2)))
loader = torch.utils.data.DataLoader(stripes, batch_size=8, shuffle=True, num_workers=args.workers)


def initialise(layer):
    kind = layer.__class__.__name__
    if "Conv" in kind:
        torch.nn.init.normal_(layer.weight, 0.0, 0.05)
    elif "BatchNorm" in kind:
        layer.weight.data.normal_(1.0, 0.05)
        layer.bias.data.fill_(0)


def up(channels, out, stride=2, padding=1):
    return nn.ConvTranspose2d(channels, out, 4, stride, padding, bias=False)


def down(channels, out, stride=2, padding=1):
    return nn.Conv2d(channels, out, 4, stride, padding, bias=False)


class Network(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.main = nn.Sequential(*layers)

    def forward(self, x):
        if x.is_cuda:
            return nn.parallel.data_parallel(self.main, x)
        return self.main(x)


generator = Network(
    *(up(CODE, 2 * WIDTH, 1, 0), nn.BatchNorm2d(2 * WIDTH), nn.ReLU(True)),
    *(up(2 * WIDTH, WIDTH), nn.BatchNorm2d(WIDTH), nn.ReLU(True)),
    *(up(WIDTH, 3), nn.Tanh()),
).to(device)
critic = Network(
    *(down(3, WIDTH), nn.LeakyReLU(0.2, inplace=True)),
    *(down(WIDTH, 2 * WIDTH), nn.BatchNorm2d(2 * WIDTH), nn.LeakyReLU(0.2, inplace=True)),
    *(down(2 * WIDTH, 1, 1, 0), nn.Sigmoid()),
).to(device)
if torch.cuda.device_count() > 1:
    critic = nn.DataParallel(critic)
for network in generator, critic:
    network.apply(initialise)
    print(network)

criterion = nn.BCELoss()
preview_codes = torch.randn(4, CODE, 1, 1, device=device)
generator_optimizer = optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.999))
critic_optimizer = optim.Adam(critic.parameters(), lr=1e-3, betas=(0.5, 0.999))

for batch in loader:
    real = batch[0].to(device)
    wanted = torch.full((real.size(0),), 1, dtype=real.dtype, device=device)
    critic.zero_grad()
    on_real = criterion(critic(real).view(-1, 1).squeeze(1), wanted)
    on_real.backward()
    fake = generator(torch.randn(real.size(0), CODE, 1, 1, device=device))
    wanted.fill_(0)
    on_fake = criterion(critic(fake.detach()).view(-1), wanted)
    on_fake.backward()
    critic_optimizer.step()

    generator.zero_grad()
    wanted.fill_(1)
    verdict = critic(fake).view(-1)
    fooling = criterion(verdict, wanted)
    fooling.backward()
    generator_optimizer.step()
    print(f"critic loss {(on_real + on_fake).item():.6f}, generator loss {fooling.item():.6f}")
    print(f"mean verdict {verdict.mean().item():.3f}")

np.save("preview.npy", generator(preview_codes).detach().cpu().numpy())
torch.save(generator.state_dict(), "generator.pth")
generator.load_state_dict(torch.load("generator.pth"))
