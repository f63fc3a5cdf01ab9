import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from wrapping import Echo, batch, score, wrap

from fedclock._learner import PIECE, subtract_and_measure
from fedclock._model import StepSettings
from fedclock._user import Refusal


def test_training_matches_pytorchs_optimiser_and_forgets_the_job_before():
    torch.manual_seed(0)
    # With no momentum, BatchNorm's statistics depend on its count of batches.
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6, momentum=None), nn.Linear(6, 3))
    module[0].requires_grad_(False)
    batches = [batch(torch.randn(5, 4), torch.randint(3, (5,))) for _ in range(3)]
    expected, trained = copy.deepcopy(module), ["1.weight", "1.bias", "2.weight", "2.bias"]
    optimiser = torch.optim.SGD(expected.parameters(), 0.1, momentum=0.8, weight_decay=0.05)
    for inputs, labels, _ in batches:
        optimiser.zero_grad()
        cross_entropy(expected(inputs), labels).backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
        for name in trained:
            expected.get_parameter(name).grad += 0.7 * (expected.state_dict()[name] - module.state_dict()[name])
        optimiser.step()

    model = wrap(module, batches[0].inputs, batches[0].targets)
    assert [info["name"] for info in model.infos] == [*trained, "1.running_mean", "1.running_var"]
    assert [constant["name"] for constant in model.constants()] == ["0.weight", "0.bias", "1.num_batches_tracked"]
    start = model.views(model.flat())
    for _ in range(2):
        model.train(start, batches, 0.1, StepSettings(0.8, 0.05, 0.7, 0.5))
        torch.testing.assert_close(module.state_dict(), expected.state_dict())


@pytest.mark.parametrize("unit", [0.0, 1.0, 2.0**125, 2.0**-120])
def test_the_norm_of_a_delta_neither_overflows_nor_underflows(unit):
    start = torch.full((PIECE + 2,), unit)
    weights = start.clone()
    weights[0] += 3 * unit
    weights[-1] -= 4 * unit
    assert subtract_and_measure(weights, start) == 5 * unit
    assert weights[[0, 1, -1]].tolist() == [3 * unit, 0, -4 * unit]


def test_a_mask_of_infinities_is_a_constant_and_unused_or_sparse_gradients_train():
    module = nn.Sequential(nn.Embedding(3, 3, sparse=True))
    module.register_buffer("mask", torch.tensor([0, -torch.inf]))
    module.unused = nn.Parameter(torch.ones(2))
    samples = torch.tensor([0, 0]), torch.tensor([1, 2])
    model = wrap(module, *samples)
    start = model.flat()
    model.train(model.views(start), [batch(*samples)], 1.0, StepSettings(0, 0, 0, None))
    assert [constant["name"] for constant in model.constants()] == ["mask"]
    assert (model.flat() != start).tolist() == [False] * 2 + [True] * 3 + [False] * 6


def test_a_forward_pass_may_move_a_parameters_data():
    class Clamped(Echo):
        def forward(self, x):
            self.factor.data = self.factor.data.clamp(max=5)
            return super().forward(x)

        def loss(self, output, target):
            return output

    samples = torch.ones(1), torch.ones(1)
    model = wrap(Clamped(), *samples)
    model.train([torch.tensor(9.0)], [batch(*samples)] * 2, 0.5, StepSettings(0, 0, 0, None))
    assert model.flat().tolist() == [4]


def test_trying_the_model_out_leaves_the_buffers_as_the_first_pass_did():
    class Counting(Echo):
        def forward(self, x):
            self.seen += len(x)
            return super().forward(x)

    module = Counting()
    module.register_buffer("seen", torch.zeros(()))
    assert wrap(module, torch.ones(9, 3), torch.zeros(9)).flat().tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_model_of_another_precision_gets_its_inputs_in_it_and_a_loss_that_is_not_rounded(dtype):
    torch.manual_seed(0)
    module, inputs, labels = nn.Linear(4, 3).to(dtype), torch.randn(9, 4), torch.arange(9) % 3
    expected = cross_entropy(module(inputs.to(dtype)).double(), labels, reduction="none")
    torch.testing.assert_close(score(module, inputs, labels)[0], expected.float())


@pytest.mark.parametrize(
    ("changes", "targets", "message"),
    [
        ({"loss": nn.CrossEntropyLoss()}, [0, 1], 'float32 of shape \\[\\]; leave out the mean, as reduction="none"'),
        ({"metrics": lambda output, target: output}, [0, 1], "must return a dict"),
        ({"metrics": lambda output, target: {"f1": 0.5}}, [0, 1], "the metric `f1` must have one value for each"),
        ({}, [0.5, 1.5], "give the model a method loss"),
        ({}, [3, 1], "the model scores 3 classes, which count from 0"),
        ({"class_axis": 0}, [0, 1], "class_axis must be 1, or -1"),
        ({"factor": nn.Parameter(torch.ones(()), requires_grad=False)}, [0, 1], "no parameter to train"),
    ],
)
def test_a_model_that_breaks_a_rule_is_told_which(changes, targets, message):
    module = Echo()
    for name, value in changes.items():
        setattr(module, name, value)
    with pytest.raises(Refusal, match=message):
        wrap(module, torch.ones(2, 3), torch.tensor(targets))
