"""A sampling policy: draw clients in proportion to the utility that they bring for each second."""

import numpy as np
from numpy.typing import NDArray


class UtilityPerSecond:
    def __init__(
        self, durations: NDArray[np.float64], utilities: NDArray[np.float64], rng: np.random.Generator, greed: float = 2
    ) -> None:
        self.durations, self.utilities, self.rng, self.greed = durations, utilities, rng, greed

    def select(self, round: int, count: int, available: NDArray[np.int64]) -> NDArray[np.int64]:
        utility = self.utilities[available]
        # A client that has not trained yet is taken to be as good as the best one.
        best: float = np.nanmax(utility, initial=1e-9)
        rate = np.nan_to_num(utility, nan=best).clip(1e-9) / self.durations[available]
        weights = rate**self.greed
        return self.rng.choice(available, min(count, len(available)), replace=False, p=weights / weights.sum())
