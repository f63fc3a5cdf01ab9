"""The mean class number of a client's samples, for targets that go from the user's data to the user's model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ._data import Samples, Table, batches_of
from ._labels import PADDING, labels_of, stacked, summary
from ._user import Refusal

# How many samples are fetched from a dataset at a time.
FETCHED = 128


@dataclass(frozen=True)
class LabelForm:
    """How the targets hold their labels. Only the model can tell, since a one-hot row looks like a sequence too."""

    # The axis of the classes if the targets have a value for each class, or None if they are class numbers.
    class_axis: int | None
    # How many classes the model scores, if that is known. Any other label is then padding.
    classes: int | None = None
    # A class number that the model's own loss takes for padding.
    ignored: int | None = None

    def mean(self, samples: Samples) -> float:
        """The mean of all the labels that are not padding, or NaN if there are none."""
        if not len(samples):
            return math.nan
        total = 0
        count = 0
        for targets in _targets_of(samples):
            labels = self._without_padding(self._labels(targets))
            total += int(labels.sum())
            count += labels.numel()
        return total / count if count else math.nan

    def _labels(self, given: Any) -> Tensor:
        targets = stacked(given)
        if targets is None:
            raise Refusal(f"the targets are {summary(given)}, and not one tensor")
        if self.class_axis is None:
            labels = labels_of(targets, targets.shape)
            problem = "are not all whole numbers"
        else:
            rows = targets.movedim(self.class_axis, -1)
            labels = labels_of(rows, rows.shape[:-1])
            problem = "have a value for each of the model's outputs, but are not one-hot"
        if labels is None:
            raise Refusal(f"the targets, which are {summary(targets)}, {problem}")
        return labels

    def _without_padding(self, labels: Tensor) -> Tensor:
        is_class = labels >= 0
        if self.classes is not None:
            is_class &= labels < self.classes
        elif labels.numel() == len(labels) and (labels[~is_class] != PADDING).any():
            # A sample's one target is no padding, so this is a regression, or classes that are named -1 and 1.
            raise Refusal("some targets are negative, and class numbers count from 0")
        if self.ignored is not None:
            is_class &= labels != self.ignored
        return labels[is_class]


def _targets_of(samples: Samples) -> Iterable[Any]:
    """All the targets, a batch at a time. A table's inputs need not be touched."""
    if isinstance(samples, Table):
        return [samples.targets]
    return (batch.targets for batch in batches_of(samples, FETCHED))
