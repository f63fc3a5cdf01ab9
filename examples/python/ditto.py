"""Ditto (Li et al., 2021), written as a client hook.

The global model is trained as usual. Beside it each client keeps a personal model, which it trains on its own data
while pulling it towards the global one. The personal models are the ones that are evaluated.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn


class Client:
    def __init__(self, pull: float = 0.1) -> None:
        # The paper's λ. At 0 the clients learn alone, and a large value leaves them with the global model.
        self.pull = pull

    def train(
        self,
        model: nn.Module,
        batches: list[tuple[Tensor, Tensor]],
        step: Callable[[Tensor, Tensor], None],
        loss: Callable[[Tensor, Tensor], Tensor],
        rate: float,
        state: dict[str, dict[str, Tensor]],
    ) -> None:
        personal = copy.deepcopy(model)
        self.personalize(personal, state)
        pairs = [pair for pair in zip(personal.parameters(), model.parameters(), strict=True) if pair[0].requires_grad]
        for inputs, targets in batches:
            gradients = torch.autograd.grad(loss(personal(inputs), targets), [own for own, _ in pairs])
            for (own, received), gradient in zip(pairs, gradients, strict=True):
                own.data -= rate * (gradient + self.pull * (own.data - received.data))
        state["personal"] = personal.state_dict()

        for inputs, targets in batches:
            step(inputs, targets)

    def personalize(self, model: nn.Module, state: dict[str, dict[str, Tensor]]) -> None:
        """Turns the global model into the client's own, before that is evaluated."""
        if "personal" in state:
            model.load_state_dict(state["personal"])
