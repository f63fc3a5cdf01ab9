"""A worker's part in the native engine: the refusals before a trace, and PyTorch's side of the comparison."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ._channel import Message
from ._data import Batch, Samples, bytes_of, copied
from ._labels import labels_of, stacked, summary
from ._layout import Tried
from ._model import Model
from ._objective import declared
from ._user import Hook, Refusal

# float32 holds every whole number up to this one.
LARGEST_EXACT = 1 << 24
# How many samples of each gathered batch are fetched a second time.
REFETCHED = 3
# The noise that unsettles a parameter, as a share of the root mean square of its values.
NOISE = 0.1

DROPOUTS = {
    functional.dropout,
    functional.dropout1d,
    functional.dropout2d,
    functional.dropout3d,
    torch.dropout,
    torch.dropout_,
    torch.feature_dropout,
    torch.feature_dropout_,
}


def traced(model: Model, example: Batch, extent: list[int]) -> Message:
    """The model's graph, and the values of its constant tensors."""
    from ._trace import Untraceable, trace

    for method, what in (("loss", "a loss"), ("metrics", "metrics")):
        if declared(model.module, method) is not None:
            raise Refusal(f"it has {what} of its own, and that engine has only cross-entropy, top-1 and top-5")
    for info, tensor in zip(model.infos, model.travelling, strict=True):
        if tensor.dtype != torch.float32:
            raise Refusal(f"`{info['name']}` is {summary(tensor)}, and that engine computes in float32")
    sizes = dict(zip(("height", "width", "channels"), extent, strict=True))
    try:
        return trace(model.module, example.inputs, sizes, list(model.parameters), model.averaged)
    except Untraceable as reason:
        raise Refusal(str(reason)) from None


