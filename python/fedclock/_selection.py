"""Turns what a policy's `select` returned into a message for the aggregator, or says what is wrong with it."""

import operator
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ._channel import Message
from ._launches import Plan
from ._user import Refusal

KEYS = ("steps", "batch_size", "weight", "keep")
LARGEST_COUNT = 2**32 - 1


class SelectionReader:
    """Checks keys and types. The aggregator checks who may be picked, and the limits of their work."""

    def __init__(self, policy: str, round: int, names: list[str]) -> None:
        self._place = f"{policy}: in round {round} select"
        self._names = names

    def read(self, returned: Any) -> Message:
        plan = returned if isinstance(returned, Plan) else Plan(returned)
        if isinstance(plan.clients, Mapping):
            picks = [self._planned(self._client(client), work) for client, work in plan.clients.items()]
        else:
            picks = [{"client": self._client(client)} for client in self._each(plan.clients)]
        return {
            "type": "selected",
            "picks": picks,
            "is_plan": isinstance(returned, Plan | Mapping),
            "deadline_s": self._deadline(plan.deadline_s),
            "wait_for": self._count(plan.wait_for, "returned wait_for", least=0),
        }

    def _each(self, clients: Any) -> Any:
        try:
            return iter(clients)
        except TypeError:
            raise Refusal(f"{self._place} returned {clients!r:.80}, not a list of clients or a plan") from None

    def _client(self, pick: Any) -> int:
        if not isinstance(pick, bool | np.bool_) and hasattr(pick, "__index__") and not np.ndim(pick):
            client = operator.index(pick)
            if abs(client) < 2**63:
                return client
        advice = "return whole numbers out of `available`"
        if isinstance(pick, str) and pick.startswith(("clients", "deadline", "wait")):
            advice = "what concerns the whole round goes into fedclock.Plan(clients, deadline_s=..., wait_for=...)"
        raise Refusal(f"{self._place} returned {pick!r:.80} as a client; {advice}")

    def _planned(self, client: int, work: Any) -> Message:
        gave = f"gave {self._label(client)}"
        if work is None:
            return {"client": client}
        if not isinstance(work, Mapping):
            raise Refusal(f"{self._place} {gave} {work!r:.80}, not a dict such as {{'steps': 10}}")
        for key in work:
            if key not in KEYS:
                raise Refusal(f"{self._place} {gave} the unknown key {key!r:.80}; the keys are {', '.join(KEYS)}")
        return {
            "client": client,
            "steps": self._count(work.get("steps"), f"{gave} steps", least=1),
            "batch_size": self._count(work.get("batch_size"), f"{gave} batch_size", least=1),
            "weight": self._number(work.get("weight"), f"{gave} weight"),
            "keep": self._number(work.get("keep"), f"{gave} keep"),
        }

    def _label(self, client: int) -> str:
        has_name = 0 <= client < len(self._names) and self._names[client] != str(client)
        return f'client {client} ("{self._names[client]}")' if has_name else f"client {client}"

    def _deadline(self, value: Any) -> float | None:
        seconds = self._number(value, "returned deadline_s")
        if seconds is not None and not seconds >= 1e-6:
            raise Refusal(f"{self._place} returned deadline_s = {seconds}, but it must be at least a microsecond")
        return seconds

    def _count(self, value: Any, what: str, least: int) -> int | None:
        number = self._number(value, what)
        if number is None:
            return None
        if not (number.is_integer() and least <= number <= LARGEST_COUNT):
            wanted = f"a whole number from {least} to {LARGEST_COUNT}"
            raise Refusal(f"{self._place} {what} = {value!s:.80}, but it must be {wanted}")
        return int(number)

    def _number(self, value: Any, what: str) -> float | None:
        if value is None:
            return None
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        overflows_a_float = isinstance(value, int) and abs(value) > 1e300
        if isinstance(value, bool) or not isinstance(value, Real) or overflows_a_float:
            raise Refusal(f"{self._place} {what} = {value!r:.80}, but it must be a number")
        return float(value)
