"""The PyTorch twin of a built-in model, for a client hook to train."""

import torch
from torch import Tensor, nn

from ._channel import Message
from ._data import Format
from ._presets import preset


def twin(design: list[Message] | str, format: Format, weights: Tensor) -> nn.Module:
    """`design` is a list of layers or the name of a preset, and `weights` is the flat model."""
    if isinstance(design, str):
        module = preset(design, format.shape, format.classes, format.is_text)
    else:
        module = _sequence(design, format.shape)
    tensors = [*module.parameters(), *(buffer for buffer in module.buffers() if buffer.is_floating_point())]
    with torch.no_grad():
        for tensor, values in zip(tensors, weights.split([own.numel() for own in tensors]), strict=True):
            tensor.copy_(values.view_as(tensor))
    return module


def _sequence(layers: list[Message], shape: tuple[int, ...]) -> nn.Module:
    module = nn.Sequential()
    sample = torch.zeros(1, *shape)
    with torch.no_grad():
        for layer in layers:
            module.append(_layer(layer, inputs=sample.shape[1]))
            sample = module[-1](sample)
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
