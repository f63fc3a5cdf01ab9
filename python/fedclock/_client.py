"""The user's hook for local training: what it is given for a launch, and the checks on what it leaves behind."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._channel import Message
from ._data import Batch
from ._layout import Tried
from ._model import Model
from ._optimizer import Optimizer
from ._user import Hook, Refusal, call_by_name, takes
from ._values import pack, unpack


class Trained(NamedTuple):
    # The loss of each sample in turn.
    losses: Tensor
    state: bytes
    reply: bytes


class Launch:
    """The batches of one launch, and the tools for training on them. It notes each batch's loss for the utility."""

    def __init__(self, model: Model, optimizer: Optimizer, batches: Iterable[Batch]) -> None:
        self._model = model
        self._optimizer = optimizer
        self._batches = [model.prepared(batch) for batch in batches]
        self._places = {id(batch.inputs): place for place, batch in enumerate(self._batches)}
        self._losses: dict[int, Tensor] = {}
        self.pairs = [(batch.inputs, batch.targets) for batch in self._batches]

    def loss(self, output: Any, targets: Any) -> Tensor:
        """The model's own loss, as a mean over the batch."""
        rows = torch.arange(_samples_in(targets))
        return self._model.objective.losses(Tried(Batch(None, targets, rows), output)).mean()

    def step(self, inputs: Any, targets: Any = None) -> None:
        """One step of the config's optimiser: on a batch, or down a loss that is given alone."""
        is_loss = targets is None and isinstance(inputs, Tensor) and inputs.ndim == 0
        self._optimizer.step(inputs if is_loss else self.loss(self._model.module(inputs), targets))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes the losses of each batch the first time that the model is run on it."""

        def note(module: nn.Module, arguments: tuple[object, ...], output: Any) -> None:
            # A copy of the model has this hook too.
            place = self._places.get(id(arguments[0])) if arguments and module is self._model.module else None
            if place is not None and place not in self._losses:
                with torch.no_grad():
                    self._losses[place] = self._model.objective.losses_of_copy(Tried(self._batches[place], output))

        with self._model.module.register_forward_hook(note):
            yield

    def losses(self) -> Tensor:
        """A batch that the model was never run on as it is gets the losses of the trained model."""
        self._model.module.eval()
        with torch.no_grad(), self.watching():
            for place, batch in enumerate(self._batches):
                if place not in self._losses:
                    self._model.module(batch.inputs)
        return torch.cat([self._losses[self._places[id(batch.inputs)]] for batch in self._batches]).float()


def _samples_in(targets: Any) -> int:
    while not isinstance(targets, Tensor) and len(targets):
        first = next(iter(targets.values() if hasattr(targets, "values") else targets))
        if not isinstance(first, Tensor | list | tuple | dict):
            break
        targets = first
    return len(targets)


class Original:
    """A parameter as the model was built with it."""

    def __init__(self, tensor: Tensor) -> None:
        self.is_trained: bool = tensor.requires_grad
        self._tensor = tensor
        self._shape = tuple(tensor.shape)
        self._dtype = tensor.dtype
        self._norm = _norm(tensor)

    def problem_with(self, tensor: Tensor) -> str | None:
        """What is wrong with the `tensor` that a hook has left in this one's place."""
        if tensor is not self._tensor:
            return "has been replaced; change its values in place instead"
        if tuple(tensor.shape) != self._shape:
            return f"has the shape {tuple(tensor.shape)}, not {self._shape}"
        if tensor.dtype != self._dtype:
            return f"has the type {tensor.dtype}, not {self._dtype}; use torch.autocast, or a copy of the model"
        if self.is_trained:
            is_finite = tensor.isfinite().all()
            return None if is_finite else "is not finite; check the hook, or lower client.learning_rate"
        if _norm(tensor) != self._norm:
            return "has changed, but it is frozen and so does not travel; unfreeze it where the model is built"
        return None


def _norm(tensor: Tensor) -> float:
    return float(tensor.detach().double().norm())


def _count_hooks(module: nn.Module) -> int:
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return sum(len(getattr(part, kind)) for part in module.modules() for kind in kinds)


class ClientHook:
    """The user's class is made anew for each call, so that nothing passes from one client to the next."""

    def __init__(self, hook: Hook, model: Model) -> None:
        self.hook = hook
        self._model = model
        self._parameters = [Original(tensor) for tensor in model.module.parameters()]
        made = hook.call({})
        if not callable(getattr(made, "train", None)):
            raise Refusal(f"{hook} has no method train(model, batches, ...)")
        self.personalizes = callable(getattr(made, "personalize", None))
        self.takes_step = takes(inspect.signature(made.train), "step")

    def train(self, optimizer: Optimizer, batches: Iterable[Batch], name: str, rate: float, told: Message) -> Trained:
        """`told` has the client's number and state, the round and the server's message."""
        launch = Launch(self._model, optimizer, batches)
        state = self._unpack(told["state"]) or {}
        offers = {
            "model": self._model.module,
            "batches": launch.pairs,
            "step": launch.step,
            "loss": launch.loss,
            "rate": rate,
            "client": told["number"],
            "name": name,
            "round": told["round"],
            "message": self._unpack(told["message"]),
            "state": state,
        }
        with launch.watching():
            reply = self._call("train", offers)
        losses = launch.losses()
        if not losses.isfinite().all():
            raise Refusal("the loss of a batch is not finite; check the hook, or lower client.learning_rate")
        return Trained(losses, pack(state or None, "its state"), pack(reply, "what train returned"))

    def personalize(self, state: bytes) -> None:
        self._call("personalize", {"model": self._model.module, "state": self._unpack(state) or {}})
        self._model.module.eval()

    def _call(self, method: str, offers: dict[str, object]) -> object:
        module = self._model.module
        hooks_before = _count_hooks(module)
        returned = call_by_name(getattr(self.hook.call({}), method), offers, self.hook)
        # The module goes on to other clients, so nothing may stay changed that a launch does not set anew.
        if _count_hooks(module) != hooks_before:
            raise Refusal(f"{method} left a hook registered on the model; remove it before returning")
        now = dict(module.named_parameters())
        if len(now) != len(self._parameters):
            raise Refusal(f"{method} changed the number of the model's parameters")
        for (name, tensor), original in zip(now.items(), self._parameters, strict=True):
            if problem := original.problem_with(tensor):
                raise Refusal(f"after {method}, `{name}` {problem}")
            tensor.requires_grad_(original.is_trained)
            tensor.grad = None
        return returned

    def _unpack(self, data: bytes) -> Any:
        def make_tensor(values: Any, type_name: str) -> Tensor:
            return torch.from_numpy(values).to(self._model.device, getattr(torch, type_name))

        return unpack(data, make_tensor)
