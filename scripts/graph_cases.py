"""The models that `make_graph_fixtures.py` traces. None has dropout, whose masks PyTorch cannot repeat."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 5
TOKENS = 11

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "hardtanh": partial(nn.Hardtanh, -0.5, 1.5),
    "leaky-relu": partial(nn.LeakyReLU, 0.2),
    "elu": partial(nn.ELU, 0.7),
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "gelu-tanh": partial(nn.GELU, approximate="tanh"),
    "hardsigmoid": nn.Hardsigmoid,
    "hardswish": nn.Hardswish,
}


@dataclass
class Case:
    name: str
    # That of one sample. A sample of one axis is a line of tokens if `is_text`.
    shape: tuple[int, ...]
    samples: int
    build: Callable[[], nn.Module]
    is_text: bool = False
    # Whether it has so many relus that some are near tipping with any seed.
    is_deep: bool = False


class Net(nn.Module):
    """A module whose forward pass is `compute(module, x)`, and which has `parts` as its attributes."""

    def __init__(self, compute: Callable[[Any, Tensor], Tensor], **parts: Any) -> None:
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: Tensor) -> Tensor:
        return self.compute(self, x)


def classifier(*layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(CLASSES))


def chain(name: str, shape: tuple[int, ...], samples: int, layers: Callable[[], list[nn.Module]]) -> Case:
    return Case(name, shape, samples, lambda: classifier(*layers()))


def _times(factor: float) -> nn.Module:
    return Net(lambda _, x: x * factor)


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape))


class Frozen(nn.Module):
    """Keeps a layer's parameters fixed, or else its statistics only."""

    def __init__(self, layer: nn.Module, is_trained: bool = False) -> None:
        super().__init__()
        self.layer = layer.requires_grad_(is_trained)

    def train(self, mode: bool = True) -> "Frozen":
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)


def _residual(*body: nn.Module) -> nn.Module:
    return Net(lambda m, x: x + m.body(x), body=nn.Sequential(*body))


def _excited(channels: int) -> nn.Module:
    """Squeeze and excitation."""
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, channels, 1), nn.Sigmoid())
    return Net(lambda m, x: x * m.gate(x), gate=gate)


