"""A regression with its own data, loss and metric: thermometers that each see one part of the year."""

import math

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset


def readings(days: Tensor) -> TensorDataset:
    degrees = 10 - 8 * torch.cos(2 * math.pi * days / 365) + torch.randn(len(days))
    return TensorDataset(days[:, None] / 90 - 2, degrees)


def load(clients: int) -> tuple[dict[str, TensorDataset], TensorDataset]:
    """fedclock gives `clients` from the config, and has seeded torch."""
    own = {f"sensor-{i}": readings(300 * torch.rand(1) + 65 * torch.rand(20 + i % 50)) for i in range(clients)}
    return own, readings(365 * torch.rand(500))


class Forecast(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1), nn.Flatten(0))

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return (output - target) ** 2

    def metrics(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"absolute_error": (output - target).abs()}
