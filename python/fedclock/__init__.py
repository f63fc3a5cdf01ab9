"""Reads the results of fedclock, the federated-learning simulator, and runs your PyTorch code in it."""

from typing import Literal, NamedTuple

from ._tables import Tables, load

__all__ = ["Feedback", "Tables", "load"]


class Feedback(NamedTuple):
    """How one launch ended, as a policy's `observe` hears it."""

    client: int
    outcome: Literal["aggregated", "pruned", "dropped", "diverged"]
    utility: float | None
    """With noise. A pruned client gets the round's mean, and one that dropped or diverged none."""
    loss: float | None
    """The mean training loss of an aggregated client."""
    staleness: int
    """Rounds between the launch and this outcome."""
