"""What is measured of a model's output: each sample's loss, its accuracy if it has one, and the model's own metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ._data import Batch, map_tensors
from ._labels import PADDING, labels_of, stacked, summary
from ._layout import CLASS_AXES, Layout, Tried, axis_that_keeps_its_length, fitting_layouts, is_rewarded
from ._mean_labels import LabelForm
from ._scores import UNLABELLED, Paired, only_part, pair, parts_of, ranks_of, with_part
from ._user import Hook, Refusal

# The metrics that stand for the built-in accuracies, each with its k.
ACCURACIES = {"top_1": 1, "top_5": 5}


@dataclass(frozen=True)
class Measures:
    """Each tensor has a value for each sample."""

    losses: Tensor
    # How many classes rank ahead of the label. Empty if the model has no accuracy, or has it among its metrics.
    ranks: Tensor
    metrics: dict[str, Tensor]


def declared(module: nn.Module, name: str) -> Any:
    """An attribute of the user's module, or None. DataParallel hides those of the module that it wraps."""
    own = getattr(module, name, None)
    return declared(module.module, name) if own is None and isinstance(module, nn.DataParallel) else own


class Objective:
    """How the output is read is decided once, so that either all evaluations have an accuracy or none has."""

    def __init__(
        self,
        hook: Hook,
        module: nn.Module,
        forward: Callable[[Any], Any],
        trials: Sequence[Batch],
        test_set: Iterable[Batch],
    ) -> None:
        """The last of `trials` is the largest. `test_set` is read only if the targets are not plain labels."""
        self.hook = hook
        self.warnings: list[str] = []
        self._own_loss = declared(module, "loss")
        self._own_metrics = declared(module, "metrics")
        self._names_its_axis = declared(module, "class_axis") is not None
        tries = [Tried(batch, forward(batch.inputs)) for batch in trials]
        survey = tries[-1]
        fitting = fitting_layouts(tries, self._allowed_axes(module))
        if self._own_loss is None:
            self._class_axis = self._choose_class_axis(fitting, survey, forward)
            self._check_shift(survey, bool(declared(module, "is_language_model")))
        self.losses_of_copy(survey)
        # None if there is no built-in accuracy.
        self._layout = None if "top_1" in self._metrics(survey) else self._choose_layout(fitting, survey, test_set)
        measures = self.measure(survey)
        self.metrics = list(measures.metrics)
        self.has_ranks = len(measures.ranks) > 0
        self._check_padding_in_own_loss(survey)

    def losses(self, tried: Tried) -> Tensor:
        if self._own_loss is not None:
            return self._per_sample(self._own_loss(tried.output, tried.batch.targets), tried.batch, "loss")
        paired = pair(only_part(tried.output), tried.batch.targets, self._class_axis)
        if paired is None or len(paired.scores) != len(tried.batch.rows):
            raise self._needs_a_loss(tried)
        try:
            return paired.cross_entropy()
        except IndexError as cause:
            raise Refusal(
                f"{self.hook}: the model scores {paired.scores.shape[-1]} classes, which count from 0, and a label is "
                f"not among them ({cause}). To skip a label, make it {PADDING}"
            ) from None

    def losses_of_copy(self, tried: Tried) -> Tensor:
        """A model's own loss may change the scores in place, as by a margin, and they are still to be ranked."""
        output = tried.output
        if self._own_loss is not None:
            for place, part in parts_of(output).items():
                output = with_part(output, place, part.clone())
        return self.losses(Tried(tried.batch, output))

    def measure(self, tried: Tried) -> Measures:
        losses = self.losses_of_copy(tried)
        metrics = self._metrics(tried)
        no_ranks = torch.empty(0, dtype=torch.uint8)
        if self._layout is None:
            return Measures(losses, no_ranks, metrics)
        paired = self._layout.pair(tried)
        if paired is None or paired.labels is None:
            raise Refusal(
                f"{self.hook}: the output and the targets were scores and labels at first, but now {_shapes(tried)}; "
                "give the model a metric `top_1`"
            )
        scores, labels = paired.scores, paired.labels
        counts = self._counted_positions(self._layout, tried, paired, labels)
        has_label = counts.any(1)
        if labels.ndim > 2:
            self._check_images(tried.batch, has_label)
            # An image has no last position that could speak for it, so it gets the share of its pixels.
            ranks = ranks_of(scores, labels).flatten(1)
            shares = {name: 100 * ((ranks < k) & counts).sum(1) / counts.sum(1) for name, k in ACCURACIES.items()}
            return Measures(losses, no_ranks, shares | metrics)
        if labels.ndim == 2:
            samples, positions = (torch.arange(length, device=labels.device) for length in labels.shape)
            last = (positions * counts).amax(1)
            scores, labels = scores[samples, last], labels[samples, last]
        return Measures(losses, ranks_of(scores, labels).masked_fill(~has_label, UNLABELLED), metrics)

    def _counted_positions(self, layout: Layout, tried: Tried, paired: Paired, labels: Tensor) -> Tensor:
        """For each sample, a row that says which of its positions are not padding."""
        is_class = (labels >= 0) & (labels < paired.scores.shape[-1])
        if self._own_loss is None or (labels.ndim == 1 and is_class.all()):
            counts = is_class
        else:
            # Padding is whatever the loss ignores. A sample's one label counts even if its class has no weight.
            counts = layout.pull(self._own_loss, tried.output, tried.batch.targets).abs().amax(-1) > 0
            counts = counts | is_class if labels.ndim == 1 else counts & is_class
        return counts.reshape(len(labels), -1)

    def label_form(self, survey: Tried) -> LabelForm:
        """How the targets hold their labels, judged by the model's output for a batch."""
        paired = None if self._layout is None else self._layout.pair(survey)
        if self._layout is None or paired is None or paired.labels is None:
            targets = stacked(survey.batch.targets)
            outputs = [part.shape for part in parts_of(survey.output).values()]
            has_rows = targets is not None and targets.shape in outputs and targets[0].numel() > 1
            return LabelForm(class_axis=-1 if has_rows else None)
        labels, classes = paired.labels, paired.scores.shape[-1]
        counts = self._counted_positions(self._layout, survey, paired, labels).reshape(labels.shape)
        # The padding of a model's own loss is the most common label among those that the loss never counts.
        never_counted = labels[(labels >= 0) & ~torch.isin(labels, labels[counts])]
        return LabelForm(
            class_axis=self._layout.class_axis if paired.targets.shape == paired.scores.shape else None,
            classes=classes,
            ignored=int(never_counted.cpu().mode().values) if len(never_counted) else None,
        )

    def _check_images(self, batch: Batch, has_label: Tensor) -> None:
        unlabelled = batch.rows[~has_label.cpu()]
        if len(unlabelled):
            raise Refusal(
                f"{self.hook}: test sample {int(unlabelled[0])} has only labels that the loss ignores, so it is "
                "neither right nor wrong; leave such samples out of the test set"
            )

    def _metrics(self, tried: Tried) -> dict[str, Tensor]:
        given = {} if self._own_metrics is None else self._own_metrics(tried.output, tried.batch.targets)
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise Refusal(f"{self.hook}: metrics must return a dict of tensors by name, not {given!r:.80}")
        metrics = {name: self._per_sample(each, tried.batch, f"the metric `{name}`") for name, each in given.items()}
        # With fewer than 100 targets, a sample that has any of them right has more than 1 percent.
        targets = tried.batch.targets
        has_many_targets = isinstance(targets, Tensor) and not targets.is_floating_point() and targets[0].numel() >= 100
        for name in ACCURACIES:
            if name in metrics and 0 < metrics[name].max() <= 1 and not has_many_targets:
                raise Refusal(f"{self.hook}: the metric `{name}` is in percent, but is at most 1; multiply it by 100")
        return metrics

    def _per_sample(self, values: object, batch: Batch, what: str) -> Tensor:
        if not isinstance(values, Tensor) or not values.ndim or len(values) != len(batch.rows):
            raise Refusal(
                f"{self.hook}: {what} must have one value for each of the {len(batch.rows)} samples of the batch, but "
                f'is {summary(values)}; leave out the mean, as reduction="none" does'
            )
        return values.float() if values.ndim == 1 else values.float().flatten(1).mean(1)

    def _allowed_axes(self, module: nn.Module) -> Sequence[int]:
        axis = declared(module, "class_axis")
        if axis is not None and axis not in CLASS_AXES:
            raise Refusal(f"{self.hook}: class_axis must be 1, or -1 for the last axis, but is {axis!r}")
        return CLASS_AXES if axis is None else [axis]

    def _choose_class_axis(self, fitting: list[Layout], survey: Tried, forward: Callable[[Any], Any]) -> int:
        """For the default loss."""
        if not fitting or only_part(survey.output) is None:
            raise self._needs_a_loss(survey)
        axis = fitting[0].class_axis if len(fitting) == 1 else axis_that_keeps_its_length(forward, survey)
        if axis is not None:
            return axis
        self.warnings.append(
            f"{self.hook}: {_shapes(survey)}, so the classes may be on the second axis or on the last. They are taken "
            "to be last; to settle it, give the model an attribute class_axis = 1 or class_axis = -1"
        )
        return -1

    def _choose_layout(self, fitting: list[Layout], survey: Tried, test_set: Iterable[Batch]) -> Layout | None:
        """For the built-in accuracy."""
        if self._own_loss is None:
            chosen = [layout for layout in fitting if layout.class_axis == self._class_axis]
        elif self._names_its_axis and len(fitting) == 1:
            chosen = fitting
        else:
            chosen = [layout for layout in fitting if is_rewarded(layout, self._own_loss, survey)]
        if len(chosen) == 1 and _has_only_labels(chosen[0], survey, test_set):
            return chosen[0]
        if fitting:
            self.warnings.append(
                f"{self.hook} has no top-1 or top-5, since its loss and its test targets do not single out one score "
                "for each label. To have them, give the model the metrics `top_1` and `top_5`, or if its output is "
                "one score for each class, the attribute class_axis = -1"
            )
        return None

    def _check_shift(self, survey: Tried, is_language_model: bool) -> None:
        """Hugging Face's language models take the input itself as labels, and shift them inside their own loss."""
        labels = stacked(survey.batch.targets)
        if labels is None or labels.ndim != 2 or labels.shape[1] < 2 or labels.is_floating_point():
            return
        inputs: list[Tensor] = []
        map_tensors(survey.batch.inputs, inputs.append)
        if any(part.shape == labels.shape and ((part == labels) | (labels == PADDING)).all() for part in inputs):
            problem = (
                f"{self.hook}: the labels equal the input, and the default loss does not shift them, so the model "
                "would learn to copy. To predict the next token, make tokens[:-1] the input and tokens[1:] the target"
            )
            if is_language_model or hasattr(survey.output, "logits"):
                raise Refusal(problem)
            self.warnings.append(problem)

    def _check_padding_in_own_loss(self, survey: Tried) -> None:
        paired = None if self._own_loss is None or self._layout is None else self._layout.pair(survey)
        if self._layout is None or paired is None or paired.labels is None or paired.labels.ndim == 1:
            return
        is_by_position = self._own_loss(survey.output, survey.batch.targets).shape == paired.labels.shape
        if is_by_position and not self._counted_positions(self._layout, survey, paired, paired.labels).all():
            self.warnings.append(
                f"{self.hook}: loss gives a value for each position, so padding counts in a sample's mean. To leave "
                "it out, return each sample's sum divided by its number of labels"
            )

    def _needs_a_loss(self, tried: Tried) -> Refusal:
        return Refusal(
            f"{self.hook}: the default loss is cross-entropy, which needs a score for each of two or more classes, and "
            f"a label or a distribution as the target, but {_shapes(tried)}. For a regression, one logit, several "
            "labels or several outputs, give the model a method loss(output, target)"
        )


def _has_only_labels(layout: Layout, survey: Tried, test_set: Iterable[Batch]) -> bool:
    """Floats may turn out soft, and rows to hold several labels, in any test sample."""
    paired = layout.pair(survey)
    if paired is None or paired.labels is None:
        return False
    has_rows = paired.targets.shape == paired.scores.shape
    if not has_rows and not paired.targets.is_floating_point():
        return True

    def has_labels(batch: Batch) -> bool:
        targets = stacked(batch.targets)
        if targets is None:
            return False
        targets = targets.movedim(layout.class_axis, -1) if has_rows else targets
        return labels_of(targets, targets.shape[:-1] if has_rows else targets.shape) is not None

    return all(map(has_labels, test_set))


def _shapes(tried: Tried) -> str:
    parts = " and ".join(map(summary, parts_of(tried.output).values())) or summary(tried.output)
    return f"the output is {parts}, and the targets are {summary(tried.batch.targets)}"
