"""The user's module as one flat list of floats, and the rules of training and scoring it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ._channel import Message
from ._data import Batch, bytes_of, tensor_of
from ._user import Hook, Refusal

# By the names that safetensors gives them.
DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
# The rank of a sample that counts as wrong, whatever the k of top-k.
UNRANKED = 255
# The label that PyTorch's cross-entropy skips.
PADDING = -100


@dataclass
class Sgd:
    momentum: float
    weight_decay: float
    proximal_mu: float
    clip_norm: float | None

    def step(
        self,
        weights: list[Tensor],
        gradient: Sequence[Tensor],
        velocity: list[Tensor],
        start: list[Tensor],
        rate: float,
    ) -> None:
        """PyTorch's SGD with the FedProx term. Gradients may share memory, so none is changed in place."""
        if self.clip_norm is not None:
            norm = torch.stack([part.norm(dtype=torch.float64) for part in gradient]).norm().item()
            gradient = torch._foreach_mul(gradient, min(1.0, self.clip_norm / (norm + 1e-6)))
        if self.weight_decay:
            gradient = torch._foreach_add(gradient, weights, alpha=self.weight_decay)
        if self.proximal_mu:
            gradient = torch._foreach_add(gradient, torch._foreach_sub(weights, start), alpha=self.proximal_mu)
        if self.momentum:
            torch._foreach_mul_(velocity, self.momentum)
            torch._foreach_add_(velocity, gradient)
            gradient = velocity
        torch._foreach_add_(weights, gradient, alpha=-rate)


def load_state(module: nn.Module, path: str, tensors: list[Message]) -> None:
    state = {}
    for tensor in tensors:
        if tensor["dtype"] not in DTYPES:
            raise Refusal(f"{path}: `{tensor['name']}` has the type {tensor['dtype']}; save it as float32")
        state[tensor["name"]] = tensor_of(tensor["bytes"], DTYPES[tensor["dtype"]]).view(tensor["shape"])
    try:
        module.load_state_dict(state)
    except RuntimeError as cause:
        raise Refusal(f"{path}: {cause}") from None