def fixed_samples(hook: Hook, source: Samples, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs and labels of these rows, if every batch would have just the same values for them."""
    generators = _generator_states()
    batch = source.batch(rows)
    if _generator_states() != generators:
        raise _draws(hook)
    inputs, labels = _arrays(hook, batch)
    if source.is_fetched:
        for place in range(0, len(rows), -(-len(rows) // REFETCHED)):
            alone, label = _arrays(hook, source.batch(rows[place : place + 1]))
            if alone.shape[1:] != inputs.shape[1:]:
                raise Refusal(f"{hook} gives samples whose shape depends on their batch; pad them all to one shape")
            if label[0] != labels[place] or not torch.allclose(alone[0], inputs[place], equal_nan=True):
                raise _draws(hook)
    return inputs, labels


def _generator_states() -> tuple[object, ...]:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2:], torch.get_rng_state().numpy().tobytes()


def _draws(hook: Hook) -> Refusal:
    return Refusal(
        f"{hook} draws random numbers or gives other values each time that a sample is fetched, and that engine "
        "fetches each sample only once. For random crops and flips, use data.augment instead"
    )


def _arrays(hook: Hook, batch: Batch) -> tuple[Tensor, Tensor]:
    inputs, targets = batch.inputs, stacked(batch.targets)
    if not isinstance(inputs, Tensor) or inputs.is_complex() or inputs.shape[:1] != batch.rows.shape:
        raise Refusal(f"each sample must be one array, but a batch of {hook} has inputs {summary(inputs)}")
    labels = None if targets is None else labels_of(targets, (len(batch.rows),))
    if labels is None:
        raise Refusal(f"each sample must have one class label, but a batch of {hook} has targets {summary(targets)}")
    if not inputs.is_floating_point() and (inputs.long().abs() > LARGEST_EXACT).any():
        raise Refusal(f"{hook} gives whole numbers above {LARGEST_EXACT}, which float32 cannot hold")
    return inputs.float(), labels


class WithoutDropout(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Message | None = None
    ) -> Any:
        if func in DROPOUTS:
            return args[0] if args else (kwargs or {})["input"]
        return func(*args, **(kwargs or {}))


@contextmanager
def _setting(module: nn.Module, kind: type[nn.Module], name: str, value: float) -> Iterator[None]:
    """For a while, gives each layer of this kind another value of one attribute."""
    layers = [(layer, getattr(layer, name)) for layer in module.modules() if isinstance(layer, kind)]
    try:
        for layer, _ in layers:
            setattr(layer, name, value)
        yield
    finally:
        for layer, own in layers:
            setattr(layer, name, own)


class Results(NamedTuple):
    evaluation_losses: Tensor
    training_losses: Tensor
    # The gradient of each parameter, and then each buffer as the training pass left it.
    tensors: list[Tensor]

    def parts(self) -> list[Tensor]:
        return [self.evaluation_losses, self.training_losses, *self.tensors]


class Reference:
    """What PyTorch makes of the model, at weights that let every part of it show in the results.

    The starting weights will not do. A last layer of zeros hides all the others, and a new batch norm does nothing in
    an evaluation. So the parameters get some noise, and batch norms get the statistics of real samples.
    """

    def __init__(self, model: Model, survey: Batch) -> None:
        self._model = model
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for parameter in model.parameters:
                # A tensor of zeros gets the noise of one that was drawn in the usual way.
                fan_in = parameter[0].numel() if parameter.ndim > 1 else 1
                size = float(parameter.square().mean().sqrt()) or fan_in**-0.5
                parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=NOISE * size)
            with _setting(model.module, nn.modules.batchnorm._BatchNorm, "momentum", 1.0):
                self._losses(survey, training=True)
        self.weights = model.flat()

    def answer(self, batch: Batch) -> Message:
        """The true results for a batch, each with the distance at which float32 lands from it."""
        single = self._results(batch, self.weights)
        if not all(part.isfinite().all() for part in single.parts()):
            raise Refusal("its loss or its gradient is not finite in PyTorch, so a trace of it cannot be checked")
        # Any other cause of a difference between two passes would be taken for rounding.
        if not all(map(torch.equal, single.parts(), self._results(batch, self.weights).parts())):
            raise Refusal(
                "it gives other results each time for the same batch, so it keeps state in Python or draws random "
                "numbers for more than dropout in training"
            )
        try:
            truth = self._results_in_float64(batch)
        except Exception:
            # The model insists on float32. A change in the weights' last bits then shows how much rounding matters.
            truth = single
            single = self._results(batch, self.weights * (1 + 2**-21))
        each = [
            {"values": bytes_of(true.float()), "rounding": float((rounded.double() - true.double()).norm())}
            for true, rounded in zip(truth.parts(), single.parts(), strict=True)
        ]
        # The error of a mean can be small by chance, so that of a typical sample stands for it.
        losses = truth.training_losses
        mean = {"values": bytes_of(losses.mean().float()), "rounding": each[1]["rounding"] / len(losses) ** 0.5}
        return {"evaluation_losses": each[0], "training_loss": mean, "tensors": each[2:]}

    def _results_in_float64(self, batch: Batch) -> Results:
        """The module itself is converted, since a copy would lose the hooks on its tensors."""
        self._model.take(self._model.views(self.weights), training=False)
        module = self._model.module
        tensors = [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
        originals = [tensor.data for tensor in tensors]
        inputs = batch.inputs.double() if batch.inputs.is_floating_point() else batch.inputs
        try:
            for tensor in tensors:
                tensor.data = tensor.data.double()
            return self._results(batch._replace(inputs=inputs), self.weights.double())
        finally:
            for tensor, original in zip(tensors, originals, strict=True):
                tensor.grad = None
                tensor.data = original

    def _results(self, batch: Batch, weights: Tensor) -> Results:
        model = self._model
        model.take(model.views(weights), training=False)
        with torch.no_grad():
            evaluation_losses = self._losses(batch, training=False)
        model.take(model.views(weights), training=True)
        model.module.zero_grad()
        training_losses = self._losses(batch, training=True)
        training_losses.mean().backward()
        gradients = [torch.zeros_like(own) if own.grad is None else own.grad.to_dense() for own in model.parameters]
        buffers = model.views(model.flat())[len(gradients) :]
        return Results(evaluation_losses, training_losses.detach(), [*gradients, *buffers])

    def _losses(self, batch: Batch, training: bool) -> Tensor:
        module = self._model.module
        module.train(training)
        inputs = copied(batch.inputs)
        if training:
            with WithoutDropout(), _setting(module, nn.RNNBase, "dropout", 0.0):
                output = module(inputs)
        else:
            # Dropout that stays on in an evaluation must show.
            output = module(inputs)
        return self._model.objective.losses(Tried(batch, output))
