"""The operators that combine elements: convolutions, linear layers, norms, pools, embeddings and LSTMs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._channel import Message
from ._trace_elementwise import dropout, dropout_op, scaled
from ._trace_graph import Constant, Extent, FlatTensor, unavailable
from ._trace_index import Builder, Operand, Read, Rows, Traced, planar_order
from ._trace_place import Unsupported

LOG_SOFTMAX = unavailable("is supported only as the last step of the model, over the classes")
NO_POSITIONS = "is supported only if the positions of the maxima are not used"


def _weight(operand: Operand | None) -> FlatTensor | Constant | None:
    if isinstance(operand, Traced):
        raise Unsupported("gets a weight that is computed; only a parameter, a buffer or a constant is supported")
    return Constant.of(operand) if isinstance(operand, Tensor) else operand


def _pair(setting: Sequence[int], rank: int, vertical: int) -> list[int]:
    """A window's setting for both axes. A sequence is a row of pixels, and gets `vertical` for the other axis."""
    return [vertical, setting[0]] if rank == 1 else [setting[0], setting[-1]]


def _window(rank: int, size: Any, stride: Any = (1,), padding: Any = (0,), dilation: Any = (1,)) -> Message:
    return {
        "size": _pair(size, rank, 1),
        "stride": _pair(stride, rank, 1),
        "padding": _pair(padding, rank, 0),
        "dilation": _pair(dilation, rank, 1),
    }


def _one_for_each_sample(builder: Builder, index: Tensor) -> Rows:
    """The entries of the first axis, each of which must be all that a sample has."""
    rows = builder.rows(index.flatten(1))
    if len(rows) > 1:
        raise Unsupported(f"is supported only if its batch has one entry for each sample, and it has {len(rows)}")
    return rows


