import math

import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from wrapping import Echo, batch, wrap

from fedclock._data import Indexed, Table
from fedclock._user import Refusal

CLASSES = 4
LABELS = torch.tensor([3, 1, 1, 2])
SEQUENCES = torch.tensor([[3, 1, -100], [2, -100, -100], [1, 1, 3], [3, 2, -100]])
WITHOUT_PADDING = SEQUENCES.clamp(min=0)


def ignoring_zero(output, target):
    return cross_entropy(output.movedim(-1, 1), target, ignore_index=0, reduction="none").sum(1)


def squared_error(output, target):
    return (output - target).square()


def form_and_table(output_shape, targets, **attributes):
    inputs = torch.randn(len(targets), *output_shape)
    model = wrap(Echo(**attributes), inputs, targets)
    return model.label_form(model.views(model.flat()), batch(inputs, targets)), Table(inputs, targets)


@pytest.mark.parametrize(
    ("output_shape", "targets", "attributes", "mean"),
    [
        ([CLASSES], LABELS, {}, 7 / 4),
        ([CLASSES], LABELS[:, None].float(), {}, 7 / 4),
        ([CLASSES], one_hot(LABELS), {}, 7 / 4),
        ([CLASSES], one_hot(LABELS).float(), {"metrics": lambda output, target: {"top_1": 0 * output[:, 0]}}, 7 / 4),
        ([1], torch.tensor([[0.0], [1.0], [1.0], [1.0]]), {"loss": squared_error}, 3 / 4),
        ([3, CLASSES], SEQUENCES, {}, 16 / 8),
        ([3, CLASSES], WITHOUT_PADDING, {}, 16 / 12),
        ([3, CLASSES], WITHOUT_PADDING, {"loss": ignoring_zero}, 16 / 8),
        ([CLASSES, 3], one_hot(WITHOUT_PADDING).mT.float(), {"class_axis": 1}, 16 / 12),
        # These sequences look like one-hot rows.
        ([3, CLASSES], torch.tensor([[0, 0, 1]] * 4), {}, 1 / 3),
    ],
)
def test_the_mean_is_that_of_the_labels_that_are_not_padding(output_shape, targets, attributes, mean):
    form, table = form_and_table(output_shape, targets, **attributes)
    # Enough samples for several fetches.
    dataset = Indexed(list(zip(table.inputs, targets, strict=True)) * 70, "the client", None)
    assert form.mean(table) == form.mean(dataset) == mean
    assert math.isnan(form.mean(Indexed([], "the client", None)))


@pytest.mark.parametrize(
    ("output_shape", "targets", "message"),
    [
        ([], torch.tensor([0.5, 1.0, 2.0, 3.0]), "are not all whole numbers"),
        ([], torch.tensor([-1, 1, 1, -1]), "some targets are negative"),
        ([3], torch.tensor([[1, 0, 1]] * 4), "are not one-hot"),
        ([2], torch.full((4, 2), 0.5), "are not one-hot"),
    ],
)
def test_targets_that_are_no_class_labels_say_why(output_shape, targets, message):
    form, table = form_and_table(output_shape, targets, loss=squared_error)
    with pytest.raises(Refusal, match=message):
        form.mean(table)
