"""The worker that holds the user's aggregation rule. It needs no PyTorch."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._channel import Message
from ._kept import Kept, client_names, read_only
from ._user import Hook, Refusal, blamed_on, call_by_name
from ._values import pack, unpack

Floats: TypeAlias = NDArray[np.float32]
# A failure names this many of the round's clients.
NAMED_CLIENTS = 10


@dataclass
class Update:
    """One client's update, as a rule's `aggregate` gets it."""

    client: int
    weight: float
    """What it would count in the mean, with its discount."""
    discount: float
    """The part of `weight` that is due to its staleness. It is 1 for a fresh update."""
    staleness: int
    steps: int
    loss: float
    delta: Floats
    """The change in the trained parameters, flat and in the order of PyTorch's `parameters()`."""
    tensors: dict[str, Floats]
    """The same values, by the name of each tensor and in its shape."""
    reply: Any
    """What the client's hook returned, with tensors as numpy arrays."""


class RuleWorker:
    """Each public method answers the request of its name."""

    def start(
        self, hook: Message, seed: int, tensors: list[Message], sizes: bytes, work: bytes, names: list[str]
    ) -> Message:
        self._hook = Hook(**hook)
        self._shapes = {tensor["name"]: tuple(tensor["shape"]) for tensor in tensors}
        self._updates: list[Update] = []
        counts = {"sizes": sizes, "work": work}
        lent = {name: read_only(np.frombuffer(values, "<u4").astype(np.int64)) for name, values in counts.items()}
        self._names = client_names(names, len(lent["sizes"]))
        self._rule = Kept(self._hook, seed, lent | {"names": self._names, "shapes": dict(self._shapes)})
        if not callable(getattr(self._rule.object, "aggregate", None)):
            raise Refusal(f"{self._hook} has no method aggregate(updates)")
        # Better to hear now that it cannot be saved than at the first checkpoint.
        self.save()
        return {"type": "started", "files": self._hook.files()}

    def take(self, delta: bytes, reply: bytes, **facts: Any) -> Message:
        """One of the updates of the next `aggregate`. Together they could be too large for a frame."""
        flat = np.frombuffer(delta, "<f4").copy()
        self._updates.append(Update(delta=flat, tensors=self._by_name(flat), reply=unpack(reply), **facts))
        return {"type": "done"}

    def aggregate(self, seed: int, round: int, weights: bytes) -> Message:
        self._rule.reseed(seed)
        updates, self._updates = self._updates, []
        clients = ", ".join(str(self._names[update.client]) for update in updates[:NAMED_CLIENTS])
        clients += " and others" if len(updates) > NAMED_CLIENTS else ""
        flat = np.frombuffer(weights, "<f4").copy()
        offers = {"updates": updates, "model": self._by_name(flat), "weights": flat, "round": round}
        method = self._rule.object.aggregate
        # The updates may go by any name, if they come first.
        if "updates" not in inspect.signature(method).parameters:
            method = partial(method, offers.pop("updates"))
        try:
            update = self._flat(call_by_name(method, offers, self._hook))
        except BaseException as error:
            raise blamed_on(f"{self._hook}: in round {round}, with the updates of clients {clients}", error) from None
        return {"type": "aggregated", "update": update.tobytes()}

    def broadcast(self) -> Message:
        message = getattr(self._rule.object, "message", None)
        return {"type": "broadcast", "bytes": pack(message, f"{self._hook}: its message")}

    def save(self) -> Message:
        return {"type": "saved", "bytes": self._rule.save(b"")}

    def restore(self, state: bytes) -> Message:
        self._rule.restore(state)
        return {"type": "done"}

    def _by_name(self, flat: Floats) -> dict[str, Floats]:
        views = {}
        for name, shape in self._shapes.items():
            views[name] = flat[: math.prod(shape)].reshape(shape)
            flat = flat[math.prod(shape) :]
        return views

    def _flat(self, returned: object) -> Floats:
        if not isinstance(returned, Mapping):
            return _checked(returned, (sum(map(math.prod, self._shapes.values())),), "an update")
        if odd := sorted(map(str, returned.keys() ^ self._shapes.keys())):
            problem = "without" if odd[0] in self._shapes else "with the unknown tensor"
            raise Refusal(f"aggregate returned a dict {problem} {odd[0]!r:.80}")
        parts = [_checked(returned[name], shape, f"`{name}`") for name, shape in self._shapes.items()]
        return np.concatenate([part.reshape(-1) for part in parts])


def _checked(value: Any, shape: tuple[int, ...], what: str) -> Floats:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise Refusal(f"aggregate returned {value!r:.80} as {what}, which must be an array of real numbers")
    if array.shape != shape:
        raise Refusal(f"aggregate returned {what} of shape {array.shape}, and it must have the shape {shape}")
    with np.errstate(over="ignore"):
        floats: Floats = array.astype("<f4")
    if not np.isfinite(floats).all():
        raise Refusal(f"aggregate returned {what} that is not finite")
    return floats