def _shuffled(channels: int) -> nn.Module:
    """ShuffleNet's block, for an even number of channels."""

    def compute(module: Any, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        return functional.channel_shuffle(torch.cat([kept, module.branch(changed)], 1), 2)

    return Net(compute, branch=nn.Conv2d(channels // 2, channels // 2, 3, padding=1))


def _after_conv(name: str, samples: int, layers: Callable[[], list[nn.Module]]) -> Case:
    """The layers get 3 channels of 7 × 6, and must pass a gradient back."""
    return chain(name, (2, 7, 6), samples, lambda: [nn.Conv2d(2, 3, 3, padding=1), *layers()])


def _convolutions() -> Iterator[Case]:
    yield chain("linear", (13,), 5, lambda: [nn.Linear(13, 19), nn.ReLU(), nn.Linear(19, 7, bias=False)])
    yield chain("linear-on-image", (3, 4, 5), 3, lambda: [])
    yield chain("linear-on-sequence", (5, 3), 4, lambda: [nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 3)])
    yield _after_conv("conv-strided", 3, lambda: [nn.Conv2d(3, 5, (3, 2), (2, 1), (1, 2)), nn.ReLU()])
    yield _after_conv("conv-pointwise", 4, lambda: [nn.Conv2d(3, 7, 1), nn.Conv2d(7, 5, 1, 2, bias=False)])
    yield _after_conv("conv-dilated", 5, lambda: [nn.Conv2d(3, 5, 3, 1, (1, 2), (2, 3)), nn.ReLU()])
    yield _after_conv("conv-same", 3, lambda: [nn.Conv2d(3, 3, (2, 4), padding="same")])
    yield _after_conv("conv-grouped", 6, lambda: [nn.Conv2d(3, 9, 1), nn.Conv2d(9, 6, 3, 2, groups=3), nn.ReLU()])
    yield _after_conv(
        "conv-depthwise",
        7,
        lambda: [nn.Conv2d(3, 3, 3, 1, 1, groups=3), nn.ReLU6(), nn.Conv2d(3, 3, 5, 2, 2, groups=3, bias=False)],
    )
    yield _after_conv("conv-depth-multiplier", 3, lambda: [nn.Conv2d(3, 6, 3, 2, 1, groups=3)])
    yield chain(
        "conv-1d",
        (3, 17),
        4,
        lambda: [nn.Conv1d(3, 5, 3), nn.BatchNorm1d(5), nn.MaxPool1d(2), nn.Conv1d(5, 3, 2, 2, 1, 2), nn.AvgPool1d(2)],
    )


def _pools() -> Iterator[Case]:
    pools: dict[str, Callable[[], list[nn.Module]]] = {
        "max-fused": lambda: [nn.ReLU(), nn.MaxPool2d(2)],
        "max-overlapping": lambda: [nn.MaxPool2d(3, 2, 1)],
        "max-ceil": lambda: [nn.MaxPool2d((2, 3), 2, ceil_mode=True)],
        "average": lambda: [nn.AvgPool2d(3, 2, 1, ceil_mode=True)],
        "average-without-padding": lambda: [nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False)],
        "adaptive-average": lambda: [nn.AdaptiveAvgPool2d((3, 4))],
        "adaptive-max": lambda: [nn.AdaptiveMaxPool2d((4, 1))],
        "global": lambda: [Net(lambda _, x: x.mean((2, 3)))],
        "along-axes": lambda: [Net(lambda _, x: torch.cat([x.mean(1).sum(2), x.max(3).values.mean(2)], 1))],
    }
    for number, (name, layers) in enumerate(pools.items()):
        yield _after_conv(f"pool-{name}", 3 + number % 5, layers)


def _norms() -> Iterator[Case]:
    norms: dict[str, Callable[[], list[nn.Module]]] = {
        "batch": lambda: [nn.BatchNorm2d(3, eps=1e-3, momentum=0.3), nn.ReLU(), nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5)],
        "batch-plain": lambda: [nn.BatchNorm2d(3, affine=False), nn.SiLU()],
        "batch-vector": lambda: [nn.Flatten(), nn.LazyLinear(7), nn.BatchNorm1d(7), nn.ReLU()],
        "stored": lambda: [Frozen(nn.BatchNorm2d(3), is_trained=True), nn.ReLU()],
        "group": lambda: [nn.Conv2d(3, 9, 3, 2), nn.GroupNorm(3, 9), nn.ReLU(), nn.GroupNorm(1, 9, affine=False)],
        "instance": lambda: [nn.InstanceNorm2d(3, affine=True), nn.Hardtanh()],
        "pixel": lambda: [nn.Conv2d(3, 7, 3, 2), Net(lambda _, x: x.movedim(1, -1)), nn.LayerNorm(7), nn.ReLU()],
        "layer": lambda: [nn.LayerNorm((3, 7, 6), bias=False)],
    }
    for number, (name, layers) in enumerate(norms.items()):
        yield _after_conv(f"norm-{name}", 3 + number % 5, layers)
    yield chain("norm-first", (3, 4, 5), 4, lambda: [nn.BatchNorm2d(3)])


def _activations() -> Iterator[Case]:
    def layers(activation: Callable[[], nn.Module]) -> list[nn.Module]:
        # The factor spreads the values over all pieces of the function.
        return [nn.Linear(3, 19), _times(6), activation()]

    for name, activation in ACTIVATIONS.items():
        yield chain(f"activation-{name}", (3,), 5, partial(layers, activation))


def _in_place(_: nn.Module, x: Tensor) -> Tensor:
    x[:, :1, ::2] += 1.5
    x[:, 2, 3] = 0
    x[:, 1:].tanh_()
    return x


def _with_tensors() -> nn.Module:
    module = Net(
        lambda m, x: (x * m.gain.view(3, 1, 1).sigmoid() + m.position - m.shift) * m.mask / m.gain_of_rows,
        gain=_parameter(3),
        position=_parameter(1, 3, 7, 6),
        unused=_parameter(4),
        gain_of_rows=torch.rand(7, 1) + 0.5,
    )
    module.register_buffer("shift", torch.randn(6))
    module.register_buffer("mask", (torch.rand(7, 6) < 0.7).float(), persistent=False)
    return module


