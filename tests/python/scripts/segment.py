"""A U-Net that marks discs and squares in noisy pictures."""

import argparse

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import optim
from torch.utils.data import DataLoader, Dataset, random_split

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(6)
CLASSES, MIXED_PRECISION = 3, False


class Shapes(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        rows, columns = np.ogrid[:18, :21]
        mask = 1 * (np.hypot(rows - rng.integers(18), columns - 6) < 4)
        mask[index : index + 5, 14:19] = 2
        image = mask[None] + rng.normal(0, 0.3, (1, 18, 21))
        return {
            "image": torch.as_tensor(image.copy()).float().contiguous(),
            "mask": torch.as_tensor(mask.copy()).long().contiguous(),
        }


def twice(channels, out):
    layers = []
    for width in channels, out:
        layers += [
            nn.Conv2d(width, out, 3, padding=1, bias=False),
            nn.BatchNorm2d(out),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class Rise(nn.Module):
    def __init__(self, enlarge, channels, out):
        super().__init__()
        self.enlarge, self.mix = enlarge, twice(channels, out)

    def forward(self, low, skip):
        low = self.enlarge(low)
        rows, columns = skip.size()[2] - low.size()[2], skip.size()[3] - low.size()[3]
        low = F.pad(low, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.mix(torch.cat([skip, low], dim=1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = twice(1, 4)
        self.middle = nn.Sequential(nn.MaxPool2d(2), twice(4, 8))
        self.bottom = nn.Sequential(nn.MaxPool2d(2), twice(8, 16))
        self.to_middle = Rise(nn.ConvTranspose2d(16, 8, kernel_size=2, stride=2), 16, 8)
        self.to_top = Rise(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), 12, 4)
        self.head = nn.Conv2d(4, CLASSES, kernel_size=1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        return self.head(self.to_top(self.to_middle(self.bottom(middle), middle), top))


def dice(guess, mask):
    truth = F.one_hot(mask, CLASSES).permute(0, 3, 1, 2).float()
    guess, truth = guess.flatten(0, 1), truth.flatten(0, 1)
    shared, total = 2 * (guess * truth).sum(dim=(-1, -2)), (guess + truth).sum(dim=(-1, -2))
    return ((shared + 1e-6) / (torch.where(total == 0, shared, total) + 1e-6)).mean()


@torch.inference_mode()
def score(model, loader):
    model.eval()
    total = 0
    for batch in loader:
        assert batch["mask"].min() >= 0 and batch["mask"].max() < CLASSES
        total += dice(model(batch["image"]).softmax(1), batch["mask"])
    model.train()
    return total / max(len(loader), 1)


device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
training, held_out = random_split(Shapes(), [8, 4], generator=torch.Generator().manual_seed(0))
loading = dict(batch_size=4, num_workers=args.workers, pin_memory=True)
model = UNet().to(memory_format=torch.channels_last).to(device=device)
optimizer = optim.RMSprop(model.parameters(), lr=1e-4, weight_decay=1e-8, momentum=0.9, foreach=True)
scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0, threshold=0.5)
scaler, criterion = torch.amp.GradScaler(enabled=MIXED_PRECISION), nn.CrossEntropyLoss()

for _ in range(3):
    for batch in DataLoader(training, shuffle=True, **loading):
        images = batch["image"].to(device=device, dtype=torch.float32, memory_format=torch.channels_last)
        masks = batch["mask"].to(device=device, dtype=torch.long)
        with torch.autocast(device.type, enabled=MIXED_PRECISION):
            logits = model(images)
            loss = criterion(logits, masks)
            loss += 1 - dice(F.softmax(logits, dim=1).float(), masks)
        optimizer.zero_grad(set_to_none=True)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        print(f"loss {loss.item():.6f}")
    for name, value in model.named_parameters():
        assert not (torch.isinf(value) | torch.isnan(value.grad)).any(), name
    overlap = score(model, DataLoader(held_out, drop_last=True, **loading))
    scheduler.step(overlap)
    print(f"Dice loss {1 - overlap:.6f} at a rate of {optimizer.param_groups[0]['lr']}")

state = model.state_dict()
state["mask_values"] = [0, 1, 2]
torch.save(state, "unet.pth")
state = torch.load("unet.pth", map_location=device)
assert state.pop("mask_values") == [0, 1, 2]
model.load_state_dict(state)
