"""The worker that holds the user's sampling policy."""

import inspect
from typing import Any

import numpy as np

from ._channel import Message
from ._kept import Kept, client_names, read_only
from ._launches import Feedback
from ._selection import SelectionReader
from ._user import Hook, Refusal


class PolicyWorker:
    """Each public method answers the request of its name."""

    def start(
        self, hook: Message, seed: int, counts: dict[str, bytes], times: dict[str, bytes], names: list[str]
    ) -> Message:
        self._hook = Hook(**hook)
        self._names = names
        numbers = {name: np.frombuffer(values, "<u4").astype(np.int64) for name, values in counts.items()}
        self._times = {name: np.frombuffer(values, "<f8").copy() for name, values in times.items()}
        self._utilities = np.full(len(numbers["sizes"]), np.nan)
        lent = {name: read_only(values) for name, values in (numbers | self._times).items()}
        lent |= {"utilities": read_only(self._utilities), "names": client_names(names, len(self._utilities))}
        self._policy = Kept(self._hook, seed, lent)
        if not callable(getattr(self._policy.object, "select", None)):
            raise Refusal(f"{self._hook} has no method select(round, count, available, clock)")
        # Better to hear now that it cannot be saved than at the first checkpoint.
        self.save()
        return {"type": "started", "files": self._hook.files()}

    def select(self, seed: int, round: int, count: int, available: bytes, clock: float) -> Message:
        self._policy.reseed(seed)
        clients = np.frombuffer(available, "<u4").astype(np.int64)
        returned = _with_clock(self._policy.object.select, (round, count, clients), clock)
        return SelectionReader(str(self._hook), round, self._names).read(returned)

    def revise(self, times: dict[str, bytes]) -> Message:
        for name, values in times.items():
            self._times[name][:] = np.frombuffer(values, "<f8")
        return {"type": "done"}

    def observe(self, seed: int, feedback: list[Message]) -> Message:
        self._policy.reseed(seed)
        heard = [Feedback(**entry) for entry in feedback]
        for entry in heard:
            if entry.outcome == "aggregated":
                self._utilities[entry.client] = entry.utility
        if hasattr(self._policy.object, "observe"):
            self._policy.object.observe(heard)
        return {"type": "done"}

    def save(self) -> Message:
        return {"type": "saved", "state": self._policy.save(self._utilities.tobytes())}

    def restore(self, state: bytes) -> Message:
        self._utilities[:] = np.frombuffer(self._policy.restore(state))
        return {"type": "done"}


def _with_clock(select: Any, arguments: tuple[object, ...], clock: float) -> object:
    """Calls `select`, and gives it the clock if it has a parameter of that name or needs a fourth argument."""
    signature = inspect.signature(select)
    parameter = signature.parameters.get("clock")
    if parameter is not None and parameter.kind != parameter.POSITIONAL_ONLY:
        return select(*arguments, clock=clock)
    try:
        signature.bind(*arguments)
    except TypeError:
        arguments += (clock,)
    return select(*arguments)