def _branches() -> Iterator[Case]:
    def moved(name: str, samples: int, move: Callable[[Tensor], Tensor]) -> Case:
        return _after_conv(name, samples, lambda: [Net(lambda _, x: move(x))])

    yield _after_conv(
        "residual", 3, lambda: [_residual(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)), nn.ReLU(), _residual()]
    )
    yield _after_conv("excitation", 4, lambda: [nn.GroupNorm(1, 3), _excited(3)])
    yield _after_conv("shuffle", 5, lambda: [nn.Conv2d(3, 6, 3, 2), _shuffled(6), _shuffled(6)])
    yield _after_conv("in-place", 3, lambda: [Net(_in_place)])
    yield _after_conv("tensors", 6, lambda: [_with_tensors()])
    yield moved("arithmetic", 7, lambda x: (2 - x) * x / 3 - x * x + 0.5)
    yield moved("division", 4, lambda x: x / (x * x + 1))
    yield moved("pad", 3, lambda x: functional.pad(x[:, :, ::2, 1:], (1, 0, 2, 1)).sigmoid().flip(3))
    yield moved("upsample", 4, lambda x: functional.interpolate(x[:, :, :3, :2], scale_factor=2).transpose(1, 2))
    yield chain(
        "frozen",
        (2, 7, 6),
        5,
        lambda: [
            Frozen(nn.Conv2d(2, 3, 3)),
            nn.Conv2d(3, 5, 1),
            Frozen(nn.BatchNorm2d(5)),
            Frozen(nn.Conv2d(5, 3, 3)),
            Frozen(nn.GroupNorm(1, 3)),
        ],
    )
    yield Case("log-softmax", (7,), 3, lambda: nn.Sequential(nn.Linear(7, CLASSES), nn.LogSoftmax(1)))
    yield Case("scores-gathered", (7,), 4, lambda: Net(lambda m, x: m.head(x)[:, 1::2], head=nn.Linear(7, 2 * CLASSES)))


def _last_step(features: int, hidden: int, **settings: Any) -> nn.Module:
    return Net(lambda m, x: m.lstm(x)[0][:, -1], lstm=nn.LSTM(features, hidden, batch_first=True, **settings))


def _both_directions(module: Any, x: Tensor) -> Tensor:
    zeros = x.new_zeros(4, len(x), 3)
    states, (last, _) = module.lstm(x.transpose(0, 1), (zeros, zeros))
    return torch.cat([states.mean(0), last[-2], last[-1]], 1)


def _sequences() -> Iterator[Case]:
    def text(name: str, samples: int, layers: Callable[[], list[nn.Module]]) -> Case:
        return Case(name, (6,), samples, lambda: classifier(*layers()), is_text=True)

    yield text("embedding", 5, lambda: [nn.Embedding(TOKENS, 3, padding_idx=2), nn.LayerNorm(3, eps=0.1)])
    yield text("lstm", 7, lambda: [nn.Embedding(TOKENS, 3), _last_step(3, 7, num_layers=2)])
    yield text("lstm-frozen", 3, lambda: [Frozen(nn.Embedding(TOKENS, 3)), nn.Linear(3, 3), Frozen(_last_step(3, 5))])
    yield chain("lstm-without-biases", (4, 3), 4, lambda: [_last_step(3, 5, bias=False)])
    yield chain(
        "lstm-bidirectional", (5, 3), 3, lambda: [Net(_both_directions, lstm=nn.LSTM(3, 3, 2, bidirectional=True))]
    )
    yield chain(
        "time-in-batch",
        (4, 3),
        6,
        lambda: [
            Net(
                lambda m, x: m.body(x.transpose(0, 1).reshape(-1, 3)).view(4, -1, 5).transpose(0, 1),
                body=nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.GELU()),
            )
        ],
    )