class Model:
    """What travels is each parameter that is trained, then each buffer of finite floats. The rest is constant."""

    def __init__(self, hook: Hook, module: nn.Module, device: torch.device, trial: Batch) -> None:
        self.hook, self.module, self.device = hook, module.to(device), device
        # The trial names the metrics, and gives lazy layers their shapes.
        self.module.eval()
        with torch.no_grad():
            self.metrics = list(self._measure(trial)[2])
        self._sort_tensors()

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
        self.averaged = [b for b in buffers if b in names and b.is_floating_point() and b.isfinite().all()]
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

    def _take(self, views: list[Tensor], training: bool) -> None:
        for slots, name, buffer in self.slots:
            slots[name] = buffer
        with torch.no_grad():
            for buffer, value in self.reset:
                buffer.copy_(value)
            torch._foreach_copy_(self.travelling, views)
        self.module.train(training)

    def train(self, start: list[Tensor], batches: Iterable[Batch], rate: float, sgd: Sgd) -> Tensor:
        """Takes one step on each batch. Returns each sample's loss."""
        self._take(start, training=True)
        weights: list[Tensor] = list(self.parameters)
        velocity = [torch.zeros_like(weight) for weight in weights] if sgd.momentum else []
        losses = []
        for batch in batches:
            inputs, targets = self._moved(batch)
            each = self._losses(self.module(inputs), targets)
            losses.append(each.detach())
            found = torch.autograd.grad(each.mean(), weights, allow_unused=True)
            dense = [torch.zeros_like(w) if g is None else g.to_dense() for g, w in zip(found, weights, strict=True)]
            with torch.no_grad():
                sgd.step(weights, dense, velocity, start[: len(weights)], rate)
        return torch.cat(losses).float()

    def score(self, weights: list[Tensor], batches: Iterable[Batch]) -> tuple[Tensor, Tensor, Tensor]:
        """Each sample's loss, its rank and its row of metrics."""
        self._take(weights, training=False)
        with torch.no_grad():
            losses, ranks, metrics = zip(*map(self._measure, batches), strict=True)
        if other := [list(each) for each in metrics if list(each) != self.metrics]:
            raise Refusal(f"{self.hook}: metrics gave {self.metrics} at first, and now {other[0]}")
        columns = [torch.cat([each[name] for each in metrics]).float() for name in self.metrics]
        return torch.cat(losses).float(), torch.cat(ranks), torch.stack(columns, 1) if columns else torch.empty(0)

    def _measure(self, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        inputs, targets = self._moved(batch)
        output = self.module(inputs)
        losses = self._losses(output, targets)
        own: Any = getattr(self.module, "metrics", None)
        metrics = {} if own is None else own(output, targets)
        if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
            raise Refusal(f"{self.hook}: metrics must return a dict of tensors by name, not {metrics!r:.80}")
        each = {name: self._per_sample(values, targets, f"the metric `{name}`") for name, values in metrics.items()}
        return losses, _ranks(output, targets, losses), each

    def _losses(self, output: Any, targets: Any) -> Tensor:
        own: Any = getattr(self.module, "loss", None)
        if own is not None:
            return self._per_sample(own(output, targets), targets, "loss")
        if not _is_classification(output, targets):
            raise Refusal(
                f"{self.hook}: cross-entropy needs a score for each class and whole labels, but the output is "
                f"{_summary(output)} and the targets are {_summary(targets)}; give the model a method "
                "loss(output, target)"
            )
        if targets.ndim == 1:
            return cross_entropy(output, targets.long(), reduction="none")
        each = cross_entropy(output.flatten(0, -2), targets.long().flatten(), reduction="none").view(len(targets), -1)
        return each.sum(1) / (targets != PADDING).flatten(1).sum(1).clamp(min=1)

    def _per_sample(self, values: object, targets: Any, what: str) -> Tensor:
        if not isinstance(values, Tensor) or not values.ndim or len(values) != _length(targets):
            raise Refusal(
                f"{self.hook}: {what} must have one value for each of the {_length(targets)} samples of the batch, but "
                f'is {_summary(values)}; leave out the mean, as reduction="none" does'
            )
        return values.float() if values.ndim == 1 else values.float().flatten(1).mean(1)

    def _moved(self, values: Any) -> Any:
        if self.device.type == "cpu":
            return values
        if isinstance(values, Mapping):
            return {key: self._moved(value) for key, value in values.items()}
        if isinstance(values, list | tuple):
            return [self._moved(value) for value in values]
        return values.to(self.device) if isinstance(values, Tensor) else values


def _length(targets: Any) -> int:
    """The samples in a batch of targets, which may be several tensors."""
    if isinstance(targets, Tensor):
        return len(targets)
    first = next(iter(targets.values() if isinstance(targets, Mapping) else targets))
    return len(targets) if isinstance(first, str) else _length(first)


def _is_classification(output: object, targets: object) -> bool:
    if not isinstance(output, Tensor) or not isinstance(targets, Tensor):
        return False
    return output.shape[:-1] == targets.shape and output.shape[-1] > 1 and not targets.is_floating_point()


def _ranks(output: Any, targets: Any, losses: Tensor) -> Tensor:
    """How many classes rank ahead of each label. A sequence is judged by its last label that is not padding."""
    if not _is_classification(output, targets):
        return torch.full_like(losses, UNRANKED, dtype=torch.uint8)
    count, classes = len(targets), output.shape[-1]
    scores, labels = output.reshape(count, -1, classes), targets.long().reshape(count, -1)
    rows, places = (torch.arange(length, device=output.device) for length in labels.shape)
    last = (places * (labels != PADDING)).amax(1)
    scores, label = scores[rows, last], labels[rows, last, None]
    own = scores.gather(1, label.clamp(0, classes - 1))
    ahead = (scores > own) | ((scores == own) & (torch.arange(classes, device=output.device) < label))
    unranked = (own.isnan() | (label < 0) | (label >= classes)).squeeze(1)
    return ahead.sum(1).clamp(max=UNRANKED).masked_fill(unranked, UNRANKED).to(torch.uint8)


def _summary(value: object) -> str:
    if not isinstance(value, Tensor):
        return f"of the type {type(value).__name__}"
    return f"{str(value.dtype).removeprefix('torch.')} of shape {list(value.shape)}"
