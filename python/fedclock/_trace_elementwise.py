"""The operators that treat each element by itself: activations, arithmetic and dropout."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._channel import Message
from ._trace_graph import Extent
from ._trace_index import Builder, Operand, Rows, densest_axis, owners_of
from ._trace_place import Unsupported


def _clamp(low: float | None, high: float | None) -> Message:
    if not all(isinstance(limit, int | float | None) for limit in (low, high)):
        raise Unsupported("is supported only with plain numbers as its limits")
    low = -math.inf if low is None else float(low)
    high = math.inf if high is None else float(high)
    return {"type": "clamp", "min": low, "max": high}


def _affine(factor: float, shift: float) -> Message:
    return {"type": "affine", "factor": float(factor), "shift": float(shift)}


def _elu(alpha: float, scale: float, input_scale: float) -> Message:
    if scale != 1 or input_scale != 1:
        raise Unsupported("is supported only without a scale")
    return {"type": "elu", "alpha": float(alpha)}


# By the name of PyTorch's operator. Each gets that operator's arguments after the first, and gives an `Activation`.
ACTIVATIONS: dict[str, Callable[..., Message]] = {
    "relu": lambda: _clamp(0, None),
    "relu6": lambda: _clamp(0, 6),
    "hardtanh": _clamp,
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": lambda low: _clamp(low, None),
    "clamp_max": lambda high: _clamp(None, high),
    "neg": lambda: _affine(-1, 0),
    "reciprocal": lambda: {"type": "reciprocal"},
    "leaky_relu": lambda slope: {"type": "leaky_relu", "slope": float(slope)},
    "elu": _elu,
    "sigmoid": lambda: {"type": "sigmoid"},
    "tanh": lambda: {"type": "tanh"},
    "silu": lambda: {"type": "silu"},
    "gelu": lambda approximate: {"type": "gelu_tanh" if approximate == "tanh" else "gelu"},
    "hardsigmoid": lambda: {"type": "hardsigmoid"},
    "hardswish": lambda: {"type": "hardswish"},
}


def elementwise(builder: Builder, op: Message, *indices: Tensor) -> Tensor:
    """The node keeps the order and the extent of the first operand that is a whole value."""
    indices = torch.broadcast_tensors(*indices)
    owners = owners_of(torch.stack(indices, -1))
    operands = [builder.rows(index[..., None], owners) for index in indices]
    order, extent = _layout(builder, operands, indices[0])
    operands = [rows.in_order(order) for rows in operands]
    inputs = [builder.read(rows.addresses, extent) for rows in operands]
    return builder.compute(op, inputs, extent, operands[0])[..., 0]


def _layout(builder: Builder, operands: list[Rows], first: Tensor) -> tuple[Tensor, Extent]:
    """The order in which to store the elements of a sample, and their extent."""
    # A tensor of the model is a whole value too, but is stored in PyTorch's order, which suits no later node.
    for rows in sorted(operands, key=lambda rows: not builder.is_from_batch(rows.addresses)):
        order = rows.addresses[:, 0].argsort(stable=True)
        if stored := builder.stored(rows.addresses[order]):
            return order, stored.extent
    # All are gathered. The axis that is stored together now stays so, as the channels.
    count = len(operands[0])
    axis = densest_axis(first)
    if axis is None or count % first.shape[axis]:
        return torch.arange(count), Extent(1, 1, count)
    channels = first.shape[axis]
    ranks = torch.arange(first.numel()).view(first.movedim(axis, -1).shape).movedim(-1, axis)
    return ranks.reshape(-1)[operands[0].numbers[0]].argsort(), Extent(1, count // channels, channels)


def activate(builder: Builder, index: Tensor, activation: Message) -> Tensor:
    if activation == _affine(1, 0):
        return index
    return elementwise(builder, {"type": "activate", "activation": activation}, index)


def scaled(builder: Builder, index: Tensor, factor: float) -> Tensor:
    return activate(builder, index, _affine(factor, 0))


def _as_number(operand: Operand | float) -> float | None:
    """The number that a constant has everywhere, if there is one."""
    if not isinstance(operand, Tensor | int | float):
        return None
    numbers = torch.as_tensor(operand, dtype=torch.float64).unique()
    return float(numbers) if len(numbers) == 1 else None


def _broadcast(builder: Builder, operand: Operand | float, constant: Any) -> Tensor:
    return torch.broadcast_tensors(builder.index_of(operand), torch.as_tensor(constant))[0]


def _weighted_sum(builder: Builder, *terms: tuple[float, Operand | float]) -> Tensor:
    """The sum of two terms, each of which is a factor and an operand."""
    for (factor, operand), (other_factor, other) in (terms, terms[::-1]):
        if (number := _as_number(other)) is not None:
            return activate(builder, _broadcast(builder, operand, other), _affine(factor, other_factor * number))
    indices = [
        builder.index_of(factor * term) if isinstance(term, Tensor) else scaled(builder, builder.index_of(term), factor)
        for factor, term in terms
    ]
    return elementwise(builder, {"type": "add"}, *indices)


def _multiply(builder: Builder, first: Operand, second: Operand | float) -> Tensor:
    for operand, other in ((first, second), (second, first)):
        if (number := _as_number(other)) is not None:
            return scaled(builder, _broadcast(builder, operand, other), number)
    return elementwise(builder, {"type": "multiply"}, builder.index_of(first), builder.index_of(second))


def _divide(builder: Builder, x: Operand, divisor: Operand | float, rounding: str | None = None) -> Tensor:
    if rounding is not None:
        raise Unsupported("is supported only without rounding")
    if isinstance(divisor, Tensor | int | float):
        return _multiply(builder, x, 1 / torch.as_tensor(divisor, dtype=torch.float64))
    reciprocal = activate(builder, builder.index_of(divisor), ACTIVATIONS["reciprocal"]())
    return elementwise(builder, {"type": "multiply"}, builder.index_of(x), reciprocal)


def dropout_op(builder: Builder, index: Tensor, p: float, whole_channels: bool) -> Message:
    if p >= 1 or not owners_of(index[..., None]).all():
        raise Unsupported("is supported only with p below 1, on a tensor that depends on the batch")
    key = sum(node.op["type"] == "dropout" for node in builder.graph.nodes)
    return {"type": "dropout", "p": float(p), "key": key, "whole_channels": whole_channels}


def dropout(builder: Builder, index: Tensor, p: float) -> Tensor:
    if builder.as_evaluation:
        return index
    return elementwise(builder, dropout_op(builder, index, p, whole_channels=False), index)


def _activation(describe: Callable[..., Message]) -> Callable[..., Tensor]:
    return lambda builder, x, *settings: activate(builder, builder.index_of(x), describe(*settings))


# By the name of PyTorch's operator. Each gets the builder and that operator's arguments, and gives the result's index.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _activation(describe) for name, describe in ACTIVATIONS.items()},
    "add": lambda builder, first, second, alpha: _weighted_sum(builder, (1, first), (alpha, second)),
    "sub": lambda builder, first, second, alpha: _weighted_sum(builder, (1, first), (-alpha, second)),
    "rsub": lambda builder, first, second, alpha: _weighted_sum(builder, (-alpha, first), (1, second)),
    "mul": _multiply,
    "div": _divide,
    "dropout": lambda builder, x, p, is_training: dropout(builder, builder.index_of(x), p) if is_training and p else x,
}
