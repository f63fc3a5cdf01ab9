#!/usr/bin/env python3
"""Time the `mlp` round of torch_round.py in JAX, and print its median as JSON.

Each core has a process of its own, in which one compiled function trains a client and adds it to that process's sum.

pip install jax
"""

import argparse
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

CLIENTS, COHORT, STEPS, BATCH, RATE = 600, 100, 5, 20, 0.05
WIDTHS = (784, 200, 200, 10)
# A weight and a bias for each layer in turn.
Model = list[Any]

# Set in each worker as it starts.
add_client: Callable[..., Model]
clients: list[Any]


def start_worker(core: int) -> None:
    """JAX makes a thread for each core that it may use, so the process is pinned before JAX is imported."""
    global add_client, clients
    os.sched_setaffinity(0, [core])
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    def mean_loss(model: Model, images: Any, labels: Any) -> Any:
        scores = images @ model[0] + model[1]
        for weight, bias in zip(model[2::2], model[3::2], strict=True):
            scores = jax.nn.relu(scores) @ weight + bias
        return -jax.nn.log_softmax(scores)[np.arange(BATCH), labels].mean()

    def train_and_add(total: Model, model: Model, images: Any, labels: Any) -> Model:
        for step in range(STEPS):
            gradient = jax.grad(mean_loss)(model, images[step], labels[step])
            model = jax.tree.map(lambda weight, slope: weight - RATE * slope, model, gradient)
        return jax.tree.map(jax.numpy.add, total, model)

    add_client = jax.jit(train_and_add, donate_argnums=0)
    random = np.random.default_rng(core)
    images = random.random((CLIENTS, STEPS, BATCH, WIDTHS[0]), np.float32)
    labels = random.integers(WIDTHS[-1], size=(CLIENTS, STEPS, BATCH), dtype=np.int32)
    clients = jax.device_put(list(zip(images, labels, strict=True)))


def sum_of_trained(model: Model, cohort: list[int]) -> Model:
    import jax

    model = jax.device_put(model)
    total = jax.tree.map(jax.numpy.zeros_like, model)
    for client in cohort:
        total = add_client(total, model, *clients[client])
    return jax.device_get(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, context, start_worker, (core,)) for core in os.sched_getaffinity(0)]
    random = np.random.default_rng(0)
    model = []
    for inputs, outputs in pairwise(WIDTHS):
        model += [
            random.uniform(-1, 1, shape).astype(np.float32) / inputs**0.5 for shape in [(inputs, outputs), outputs]
        ]

    seconds = []
    for _ in range(1 + args.rounds):
        began = time.perf_counter()
        shares = np.array_split(random.permutation(CLIENTS)[:COHORT], len(workers))
        sums = [
            worker.submit(sum_of_trained, model, share.tolist()) for worker, share in zip(workers, shares, strict=True)
        ]
        model = [sum(parts) / COHORT for parts in zip(*(future.result() for future in sums), strict=True)]
        seconds.append(time.perf_counter() - began)
    for worker in workers:
        worker.shutdown()
    print(json.dumps({"peer": "jax", "model": "mlp", "median_round_s": statistics.median(seconds[1:])}))


if __name__ == "__main__":
    main()
