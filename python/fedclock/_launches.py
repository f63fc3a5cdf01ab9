"""What a sampling policy may return from `select`, and what it hears in `observe`."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple


@dataclass
class Plan:
    """A round's launches, together with when the round closes."""

    clients: Iterable[int] | Mapping[int, Mapping[str, float] | None]
    """Any number of clients, or a dict from each to its `steps`, `batch_size`, `weight` and `keep`."""
    _: KW_ONLY
    deadline_s: float | None = None
    """The most virtual seconds that the round may take."""
    wait_for: int | None = None
    """How many updates close the round, in place of `round.participants`."""


class _Outcome(NamedTuple):
    client: int
    outcome: Literal["aggregated", "pruned", "dropped", "diverged"]
    utility: float | None
    """With noise. A pruned client gets the round's mean, and one that dropped or diverged none."""
    loss: float | None
    """The mean training loss of an aggregated client."""
    staleness: int
    """Rounds between the launch and this outcome."""


class Feedback(_Outcome):
    """How one launch ended, as a policy's `observe` hears it.

    It unpacks as the five values `client`, `outcome`, `utility`, `loss` and `staleness`. The others are read by name.
    """

    start: float | None = None
    """The virtual clock at the launch, in seconds."""
    finish: float | None = None
    """The clock when the update arrived, the client went offline, or the work was pruned."""
    duration: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    keep: float | None = None
    """The share of its update that the plan let it send, if the plan set one."""
    update_norm: float | None = None
    """The Euclidean norm of an aggregated update."""
    download_s: float | None = None
    """This and the next two are the parts of `duration`, if the update arrived."""
    compute_s: float | None = None
    upload_s: float | None = None

    def __new__(cls, *values: Any, **named: Any) -> "Feedback":
        details = {name: named.pop(name) for name in Feedback.__annotations__ if name in named}
        feedback = super().__new__(cls, *values, **named)
        vars(feedback).update(details)
        return feedback

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | vars(self)

    def _replace(self, **changes: Any) -> "Feedback":
        return Feedback(**self._asdict() | changes)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"Feedback({values})"