def _slide(builder: Builder, op: Message, index: Tensor, shape: Sequence[int]) -> Tensor:
    """A convolution or a pool on batch × channels × sides, whose result has `shape`."""
    last = index.movedim(1, -1)
    if index.ndim == 3:
        # If a sample has several sequences, each is one row of an image.
        rows = builder.rows(last.flatten(1))
        input = Extent(len(rows), *last.shape[1:])
        output = Extent(len(rows), shape[2], shape[1])
    else:
        rows = _one_for_each_sample(builder, last)
        input = Extent(*last.shape[1:])
        output = Extent(shape[2], shape[3], shape[1])
    result = builder.compute(op, [builder.read(rows.addresses, input)], output, rows)
    return result.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def _conv(
    builder: Builder, x: Operand, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    index = builder.index_of(x)
    op = {"type": "conv", "groups": groups, "weight": _weight(weight), "bias": _weight(bias)}
    size = weight.shape[2:]
    if index.ndim != len(weight.shape):
        raise Unsupported("is supported only on a tensor that has an axis for the batch")
    if padding == "same":
        # If the padding is odd, PyTorch puts the larger part after the image.
        padding = [(size[axis] - 1) * dilation[axis] // 2 for axis in (0, -1)]
    window = _window(len(size), size, stride, (0,) if padding == "valid" else padding, dilation)
    return _slide(builder, op | {"window": window}, index, builder.result_shape)


def _linear(builder: Builder, x: Operand, weight: Any, bias: Operand | None) -> Tensor:
    op = {"type": "conv", "groups": 1, "weight": _weight(weight), "bias": _weight(bias)}
    if len(weight.shape) != 2:
        raise Unsupported("is supported only with a weight of two axes")
    rows = builder.rows(builder.index_of(x))
    features = weight.shape[0]
    if len(rows) == 1 and (image := _flattened_image(builder, rows.addresses[0])):
        return builder.compute(op | {"window": _window(2, image.extent[:2])}, [image], Extent(1, 1, features), rows)
    read, rows = builder.read_pixels(rows)
    return builder.compute(op | {"window": _window(2, (1,))}, [read], read.extent._replace(channels=features), rows)


def _flattened_image(builder: Builder, addresses: Tensor) -> Read | None:
    """The value that PyTorch flattens to `addresses`. A window that covers it reads it in that order."""
    stored = builder.stored(addresses.sort().values)
    if stored is None:
        return None
    offsets = addresses - addresses.min()
    if torch.equal(offsets, planar_order(stored.extent)):
        return stored
    # It may have been reshaped since it was written. A channel's first two elements are then a pixel apart.
    channels = int(offsets[1])
    if channels < 2 or len(offsets) % channels:
        return None
    extent = Extent(1, len(offsets) // channels, channels)
    return Read(stored.value, extent) if torch.equal(offsets, planar_order(extent)) else None


def _on_pixels(builder: Builder, op: Message, index: Tensor, channel_axis: int) -> Tensor:
    """A node that keeps the extent, and to which the order of the pixels is all the same."""
    read, rows = builder.read_pixels(builder.rows(index.movedim(channel_axis, -1)))
    return builder.compute(op, [read], read.extent, rows).movedim(-1, channel_axis)


def _norm(scope: Message, epsilon: float, weight: Operand | None, bias: Operand | None) -> Message:
    return {"type": "norm", "scope": scope, "epsilon": float(epsilon), "weight": _weight(weight), "bias": _weight(bias)}


def _batch_norm(
    builder: Builder,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand | None,
    variance: Operand | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
    *_: object,
) -> Tensor:
    index = builder.index_of(x)
    if is_training:
        if not (isinstance(mean, FlatTensor) and isinstance(variance, FlatTensor)):
            raise Unsupported("is supported only with running statistics that are in the state_dict")
        place = builder.origin.place
        if place is not None and getattr(place.layer, "momentum", momentum) is None:
            raise Unsupported("is not supported with momentum=None")
        if not builder.rows(index.movedim(1, -1)).is_owned:
            raise Unsupported("is supported only on a tensor that depends on the batch")
    scope: Message = {"type": "stored", "mean": _weight(mean), "variance": _weight(variance)}
    if is_training and not builder.as_evaluation:
        scope |= {"type": "batch", "momentum": float(momentum)}
    return _on_pixels(builder, _norm(scope, epsilon, weight, bias), index, 1)


def _group_norm(builder: Builder, x: Operand, groups: int, weight: Any, bias: Any, epsilon: float, *_: Any) -> Tensor:
    index = builder.index_of(x)
    _one_for_each_sample(builder, index)
    return _on_pixels(builder, _norm({"type": "groups", "groups": groups}, epsilon, weight, bias), index, 1)


def _instance_norm(builder: Builder, x: Operand, weight: Any, bias: Any, mean: Any, *settings: Any) -> Tensor:
    _variance, _is_training, _momentum, epsilon, *_ = settings
    if mean is not None:
        raise Unsupported("is not supported with running statistics")
    return _group_norm(builder, x, builder.result_shape[1], weight, bias, epsilon)


def _layer_norm(builder: Builder, x: Operand, shape: Any, weight: Any, bias: Any, epsilon: float, *_: Any) -> Tensor:
    index = builder.index_of(x)
    op = _norm({"type": "pixel"}, epsilon, weight, bias)
    return _on_pixels(builder, op, index.flatten(-len(shape)), -1).reshape(index.shape)


def _channel_dropout(builder: Builder, x: Operand, p: float, is_training: bool) -> Operand:
    if not (is_training and p):
        return x
    index = builder.index_of(x)
    if builder.as_evaluation:
        return index
    _one_for_each_sample(builder, index)
    return _on_pixels(builder, dropout_op(builder, index, p, whole_channels=True), index, 1)


def _pool(builder: Builder, x: Operand, rank: int, reduction: str, window: Message | None) -> Tensor:
    index = builder.index_of(x)
    shape = builder.result_shape
    if window is None and shape == index.shape:
        return index
    op = {"type": "pool", "reduction": reduction, "window": window}
    if index.ndim == rank + 1:
        return _slide(builder, op, index[:, None], (shape[0], 1, *shape[1:]))[:, 0]
    return _slide(builder, op, index, shape)


def _max_pool(rank: int, builder: Builder, x: Operand, size: Any, stride: Any, padding: Any, *rest: Any) -> Tensor:
    dilation, _ceil_mode = rest
    if set(dilation) != {1}:
        raise Unsupported("is not supported with dilation")
    return _pool(builder, x, rank, "max", _window(rank, size, stride or size, padding))


def _average_pool(rank: int, builder: Builder, x: Operand, size: Any, stride: Any, padding: Any, *rest: Any) -> Tensor:
    _ceil_mode, counts_padding, *divisor = rest
    if any(divisor):
        raise Unsupported("is not supported with divisor_override")
    reduction = "average" if counts_padding else "average_without_padding"
    return _pool(builder, x, rank, reduction, _window(rank, size, stride or size, padding))


def _adaptive_max_pool(rank: int, builder: Builder, x: Operand, _sides: object) -> tuple[Tensor, Tensor]:
    maxima = _pool(builder, x, rank, "max", None)
    return maxima, builder.unavailable(maxima, NO_POSITIONS)


def _reduce(builder: Builder, x: Operand, axes: Sequence[int] | None, reduction: str) -> Tensor:
    """Pools along `axes`, or along all axes if there are none."""
    index = builder.index_of(x)
    axes = sorted(axis % index.ndim for axis in axes or range(index.ndim))
    moved = index.movedim(axes, list(range(-len(axes), 0)))
    rows = builder.rows(moved.flatten(-len(axes))).sorted()
    # The order decides which of several maxima gets the gradient, but a mean may take the stored one.
    addresses = rows.addresses if reduction == "max" else rows.addresses.sort().values
    count = addresses.shape[1]
    # The node pools along the width. What is stored between two elements of a row becomes its channels.
    step = int(addresses[0, 1] - addresses[0, 0]) if count > 1 else 0
    channels = step if step > 0 and len(rows) % step == 0 else len(rows)
    extent = Extent(len(rows) // channels, count, channels)
    read = builder.read(addresses.view(-1, channels, count).transpose(1, 2), extent)
    op = {"type": "pool", "reduction": reduction, "window": None}
    return builder.compute(op, [read], extent._replace(width=1), rows).reshape(builder.result_shape)


def _mean(builder: Builder, x: Operand, axes: Sequence[int] | None, *_: object) -> Tensor:
    return _reduce(builder, x, axes, "average")


def _sum(builder: Builder, x: Operand, axes: Sequence[int] | None, *_: object) -> Tensor:
    means = _reduce(builder, x, axes, "average")
    return scaled(builder, means, builder.index_of(x).numel() // means.numel())


def _max(builder: Builder, x: Operand, axis: object = None, *_: object) -> tuple[Tensor, Tensor]:
    if not isinstance(axis, int):
        raise Unsupported("is supported only along one axis")
    maxima = _reduce(builder, x, [axis], "max")
    return maxima, builder.unavailable(maxima, NO_POSITIONS)


def _embedding(builder: Builder, table: Any, x: Operand, padding_row: int, is_scaled: bool, *_: object) -> Tensor:
    if is_scaled:
        raise Unsupported("is not supported with scale_grad_by_freq")
    op = {"type": "embedding", "table": _weight(table), "padding_row": None if padding_row < 0 else padding_row}
    read, rows = builder.read_pixels(builder.rows(builder.index_of(x)[..., None]))
    return builder.compute(op, [read], Extent(1, len(rows), table.shape[1]), rows)


class _LstmSettings(NamedTuple):
    has_biases: bool
    layers: int
    dropout: float
    is_training: bool
    is_bidirectional: bool
    is_batch_first: bool


def _lstm(builder: Builder, x: Operand, states: Any, weights: list[Any], *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    settings = _LstmSettings(*rest)
    if not all(isinstance(state, Tensor) and not state.any() for state in states):
        raise Unsupported("is supported only with initial states of zeros")
    directions = 2 if settings.is_bidirectional else 1
    group = 4 if settings.has_biases else 2
    if len(weights) != settings.layers * directions * group:
        raise Unsupported("is not supported with proj_size")
    groups = (weights[start : start + group] for start in range(0, len(weights), group))

    sequence = builder.index_of(x) if settings.is_batch_first else builder.index_of(x).transpose(0, 1)
    last_states = []
    for layer in range(settings.layers):
        if layer and settings.is_training and settings.dropout:
            sequence = dropout(builder, sequence, settings.dropout)
        outputs = [_lstm_layer(builder, sequence, next(groups))]
        last_states.append(outputs[0][:, -1])
        if settings.is_bidirectional:
            outputs.append(_lstm_layer(builder, sequence.flip(1), next(groups)).flip(1))
            last_states.append(outputs[1][:, 0])
        sequence = torch.cat(outputs, 2)
    hidden = torch.stack(last_states)
    cells = builder.unavailable(hidden, "is supported only if its last cell state, c_n, is not used")
    return sequence if settings.is_batch_first else sequence.transpose(0, 1), hidden, cells


def _lstm_layer(builder: Builder, sequence: Tensor, weights: list[Any]) -> Tensor:
    """One direction of one layer, on batch × steps × features."""
    input_weight, hidden_weight, *biases = map(_weight, weights)
    op = {"type": "lstm", "input_weight": input_weight, "hidden_weight": hidden_weight, "biases": tuple(biases) or None}
    samples, steps, features = sequence.shape
    rows = _one_for_each_sample(builder, sequence)
    read = builder.read(rows.addresses, Extent(1, steps, features))
    return builder.compute(op, [read], Extent(1, steps, weights[1].shape[1]), rows).view(samples, steps, -1)


def _log_softmax(builder: Builder, x: Operand, axis: int, *_: object) -> Tensor:
    """It changes no cross-entropy and no ranking, so it is dropped if it turns out to be the last node."""
    rows = builder.rows(builder.index_of(x).movedim(axis, -1))
    if len(rows) > 1:
        raise Unsupported(LOG_SOFTMAX["reason"])
    extent = Extent(1, 1, rows.addresses.numel())
    return builder.compute(LOG_SOFTMAX, [builder.read(rows.addresses, extent)], extent, rows).movedim(-1, axis)


# By the name of PyTorch's operator. Each gets the builder and that operator's arguments, and gives the result's index.
LAYERS: dict[str, Callable[..., Any]] = {
    "conv1d": _conv,
    "conv2d": _conv,
    "linear": _linear,
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "feature_dropout": _channel_dropout,
    "max_pool1d": partial(_max_pool, 1),
    "max_pool2d": partial(_max_pool, 2),
    "avg_pool1d": partial(_average_pool, 1),
    "avg_pool2d": partial(_average_pool, 2),
    "adaptive_avg_pool1d": lambda builder, x, _: _pool(builder, x, 1, "average", None),
    "adaptive_avg_pool2d": lambda builder, x, _: _pool(builder, x, 2, "average", None),
    "adaptive_max_pool1d": partial(_adaptive_max_pool, 1),
    "adaptive_max_pool2d": partial(_adaptive_max_pool, 2),
    "mean": _mean,
    "sum": _sum,
    "max": _max,
    "embedding": _embedding,
    "lstm": _lstm,
    "log_softmax": _log_softmax,
}
