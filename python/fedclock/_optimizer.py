"""The local optimisers: PyTorch's SGD, Adam and AdamW, each with the FedProx term."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


@dataclass
class StepSettings:
    """The settings of a local step."""

    momentum: float
    weight_decay: float
    proximal_mu: float
    clip_norm: float | None
    optimizer: str = "sgd"


class Optimizer:
    """The optimiser of one launch. `start` has the weights that the client received."""

    def __init__(self, settings: StepSettings, weights: list[Tensor], start: list[Tensor], rate: float) -> None:
        self._settings = settings
        self._weights = weights
        self._start = start
        self._rate = rate
        self._steps = 0
        is_adam = settings.optimizer != "sgd"
        self._velocity = [torch.zeros_like(weight) for weight in weights] if settings.momentum or is_adam else []
        self._squares = [torch.zeros_like(weight) for weight in weights] if is_adam else []

    def step(self, loss: Tensor) -> None:
        """Steps down the gradient of `loss`. A weight that a hook has frozen stays as it is."""
        places = [place for place, weight in enumerate(self._weights) if weight.requires_grad]
        weights, start = ([tensors[place] for place in places] for tensors in (self._weights, self._start))
        found = torch.autograd.grad(loss, weights, allow_unused=True)
        dense = [torch.zeros_like(w) if g is None else g.to_dense() for g, w in zip(found, weights, strict=True)]
        self._steps += 1
        with torch.no_grad():
            gradient = self._with_terms(dense, weights, start)
            if self._settings.optimizer == "sgd":
                self._sgd(weights, gradient, places)
            else:
                self._adam(weights, gradient, places)

    def _with_terms(self, gradient: Sequence[Tensor], weights: list[Tensor], start: list[Tensor]) -> Sequence[Tensor]:
        """Gradients may share memory, so none is changed in place."""
        settings = self._settings
        if settings.clip_norm is not None:
            norm = torch.stack([part.norm(dtype=torch.float64) for part in gradient]).norm().item()
            gradient = torch._foreach_mul(gradient, min(1.0, settings.clip_norm / (norm + 1e-6)))
        if settings.weight_decay and settings.optimizer != "adamw":
            gradient = torch._foreach_add(gradient, weights, alpha=settings.weight_decay)
        if settings.proximal_mu:
            gradient = torch._foreach_add(gradient, torch._foreach_sub(weights, start), alpha=settings.proximal_mu)
        return gradient

    def _sgd(self, weights: list[Tensor], gradient: Sequence[Tensor], places: list[int]) -> None:
        if self._settings.momentum:
            velocity = [self._velocity[place] for place in places]
            torch._foreach_mul_(velocity, self._settings.momentum)
            torch._foreach_add_(velocity, gradient)
            gradient = velocity
        torch._foreach_add_(weights, gradient, alpha=-self._rate)

    def _adam(self, weights: list[Tensor], gradient: Sequence[Tensor], places: list[int]) -> None:
        first_beta, second_beta = ADAM_BETAS
        decoupled = self._settings.weight_decay if self._settings.optimizer == "adamw" else 0
        for weight, part, place in zip(weights, gradient, places, strict=True):
            first = self._velocity[place].lerp_(part, 1 - first_beta)
            second = self._squares[place].mul_(second_beta).addcmul_(part, part, value=1 - second_beta)
            denominator = (second.sqrt() / (1 - second_beta**self._steps) ** 0.5).add_(ADAM_EPSILON)
            weight.mul_(1 - self._rate * decoupled)
            weight.addcdiv_(first, denominator, value=-self._rate / (1 - first_beta**self._steps))
