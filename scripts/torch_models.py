"""The benchmark workloads' models in PyTorch, for 28 x 28 images of one channel and ten classes."""

from torch import nn

CLIENTS, COHORT, STEPS, BATCH, RATE = 600, 100, 5, 20, 0.05
NAMES = ("mlp", "lenet", "cnn", "odd")


def dense(*widths: int) -> list[nn.Module]:
    """Flatten, then linear layers of these widths with a relu between each two."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def pooled(inputs: int, outputs: int, padding: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]


def build(name: str) -> nn.Sequential:
    """A preset, or `odd`: the layers of `fedclock bench --workloads odd`, whose shapes are unlike any preset's."""
    match name:
        case "mlp":
            layers = dense(784, 200, 200, 10)
        case "lenet":
            layers = pooled(1, 6, 2) + pooled(6, 16, 0) + dense(400, 120, 84, 10)
        case "cnn":
            layers = pooled(1, 32, 2) + pooled(32, 64, 2) + dense(3136, 512, 10)
        case _:
            layers = [nn.Conv2d(1, 11, 3), nn.ReLU(), nn.Conv2d(11, 21, 4, 2, 1), nn.ReLU(), nn.AvgPool2d(3, 2)]
            layers += dense(756, 77, 10)
    return nn.Sequential(*layers)
