"""The models and the data of the tests of the native engine."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

Arrays = tuple[np.ndarray, np.ndarray]


def pixels(count: int, seed: int) -> Arrays:
    """Images of bytes in three classes, each of which is brighter in its own channel."""
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 200, (count, 3, 9, 10))
    return (noise + 50 * np.eye(3)[labels][:, :, None, None]).astype(np.uint8), labels


def images() -> tuple[Arrays, Arrays]:
    (x, y), (x_test, y_test) = pixels(150, seed=1), pixels(40, seed=2)
    return (x / 255, y), (x_test / 255, y_test)


def tokens(last_token: int = 9, last_label: int = 2) -> tuple[list[Arrays], Arrays]:
    """The last training sample can be given a token or a label that `Words` lacks."""
    x = np.random.default_rng(1).integers(0, 10, (60, 6))
    y = x[:, -1] % 3
    x[39, 2], y[39] = last_token, last_label
    return [(x[:15], y[:15]), (x[15:16], y[15:16]), (x[16:40], y[16:40])], (x[40:], y[40:])


class Residual(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, stride=2, padding=1).requires_grad_(False)
        self.conv1 = nn.Conv2d(6, 6, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(6)
        self.conv2 = nn.Conv2d(6, 6, 3, padding=1, groups=6, bias=False)
        self.norm2 = nn.BatchNorm2d(6)
        self.head = nn.Linear(6, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        y = self.norm2(self.conv2(nn.functional.silu(self.norm1(self.conv1(x)))))
        return self.head((x + y).relu().mean((2, 3)))


class Words(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Embedding(10, 4), nn.Flatten(), nn.Dropout(0.2), nn.Linear(24, 3), nn.BatchNorm1d(3))


class BySize(nn.Sequential):
    """A trace sees only small batches. The last layer starts at zero, which at first hides the others."""

    def __init__(self) -> None:
        super().__init__(nn.Embedding(10, 4), nn.Flatten(), nn.Linear(24, 3))
        nn.init.zeros_(self[2].weight)

    def forward(self, x: Tensor) -> Tensor:
        features = self[1](self[0](x))
        return self[2](features * (1.02 if len(x) > 4 else 1))


class Hooked(BySize):
    """Its scores are as traced, but one gradient is not."""

    def __init__(self) -> None:
        super().__init__()
        self[0].weight.register_hook(lambda gradient: 1.05 * gradient)

    def forward(self, x: Tensor) -> Tensor:
        return nn.Sequential.forward(self, x)


class Running(Words):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cumsum(super().forward(x), 1)


class Plain:
    """A client hook that trains as usual."""

    def train(self, batches: list[tuple[Tensor, Tensor]], step: Callable[[Tensor, Tensor], None]) -> None:
        for inputs, targets in batches:
            step(inputs, targets)
