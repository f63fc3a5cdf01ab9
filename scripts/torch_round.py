#!/usr/bin/env python3
"""Time a benchmark round in PyTorch, and print its median as JSON.

In a round 100 of 600 clients, or as many as --cohort says, each take five plain SGD steps of batch 20, and their
models are averaged. The images are noise, since PyTorch's time does not depend on their values. PyTorch keeps its
defaults, which let convolutions on a recent GPU use TF32. BatchNorm's statistics are not averaged.

  loop        one single-threaded process for each core, taking clients one after another
  loop-nhwc   the same with channels-last convolutions
  vmap        clients side by side: all of them on a GPU, ten at a time on a CPU; not for BatchNorm or LSTMs
"""

import argparse
import json
import multiprocessing
import os
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad
from torch.nn.functional import cross_entropy

CLIENTS, COHORT, STEPS, BATCH, RATE = 600, 100, 5, 20, 0.05
Weights = dict[str, Tensor]


def dense(*widths: int) -> list[nn.Module]:
    """Flatten, then linear layers of these widths with a relu between each two."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return layers[:-1]


def pooled(inputs: int, outputs: int, padding: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]


def odd() -> list[nn.Module]:
    convolutions = [nn.Conv2d(1, 11, 3), nn.ReLU(), nn.Conv2d(11, 21, 4, 2, 1), nn.ReLU(), nn.AvgPool2d(3, 2)]
    return convolutions + dense(756, 77, 10)


MODELS: dict[str, Callable[[], list[nn.Module]]] = {
    "mlp": lambda: dense(784, 200, 200, 10),
    "lenet": lambda: pooled(1, 6, 2) + pooled(6, 16, 0) + dense(400, 120, 84, 10),
    "cnn": lambda: pooled(1, 32, 2) + pooled(32, 64, 2) + dense(3136, 512, 10),
    "odd": odd,
}


# These are the PyTorch twins of fedclock's presets.
NETWORKS = ("resnet20", "resnet18", "mobile", "lstm")


def build(name: str) -> nn.Module:
    if name in MODELS:
        return nn.Sequential(*MODELS[name]())
    presets = runpy.run_path(str(Path(__file__).resolve().parents[1] / "python/fedclock/_presets.py"))
    return presets["preset"](name, shape=(1, 28, 28), classes=10, is_text=False)


class Federation:
    def __init__(self, model: nn.Module, device: str) -> None:
        self.model = model.to(device)
        self.images = torch.rand(STEPS, CLIENTS, BATCH, 1, 28, 28, device=device)
        self.labels = torch.randint(10, (STEPS, CLIENTS, BATCH), device=device)
        self.shared: Weights = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}

    def one_by_one(self, clients: list[int], total: Weights) -> None:
        """Add the clients' trained weights to `total`."""
        own = list(self.model.parameters())
        values = [tensor.detach() for tensor in own]
        for client in clients:
            torch._foreach_copy_(values, list(self.shared.values()))
            for x, y in zip(self.images[:, client], self.labels[:, client], strict=True):
                torch._foreach_sub_(values, torch.autograd.grad(cross_entropy(self.model(x), y), own), alpha=RATE)
            torch._foreach_add_(list(total.values()), values)

    def side_by_side(self, clients: list[int], total: Weights) -> None:
        gradients = torch.vmap(grad(lambda weights, x, y: cross_entropy(functional_call(self.model, weights, x), y)))
        for group in torch.tensor(clients, device=self.images.device).split(
            len(clients) if self.images.is_cuda else 10
        ):
            own = {name: torch.stack([tensor] * len(group)) for name, tensor in self.shared.items()}
            for x, y in zip(self.images, self.labels, strict=True):
                step = gradients(own, x[group], y[group])
                torch._foreach_sub_(list(own.values()), list(step.values()), alpha=RATE)
            for name, tensor in own.items():
                total[name].add_(tensor.sum(0))


# Set before the workers fork, so that they inherit it.
federation: Federation
totals: list[Weights]


def work(worker: int, clients: list[int]) -> None:
    federation.one_by_one(clients, totals[worker])


def main() -> None:
    global federation, totals
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", choices=["loop", "loop-nhwc", "vmap"])
    parser.add_argument("model", choices=[*MODELS, *NETWORKS])
    parser.add_argument("--device", default="cpu", help="cuda is for vmap")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--cohort", type=int, default=COHORT)
    args = parser.parse_args()

    workers = 1 if args.peer == "vmap" else len(os.sched_getaffinity(0))
    if args.peer != "vmap":
        torch.set_num_threads(1)
    layout = torch.channels_last if args.peer == "loop-nhwc" else torch.contiguous_format
    federation = Federation(build(args.model).to(memory_format=layout), args.device)
    shared = {name: tensor.share_memory_() for name, tensor in federation.shared.items()}
    totals = [{name: torch.zeros_like(t).share_memory_() for name, t in shared.items()} for _ in range(workers)]
    pool = None if args.peer == "vmap" else multiprocessing.get_context("fork").Pool(workers)

    seconds = []
    for _ in range(1 + args.rounds):
        began = time.perf_counter()
        cohort = torch.randperm(CLIENTS)[: args.cohort].tolist()
        if pool:
            pool.starmap(work, [(worker, cohort[worker::workers]) for worker in range(workers)], chunksize=1)
        else:
            federation.side_by_side(cohort, totals[0])
        for name, tensor in shared.items():
            tensor.zero_()
            for total in totals:
                tensor.add_(total[name], alpha=1 / args.cohort)
                total[name].zero_()
        if federation.images.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    if pool:
        pool.terminate()
    print(json.dumps({"peer": args.peer, "model": args.model, "median_round_s": statistics.median(seconds[1:])}))


if __name__ == "__main__":
    main()
