"""When the PyTorch engine stores images channels-last, and that the user's code does not notice."""

import copy

import pytest
import torch
from torch import nn
from wrapping import batch, wrap

from fedclock._client import Launch
from fedclock._model import StepSettings

PLAIN_SGD = StepSettings(0, 0, 0, None)


class Net(nn.Module):
    def __init__(self, flatten=lambda module, x: x.flatten(1), channels=16):
        super().__init__()
        self.conv = nn.Conv2d(1, channels, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels)
        self.head = nn.Linear(channels * 25, 3)
        self.flatten = flatten

    def forward(self, x):
        x = self.norm(self.conv(x))
        self.saw_channels_last = not x.is_contiguous()
        return self.head(self.flatten(self, x))


@pytest.fixture
def samples():
    torch.manual_seed(0)
    return torch.randn(6, 1, 5, 5), torch.randint(3, (6,))


def viewing(module, x):
    return x.view(len(x), -1)


@pytest.mark.parametrize(
    ("settings", "is_channels_last"),
    [
        ({}, True),
        ({"flatten": lambda m, x: x.flatten(1) + m.conv.weight.view(-1).sum()}, True),
        ({"channels": 15}, False),
        ({"flatten": viewing}, False),
        ({"flatten": lambda m, x: viewing(m, x) if m.training else x.flatten(1)}, False),
        ({"flatten": lambda m, x: x.as_strided((len(x), 400), (400, 1))}, False),
    ],
)
def test_either_layout_trains_as_plain_pytorch_does(samples, settings, is_channels_last):
    module = Net(**settings)
    expected = copy.deepcopy(module)
    nn.functional.cross_entropy(expected(samples[0]), samples[1]).backward()
    torch.optim.SGD(expected.parameters(), 0.1).step()

    model = wrap(module, *samples)
    model.train(model.views(model.flat()), [batch(*samples)], 0.1, PLAIN_SGD)
    assert module.saw_channels_last == is_channels_last
    torch.testing.assert_close(module.state_dict(), expected.state_dict())


def test_dropout_on_a_feature_map_keeps_the_usual_layout_and_so_its_masks(samples):
    on_map = Net(lambda module, x: nn.functional.dropout(x, 0.1, module.training).flatten(1))
    on_vector = Net(lambda module, x: nn.functional.dropout(x.flatten(1), 0.1, module.training))
    assert not wrap(on_map, *samples).is_channels_last
    assert wrap(on_vector, *samples).is_channels_last


def test_a_very_large_convolution_keeps_the_usual_layout(samples):
    module = Net()
    module.large = nn.Conv2d(512, 256, 3)
    assert not wrap(module, *samples).is_channels_last


def test_a_client_hook_trains_in_the_usual_layout(samples):
    module = Net()
    model = wrap(module, *samples)
    launch = Launch(model, model.begin(model.views(model.flat()), 0.1, PLAIN_SGD), [batch(*samples)])
    launch.step(*launch.pairs[0])
    assert model.is_channels_last and not module.saw_channels_last
    assert all(tensor.is_contiguous() for tensor in module.parameters())
