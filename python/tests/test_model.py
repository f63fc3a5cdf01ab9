import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from fedclock._model import Model, Sgd
from fedclock._user import Hook, Refusal


def wrap(module, trial):
    return Model(Hook("model", "m.py", "build", {}), module, torch.device("cpu"), trial)


def score(module, inputs, targets):
    model = wrap(module, (inputs, targets))
    return model.score(model.views(model.flat()), [(inputs, targets)])


class Echo(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return x * self.factor


def test_training_matches_pytorchs_optimiser_and_forgets_the_job_before():
    torch.manual_seed(0)
    # With no momentum, BatchNorm's statistics depend on its count of batches.
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6, momentum=None), nn.Linear(6, 3))
    module[0].requires_grad_(False)
    batches = [(torch.randn(5, 4), torch.randint(3, (5,))) for _ in range(3)]
    expected, trained = copy.deepcopy(module), ["1.weight", "1.bias", "2.weight", "2.bias"]
    optimiser = torch.optim.SGD(expected.parameters(), 0.1, momentum=0.8, weight_decay=0.05)
    for inputs, labels in batches:
        optimiser.zero_grad()
        cross_entropy(expected(inputs), labels).backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
        for name in trained:
            expected.get_parameter(name).grad += 0.7 * (expected.state_dict()[name] - module.state_dict()[name])
        optimiser.step()

    model = wrap(module, batches[0])
    assert [info["name"] for info in model.infos] == [*trained, "1.running_mean", "1.running_var"]
    assert [constant["name"] for constant in model.constants()] == ["0.weight", "0.bias", "1.num_batches_tracked"]
    start = model.views(model.flat())
    for _ in range(2):
        model.train(start, batches, 0.1, Sgd(0.8, 0.05, 0.7, 0.5))
        torch.testing.assert_close(module.state_dict(), expected.state_dict())


def test_a_mask_of_infinities_is_a_constant_and_unused_or_sparse_gradients_train():
    module = nn.Sequential(nn.Embedding(3, 3, sparse=True))
    module.register_buffer("mask", torch.tensor([0, -torch.inf]))
    module.unused = nn.Parameter(torch.ones(2))
    batch = torch.tensor([0, 0]), torch.tensor([1, 2])
    model = wrap(module, batch)
    start = model.flat()
    model.train(model.views(start), [batch], 1.0, Sgd(0, 0, 0, None))
    assert [constant["name"] for constant in model.constants()] == ["mask"]
    assert (model.flat() != start).tolist() == [False] * 2 + [True] * 3 + [False] * 6


def test_a_forward_pass_may_move_a_parameters_data():
    class Clamped(Echo):
        def forward(self, x):
            self.factor.data = self.factor.data.clamp(max=5)
            return super().forward(x)

        def loss(self, output, target):
            return output

    batch = torch.ones(1), torch.ones(1)
    model = wrap(Clamped(), batch)
    model.train([torch.tensor(9.0)], [batch, batch], 0.5, Sgd(0, 0, 0, None))
    assert model.flat().tolist() == [4]


def test_ties_go_to_the_lower_class_and_nan_is_wrong():
    scores = torch.tensor([[1, 3, 2], [2, 2, 2], [2, 2, 2], [torch.nan, 0, 0]])
    assert score(Echo(), scores, torch.tensor([0, 0, 2, 0]))[1].tolist() == [2, 0, 2, 255]


def test_a_sequence_has_the_mean_loss_and_the_last_rank_of_what_is_not_padding():
    scores = torch.tensor([[[1, 1], [1, 3], [9, 1]], [[1, 1], [1, 1], [1, 3]]]).log()
    losses, ranks, _ = score(Echo(), scores, torch.tensor([[0, 1, -100], [0, 0, 0]]))
    torch.testing.assert_close(
        losses, -torch.tensor([1 / 2 * 3 / 4, 1 / 2 * 1 / 2 * 1 / 4]).log() / torch.tensor([2, 3])
    )
    assert ranks.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "targets", "message"),
    [
        ({"loss": nn.CrossEntropyLoss()}, [0, 1], 'float32 of shape \\[\\]; leave out the mean, as reduction="none"'),
        ({"metrics": lambda output, target: output}, [0, 1], "must return a dict"),
        ({"metrics": lambda output, target: {"f1": 0.5}}, [0, 1], "the metric `f1` must have one value for each"),
        ({}, [0.5, 1.5], "give the model a method loss"),
        ({"factor": nn.Parameter(torch.ones(()), requires_grad=False)}, [0, 1], "no parameter to train"),
    ],
)
def test_a_model_that_breaks_a_rule_is_told_which(changes, targets, message):
    module = Echo()
    for name, value in changes.items():
        setattr(module, name, value)
    with pytest.raises(Refusal, match=message):
        wrap(module, (torch.ones(2, 3), torch.tensor(targets)))
