"""The user's module as one flat list of floats, and the rules of training and scoring it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ._channel import Message
from ._data import Batch, bytes_of, copied, map_tensors
from ._flops import count_flops
from ._layout import Tried
from ._mean_labels import LabelForm
from ._objective import Objective, declared
from ._optimizer import Optimizer, StepSettings
from ._user import Hook, Refusal
from ._weights import DTYPES, is_statistic

# On a CPU, convolutions are quicker on images that are stored channels-last. But narrow ones gain nothing, and for very
# large ones PyTorch takes longer to reorder the weights than it saves.
CHANNELS_LAST_MIN_CHANNELS = 16
CHANNELS_LAST_MAX_WEIGHTS = 1 << 20


def _are_images(inputs: Any) -> bool:
    return isinstance(inputs, Tensor) and inputs.ndim == 4 and inputs.dtype == torch.float32


def _channels_last(images: Tensor) -> Tensor:
    """`contiguous` would leave images of one channel as they are, and a convolution would not see the layout."""
    return torch.empty_like(images, memory_format=torch.channels_last).copy_(images)


class Model:
    """What travels is each parameter that is trained, then each buffer of finite floats. The rest is constant."""

    def __init__(
        self,
        hook: Hook,
        module: nn.Module,
        device: torch.device,
        trial: Batch,
        survey: Callable[[], Batch],
        test_set: Iterable[Batch],
    ) -> None:
        """`survey` fetches samples from all over the test set. It may draw, so it waits until the weights are drawn."""
        self.hook = hook
        self.module = module.to(device).eval()
        self.device = device
        # What inputs of floats are converted to, for a model that does not take float32.
        self.input_type: torch.dtype | None = None
        # Only the images change their layout, and the feature maps follow. The weights stay as the user made them.
        self.is_channels_last = False
        with torch.no_grad():
            self._first_pass(trial)
            self._sort_tensors()
            initial = self.views(self.flat())
            trials = [self.prepared(trial), self.prepared(survey())]
            self.objective = Objective(hook, self.module, self._forward_copy, trials, test_set)
        if self._gains_from_channels_last(trials[0].inputs):
            self.is_channels_last = self._works_channels_last(initial, trial)
        # A forward pass may have changed a buffer.
        self.take(initial, training=False)

    def _forward_copy(self, inputs: Any) -> Any:
        """A trial is used several times, and a forward pass may change its input in place."""
        return self.module(copied(inputs))

    def _first_pass(self, trial: Batch) -> None:
        """Gives lazy layers their shapes, and finds the type of input that the model takes."""
        own_type = next((tensor.dtype for tensor in self.module.parameters() if tensor.is_floating_point()), None)
        try:
            tried = self._forward(copied(trial))
        except (RuntimeError, ValueError):
            if own_type in (None, torch.float32):
                raise
            self.input_type = own_type
        if self.input_type is not None:
            tried = self._forward(copied(trial))
        if (loss := declared(self.module, "loss")) is not None:
            loss(tried.output, tried.batch.targets)

    def _gains_from_channels_last(self, inputs: Any) -> bool:
        """It follows from the model and never from a timing, since the layout changes how sums round."""
        if self.device.type != "cpu" or not _are_images(inputs):
            return False
        weights = [layer.weight for layer in self.module.modules() if isinstance(layer, nn.Conv2d)]
        is_wide = any(len(weight) >= CHANNELS_LAST_MIN_CHANNELS for weight in weights)
        return is_wide and all(weight.numel() <= CHANNELS_LAST_MAX_WEIGHTS for weight in weights)

    def _works_channels_last(self, weights: list[Tensor], trial: Batch) -> bool:
        """Whether that layout changes nothing but rounding.

        Code such as `x.view(len(x), -1)` fails on such a feature map, and `as_strided` misreads it. Dropout draws its
        mask in the order of memory, so it would drop other elements.
        """

        def losses(training: bool, lay_out: Callable[[Tensor], Tensor]) -> Tensor:
            self.take(weights, training)
            batch = self.prepared(copied(trial))
            # Both layouts get the same random numbers.
            with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(training):
                tried = Tried(batch, self.module(lay_out(batch.inputs)))
                if not training:
                    return self.objective.measure(tried).losses
                each = self.objective.losses(tried)
                torch.autograd.grad(each.mean(), self.parameters, allow_unused=True)
                return each

        try:
            pairs = [(losses(training, _channels_last), losses(training, torch.clone)) for training in (True, False)]
            return all(torch.allclose(*pair, rtol=1e-5, atol=1e-6) for pair in pairs)
        except Exception:
            return False

    def _sort_tensors(self) -> None:
        names: dict[Tensor, list[str]] = {}
        for name, tensor in self.module.state_dict(keep_vars=True).items():
            if not isinstance(tensor, Tensor) or tensor.dtype not in DTYPES.values():
                raise Refusal(f"{self.hook}: `{name}` in the state_dict is not a tensor of real numbers")
            names.setdefault(tensor, []).append(name)
        self.parameters = [tensor for tensor in self.module.parameters() if tensor.requires_grad]
        if not self.parameters:
            raise Refusal(f"{self.hook}: the model has no parameter to train")
        if unsaved := [name for name, tensor in self.module.named_parameters() if tensor not in names]:
            raise Refusal(f"{self.hook}: the parameter `{unsaved[0]}` is not in the model's state_dict")
        buffers = list(self.module.buffers())
        self.averaged = [buffer for buffer in buffers if buffer in names and is_statistic(buffer)]
        self.travelling = [*self.parameters, *self.averaged]
        self.infos = [
            {"name": names[t][0], "shape": list(t.shape), "is_buffer": is_buffer, "aliases": names[t][1:]}
            for is_buffer, group in ((False, self.parameters), (True, self.averaged))
            for t in group
        ]
        moving = set(self.travelling)
        self.fixed = [(name, tensor) for tensor in names if tensor not in moving for name in names[tensor]]
        # Each job starts with the other buffers as they are now, so that it does not see the one before.
        self.reset = [(buffer, buffer.clone()) for buffer in buffers if buffer not in moving]
        # A forward pass may put a new tensor in a buffer's place.
        self.slots = [(m._buffers, name, b) for m in self.module.modules() for name, b in m._buffers.items()]
        self.sizes = [tensor.numel() for tensor in self.travelling]
        self.trained = sum(self.sizes[: len(self.parameters)])

    def constants(self) -> list[Message]:
        dtypes = {dtype: name for name, dtype in DTYPES.items()}
        return [
            {"name": n, "shape": list(t.shape), "dtype": dtypes[t.dtype], "bytes": bytes_of(t)} for n, t in self.fixed
        ]

    def flat(self) -> Tensor:
        latest = {buffer: slots[name] for slots, name, buffer in self.slots}
        tensors = [*self.parameters, *(latest[buffer] for buffer in self.averaged)]
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).float()

    def views(self, flat: Tensor) -> list[Tensor]:
        return [part.view(own.shape) for part, own in zip(flat.split(self.sizes), self.travelling, strict=True)]

    def round_as_held(self, flat: Tensor) -> None:
        """Rounds a model version as tensors of half precision will hold it, so that rounding is no part of a delta."""
        for view, own in zip(self.views(flat), self.travelling, strict=True):
            if own.element_size() < view.element_size():
                view.copy_(view.to(own.dtype))

    def take(self, views: list[Tensor], training: bool) -> None:
        for slots, name, buffer in self.slots:
            slots[name] = buffer
        with torch.no_grad():
            for buffer, value in self.reset:
                buffer.copy_(value)
            torch._foreach_copy_(self.travelling, views)
        self.module.train(training)

    def begin(self, start: list[Tensor], rate: float, stepping: StepSettings) -> Optimizer:
        """Readies the module for a launch from the weights `start`."""
        self.take(start, training=True)
        return Optimizer(stepping, list(self.parameters), start[: len(self.parameters)], rate)

    def train(
        self,
        start: list[Tensor],
        batches: Iterable[Batch],
        rate: float,
        stepping: StepSettings,
        correction: list[Tensor] | None = None,
    ) -> Tensor:
        """Takes one step on each batch, and then one down SCAFFOLD's `correction`. Returns each sample's loss."""
        optimizer = self.begin(start, rate, stepping)
        losses = []
        for batch in batches:
            each = self.objective.losses(self._forward(batch))
            losses.append(each.detach())
            optimizer.step(each.mean())
            if correction is not None:
                with torch.no_grad():
                    torch._foreach_add_(list(self.parameters), correction[: len(self.parameters)], alpha=-rate)
        return torch.cat(losses).float()

    def probe(self, weights: list[Tensor], batches: Iterable[Batch]) -> Tensor:
        """Each sample's loss."""
        self.take(weights, training=False)
        with torch.no_grad():
            return torch.cat([self.objective.losses(self._forward(batch)) for batch in batches]).float()

    def score(
        self, weights: list[Tensor], batch: Batch, personalize: Callable[[], None] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's loss, its rank and its row of metrics. `personalize` may first change the module's weights."""
        self.take(weights, training=False)
        if personalize is not None:
            personalize()
        with torch.no_grad():
            measures = self.objective.measure(self._forward(batch))
        if list(measures.metrics) != self.objective.metrics:
            names = self.objective.metrics
            raise Refusal(f"{self.hook}: metrics gave {names} at first, and now {list(measures.metrics)}")
        columns = list(measures.metrics.values())
        return measures.losses.float(), measures.ranks, torch.stack(columns, 1) if columns else torch.empty(0)

    def label_form(self, weights: list[Tensor], batch: Batch) -> LabelForm:
        self.take(weights, training=False)
        with torch.no_grad():
            return self.objective.label_form(self._forward(batch))

    def forward_flops(self, weights: list[Tensor], batch: Batch) -> float:
        """The floating-point operations that the forward pass takes for one sample of this batch."""
        self.take(weights, training=False)
        return count_flops(self.module, self.prepared(batch).inputs) / len(batch.rows)

    def _forward(self, batch: Batch) -> Tried:
        batch = self.prepared(batch)
        changes_layout = self.is_channels_last and _are_images(batch.inputs)
        return Tried(batch, self.module(_channels_last(batch.inputs) if changes_layout else batch.inputs))

    def prepared(self, batch: Batch) -> Batch:
        """The batch on the model's device and in its precision. A client hook gets it so, in the usual layout."""
        if self.device.type == "cpu" and self.input_type is None:
            return batch

        def convert(values: Any, dtype: torch.dtype | None) -> Any:
            return map_tensors(values, lambda part: part.to(self.device, dtype if part.is_floating_point() else None))

        # Half precision would spoil the targets. Doubles only give them back the type that they may have had.
        target_type = self.input_type if self.input_type == torch.float64 else None
        return Batch(convert(batch.inputs, self.input_type), convert(batch.targets, target_type), batch.rows)
