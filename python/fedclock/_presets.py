"""The presets that are no plain list of layers, as PyTorch modules for a client hook to train.

Each has the names, the order of tensors and the computation that `learner/src/model/presets.rs` gives it. The first
weights come from there too, so these modules keep PyTorch's defaults.
"""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn.functional import relu


def preset(name: str, shape: tuple[int, ...], classes: int, is_text: bool) -> nn.Module:
    """`shape` is that of one sample: channels × height × width for an image."""
    match name:
        case "resnet20":
            return _resnet20(shape[0], classes)
        case "resnet18":
            return _resnet18(shape[0], classes)
        case "mobile":
            return _mobile(shape[0], classes)
        case "lstm":
            return _Lstm(shape, classes, is_text)
    raise AssertionError(f"{name} is no preset of this kind")


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution without a bias, which is padded so that only its stride shrinks the image."""
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, groups=groups, bias=False)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class _GlobalAverage(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))


class _GroupNormBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = _conv(inputs, outputs, 3, stride)
        self.norm1 = nn.GroupNorm(2, outputs)
        self.conv2 = _conv(outputs, outputs, 3)
        self.norm2 = nn.GroupNorm(2, outputs)
        self.skip = _conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.norm1(self.conv1(x)))
        y = self.norm2(self.conv2(y))
        return relu(y + self.skip(x))


def _resnet20(channels: int, classes: int) -> nn.Module:
    body = nn.Sequential(_conv(channels, 16, 3), nn.GroupNorm(2, 16), nn.ReLU())
    inputs = 16
    for outputs in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        body.append(_GroupNormBlock(inputs, outputs))
        inputs = outputs
    return _named(body=body, average=_GlobalAverage(), head=nn.Linear(inputs, classes))


class _BatchNormBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = _conv(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _conv(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        return relu(y + self.downsample(x))


def _resnet18(channels: int, classes: int) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(_BatchNormBlock(inputs, outputs), _BatchNormBlock(outputs, outputs))

    return _named(
        conv1=_conv(channels, 64, 7, stride=2),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        layer1=stage(64, 64),
        layer2=stage(64, 128),
        layer3=stage(128, 256),
        layer4=stage(256, 512),
        average=_GlobalAverage(),
        fc=nn.Linear(512, classes),
    )


class _InvertedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        wide = 6 * inputs
        self.is_residual = inputs == outputs
        self.body = nn.Sequential(
            _conv(inputs, wide, 1),
            nn.BatchNorm2d(wide),
            nn.ReLU6(),
            _conv(wide, wide, 3, stride=1 if self.is_residual else 2, groups=wide),
            nn.BatchNorm2d(wide),
            nn.ReLU6(),
            _conv(wide, outputs, 1),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return x + y if self.is_residual else y


def _mobile(channels: int, classes: int) -> nn.Module:
    body = nn.Sequential(_conv(channels, 16, 3), nn.BatchNorm2d(16), nn.ReLU6())
    inputs = 16
    for outputs in (24, 24, 32, 32, 32, 64, 64):
        body.append(_InvertedBlock(inputs, outputs))
        inputs = outputs
    body.extend([_conv(inputs, 256, 1), nn.BatchNorm2d(256), nn.ReLU6()])
    return _named(body=body, average=_GlobalAverage(), head=nn.Linear(256, classes))


class _Lstm(nn.Module):
    """It reads text character by character, and an image row by row."""

    def __init__(self, shape: tuple[int, ...], classes: int, is_text: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes, 8) if is_text else None
        features = 8 if is_text else shape[0] * shape[2]
        self.lstm = nn.LSTM(features, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> Tensor:
        # A row of an image has the channels of each pixel together.
        steps = x.permute(0, 2, 3, 1).flatten(2) if self.embedding is None else self.embedding(x)
        states, _ = self.lstm(steps)
        return self.head(states[:, -1])