def _random_block(draw: random.Random, channels: int, side: int) -> nn.Module:
    """A few layers for an image of `channels`, whose shorter side is `side`."""
    activation = draw.choice([nn.ReLU] * 4 + list(ACTIVATIONS.values()))()
    groups = draw.choice([count for count in range(1, channels + 1) if channels % count == 0])
    kernel = draw.choice([1, 2, 3, 3, 5])
    outputs = groups * draw.randint(1, max(1, 9 // groups))
    # A norm over very few values magnifies rounding.
    norms = [nn.BatchNorm2d(channels), nn.GroupNorm(groups, channels), Frozen(nn.BatchNorm2d(channels))]
    norm = draw.choice(norms) if side > 2 else nn.Identity()
    match draw.choice(["conv", "conv", "grouped", "norm", "residual", "excited", "joined", "pool", "shuffled"]):
        case "conv":
            conv = nn.Conv2d(channels, draw.randint(2, 9), kernel, draw.choice([1, 1, 2]), kernel // 2)
            return nn.Sequential(conv, activation)
        case "grouped":
            dilation = draw.randint(1, 2)
            return nn.Conv2d(channels, outputs, kernel, padding="same", dilation=dilation, groups=groups)
        case "norm":
            return nn.Sequential(norm, activation)
        case "residual":
            return _residual(nn.Conv2d(channels, channels, 3, padding=1, groups=groups, bias=False), norm, activation)
        case "joined":
            branch = nn.Sequential(nn.Conv2d(channels, draw.randint(1, 4), 1), activation)
            return Net(lambda m, x: torch.cat([m.branch(x), x], 1), branch=branch)
        case "pool" if side > 3:
            pools = [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(3)]
            return draw.choice(pools)
        case "shuffled" if channels % 2 == 0:
            return _shuffled(channels)
    return _excited(channels)


def _random_model(seed: int, shape: tuple[int, ...]) -> nn.Module:
    draw = random.Random(seed)
    body = nn.Sequential(nn.Conv2d(shape[0], draw.randint(2, 7), 3, padding=1))
    for _ in range(draw.randint(3, 7)):
        _, channels, *sides = body.eval()(torch.zeros(1, *shape)).shape
        body.append(_random_block(draw, channels, min(sides)))
    match draw.choice(["flatten", "average", "lstm"]):
        case "average":
            body.append(nn.AdaptiveAvgPool2d(1))
        case "lstm":
            channels = body.eval()(torch.zeros(1, *shape)).shape[1]
            body.append(Net(lambda _, x: x.mean(3).transpose(1, 2)))
            body.append(_last_step(channels, draw.randint(2, 6), bidirectional=draw.random() < 0.5))
    return classifier(body)


def _random_cases(seeds: range) -> Iterator[Case]:
    for seed in seeds:
        draw = random.Random(-seed - 1)
        shape = (draw.randint(1, 3), draw.randint(5, 9), draw.randint(5, 9))
        yield Case(f"random-{seed:02}", shape, draw.randint(3, 7), partial(_random_model, seed, shape))


def small_cases() -> list[Case]:
    """Together they have every primitive but dropout, every variant of each, and every activation."""
    groups = [_convolutions(), _pools(), _norms(), _activations(), _branches(), _sequences(), _random_cases(range(4))]
    return [case for group in groups for case in group]


def _wide(name: str, side: int, samples: int, inputs: int, outputs: int, **settings: int) -> Case:
    def layers() -> list[nn.Module]:
        # Among very many relus, some are always near tipping.
        activation = nn.ReLU() if samples * side * side * outputs < 30_000 else nn.Tanh()
        conv = nn.Conv2d(inputs, outputs, **{"kernel_size": 3} | settings)
        return [nn.Conv2d(3, inputs, 1), nn.Tanh(), conv, activation]

    return chain(f"wide-{name}", (3, side, side), samples, layers)


def _wide_cases() -> Iterator[Case]:
    for side, inputs, outputs in [(4, 80, 64), (7, 64, 80), (9, 19, 37), (14, 32, 48), (28, 16, 16)]:
        for padding in range(3):
            yield _wide(f"3x3-side-{side}-padding-{padding}", side, 3 + padding, inputs, outputs, padding=padding)
    yield _wide("strided", 14, 4, 24, 50, stride=2, padding=1)
    yield _wide("strided-7x7", 15, 3, 25, 33, kernel_size=7, stride=2, padding=3)
    yield _wide("pointwise", 7, 5, 100, 24, kernel_size=1)
    yield _wide("pointwise-strided", 9, 5, 40, 72, kernel_size=1, stride=2)
    yield _wide("dilated", 9, 3, 24, 40, padding=2, dilation=2)
    yield _wide("grouped", 9, 4, 48, 100, padding=1, groups=4)
    yield _wide("grouped-strided", 9, 3, 75, 51, stride=2, groups=3)
    yield _wide("depthwise", 7, 5, 100, 100, padding=1, groups=100)
    yield _wide("depthwise-strided", 14, 4, 24, 24, stride=2, padding=1, groups=24)
    yield _wide("depthwise-5x5", 9, 3, 58, 58, kernel_size=5, padding=2, groups=58)
    yield _wide("batch-23", 7, 23, 32, 24, padding=1)
    yield chain(
        "wide-norms",
        (3, 5, 5),
        23,
        lambda: [nn.Conv2d(3, 70, 3), nn.BatchNorm2d(70), nn.ReLU6(), nn.Conv2d(70, 48, 1), nn.GroupNorm(2, 48)],
    )
    yield chain("wide-pools", (3, 9, 9), 3, lambda: [nn.Conv2d(3, 37, 3), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2)])
    yield chain("wide-lstm", (9, 19), 23, lambda: [_last_step(19, 70, num_layers=2)])


def large_cases() -> list[Case]:
    # Only these cases need it.
    from torchvision import models  # type: ignore[import-untyped, import-not-found, unused-ignore]

    published = {
        "resnet18": models.resnet18,
        "mobilenet-v2": partial(models.mobilenet_v2, dropout=0.0),
        "shufflenet-v2": models.shufflenet_v2_x1_0,
    }
    deep = [
        Case(f"torchvision-{name}", (3, 64, 64), 4, partial(build, num_classes=CLASSES), is_deep=True)
        for name, build in published.items()
    ]
    return [*_random_cases(range(4, 44)), *_wide_cases(), *deep]
