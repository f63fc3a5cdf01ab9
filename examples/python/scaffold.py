"""SCAFFOLD (Karimireddy et al., 2020), written as a client hook and an aggregation rule.

Each client and the server keep a control variate: an estimate of the client's gradient, and of the mean of them all.
Their difference corrects each local step for the client's drift. `client.algorithm = "scaffold"` does the same, faster.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector


class Client:
    def train(
        self,
        model: nn.Module,
        batches: list[tuple[Tensor, Tensor]],
        step: Callable[[Tensor, Tensor], None],
        rate: float,
        message: NDArray[np.float32] | None,
        state: dict[str, Tensor],
    ) -> Tensor:
        parameters = list(model.parameters())
        start = parameters_to_vector(parameters).detach()
        own_control = state.get("control", torch.zeros_like(start))
        server_control = torch.zeros_like(start) if message is None else torch.tensor(message, device=start.device)
        corrections = (server_control - own_control).split([parameter.numel() for parameter in parameters])
        for inputs, targets in batches:
            step(inputs, targets)
            for parameter, correction in zip(parameters, corrections, strict=True):
                parameter.data -= rate * correction.view_as(parameter)
        delta = parameters_to_vector(parameters).detach() - start
        change: Tensor = -server_control - delta / (len(batches) * rate)
        state["control"] = own_control + change
        return change


class Server:
    def __init__(self, work: NDArray[np.int64]) -> None:
        # A client with no work is never sampled.
        self.eligible = int(np.count_nonzero(work))
        # Whatever is in this attribute goes to the clients with the next model.
        self.message: Any = None

    def aggregate(self, updates: list[Any]) -> Any:
        change = sum(update.reply for update in updates) / self.eligible
        self.message = change if self.message is None else self.message + change
        total_weight = sum(update.weight / update.discount for update in updates)
        return sum(update.weight * update.delta for update in updates) / total_weight
