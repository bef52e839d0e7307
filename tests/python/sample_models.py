"""Models written as for PyTorch, from either framework's `nn`."""

from typing import Any


def plain(nn: Any) -> Any:
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)),
        *(
            nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Conv2d(16, 8, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(72, 20), nn.LeakyReLU(0.1), nn.Linear(20, 5)),
    )


def residual(nn: Any) -> Any:
    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            self.conv, self.norm = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x: Any) -> Any:
            out = self.norm(self.conv(x))
            out += x
            return self.relu(out)

    class Net(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, 2, 2), nn.SiLU(), Block(8), nn.AvgPool2d(2))
            self.blocks = nn.ModuleList(Block(8) for _ in range(2))
            self.fc = nn.Linear(8, 5)

        def forward(self, x: Any) -> Any:
            x = self.stem(x)
            for block in self.blocks:
                x = nn.functional.relu(block(x) - x[:, :1])
            x = nn.functional.adaptive_avg_pool2d(x, 1)
            return self.fc(x.view(x.size(0), -1))

    return Net()


# Each takes [N, 3, 12, 12] and gives [N, 5].
NETWORKS = [plain, residual]
