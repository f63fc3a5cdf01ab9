#!/usr/bin/env python3
"""Print the median seconds of a benchmark round in PyTorch with the whole cohort under vmap, on random data.

PyTorch keeps its defaults, which let convolutions on a recent GPU use TF32.
"""

import argparse
import statistics
import time

import torch
from torch import Tensor
from torch.func import functional_call, grad
from torch_models import BATCH, CLIENTS, COHORT, NAMES, RATE, STEPS, build


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=NAMES)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()

    model = build(args.model).to(args.device)
    images = torch.rand(STEPS, CLIENTS, BATCH, 1, 28, 28, device=args.device)
    labels = torch.randint(10, (STEPS, CLIENTS, BATCH), device=args.device)
    shared = {name: tensor.detach() for name, tensor in model.named_parameters()}

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(functional_call(model, weights, (x,)), y)

    gradients = torch.vmap(grad(loss))
    seconds = []
    for _ in range(1 + args.rounds):
        began = time.perf_counter()
        cohort = torch.randperm(CLIENTS, device=args.device)[:COHORT]
        own = {name: torch.stack([tensor] * COHORT) for name, tensor in shared.items()}
        for x, y in zip(images, labels, strict=True):
            for name, gradient in gradients(own, x[cohort], y[cohort]).items():
                own[name].sub_(gradient, alpha=RATE)
        shared = {name: tensor.mean(0) for name, tensor in own.items()}
        if images.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    print(statistics.median(seconds[1:]))


if __name__ == "__main__":
    main()
