#!/usr/bin/env python3
"""Writes tests/fixtures/privacy/epsilons.csv: the ε that Google's dp-accounting gives on a grid of settings.

It needs `pip install dp-accounting`.
"""

import csv
import itertools
from pathlib import Path

import dp_accounting
from dp_accounting.pld import PLDAccountant
from dp_accounting.rdp import RdpAccountant

MULTIPLIERS = (0.5, 0.8, 1.0, 2.0, 8.0)
SAMPLING_RATES = (0.001, 0.02, 0.1, 0.5, 1.0)
ROUNDS = (1, 30, 1000)
DELTAS = (1e-3, 1e-6)


def epsilons(multiplier: float, rate: float, rounds: int) -> list[tuple[float, float, float]]:
    """For each δ, the figures of the privacy loss distribution and of Rényi differential privacy."""
    event = dp_accounting.GaussianDpEvent(multiplier)
    if rate < 1:
        event = dp_accounting.PoissonSampledDpEvent(rate, event)
    renyi = RdpAccountant().compose(event, rounds)
    # The distribution's figure errs upwards by its grid, which can be coarser where ε is large.
    grid = 1e-4 * max(1.0, renyi.get_epsilon(DELTAS[0]))
    distribution = PLDAccountant(value_discretization_interval=grid).compose(event, rounds)
    return [(delta, float(distribution.get_epsilon(delta)), float(renyi.get_epsilon(delta))) for delta in DELTAS]


def main() -> None:
    path = Path(__file__).parent.parent / "tests/fixtures/privacy/epsilons.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["noise_multiplier", "sampling_rate", "rounds", "delta", "distribution", "renyi"])
        for setting in itertools.product(MULTIPLIERS, SAMPLING_RATES, ROUNDS):
            table.writerows([*setting, *figures] for figures in epsilons(*setting))


if __name__ == "__main__":
    main()
