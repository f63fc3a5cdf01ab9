"""The PyTorch twin of a built-in model, for a client hook to train."""

import torch
from torch import Tensor, nn

from ._channel import Message


def twin(layers: list[Message], shape: tuple[int, ...], weights: Tensor) -> nn.Module:
    """`shape` is that of one sample, and `weights` is the flat model."""
    module = nn.Sequential()
    sample = torch.zeros(1, *shape)
    with torch.no_grad():
        for layer in layers:
            module.append(_layer(layer, inputs=sample.shape[1]))
            sample = module[-1](sample)
        parameters = list(module.parameters())
        for parameter, values in zip(parameters, weights.split([own.numel() for own in parameters]), strict=True):
            parameter.copy_(values.view_as(parameter))
    return module


def _layer(layer: Message, inputs: int) -> nn.Module:
    match layer["type"]:
        case "linear":
            return nn.Linear(inputs, layer["features"])
        case "conv2d":
            return nn.Conv2d(inputs, layer["channels"], layer["kernel"], layer["stride"], layer["padding"])
        case "max_pool":
            return nn.MaxPool2d(layer["size"], layer["stride"], layer["padding"])
        case "avg_pool":
            return nn.AvgPool2d(layer["size"], layer["stride"], layer["padding"])
        case "dropout":
            return nn.Dropout(layer["p"])
        case "relu":
            return nn.ReLU()
        case "flatten":
            return nn.Flatten()
    raise AssertionError(f"{layer} is no built-in layer")
