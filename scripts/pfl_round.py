#!/usr/bin/env python3
"""Time the private round of time_methods.py in pfl-research, and print its median as JSON.

pfl runs in one process, with PyTorch's threads on all cores and its evaluation of each user turned off. The images are
noise, since PyTorch's time does not depend on their values.
"""

import json
import statistics
import time
from itertools import pairwise
from typing import Any

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism
from torch.nn.functional import cross_entropy
from torch_round import BATCH, CLIENTS, COHORT, RATE, STEPS, build

ROUNDS = 6


class Stopwatch(TrainingProcessCallback):
    def __init__(self) -> None:
        self.round_ends: list[float] = []

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        self.round_ends.append(time.perf_counter())
        return False, Metrics()


def main() -> None:
    module: Any = build("mlp")
    module.loss = lambda inputs, targets: cross_entropy(module(inputs), targets)
    module.metrics = lambda inputs, targets: {}
    model = PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0))

    size = STEPS * BATCH
    clients = {client: [torch.rand(size, 1, 28, 28), torch.randint(10, (size,))] for client in range(CLIENTS)}
    data = FederatedDataset.from_slices(clients, get_user_sampler("random", list(clients)))
    privacy = CentrallyAppliedPrivacyMechanism(GaussianMechanism(clipping_bound=0.1, relative_noise_stddev=1.0))
    backend = SimulatedBackend(training_data=data, val_data=None, postprocessors=[privacy])

    rounds = NNAlgorithmParams(
        central_num_iterations=ROUNDS, evaluation_frequency=1000, train_cohort_size=COHORT, val_cohort_size=0
    )
    local = NNTrainHyperParams(local_learning_rate=RATE, local_num_epochs=1, local_batch_size=BATCH)
    stopwatch = Stopwatch()
    FederatedAveraging().run(rounds, backend, model, local, callbacks=[stopwatch], send_metrics_to_platform=False)
    seconds = [end - start for start, end in pairwise(stopwatch.round_ends)]
    print(json.dumps({"median_round_s": statistics.median(seconds)}))


if __name__ == "__main__":
    main()
