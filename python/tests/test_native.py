"""What a worker refuses for the native engine, a loader's one dataset, and augmented batches."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import TensorDataset

from fedclock._augment import image_shape, viewed
from fedclock._data import Batch, OwnData
from fedclock._model import Model
from fedclock._native import Reference, fixed_samples, traced
from fedclock._user import Hook, Refusal

HOOK = Hook("data", "d.py", "load", {})
X, Y = torch.arange(12.0).view(6, 2) / 10, torch.tensor([0, 1, 2, 0, 1, 2])
BATCH = Batch(X, Y, torch.arange(6))


def numbers(*values):
    return np.array(values, "<u4").tobytes()


def model_of(module):
    return Model(HOOK, module, torch.device("cpu"), BATCH, lambda: BATCH, ())


class Noisy:
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + self.draw(), Y[row]


def pad(samples):
    tokens, labels = zip(*samples, strict=True)
    return pad_sequence(tokens, batch_first=True), torch.tensor(labels)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        # A transform that is applied rarely changes no sample here, but still draws.
        ((Noisy(lambda: torch.rand(()) > 2),), "draws random numbers.*use data.augment"),
        ((Noisy(lambda: random.random() > 2),), "draws random numbers"),
        ((Noisy(lambda: np.random.rand() > 2),), "draws random numbers"),
        ((Noisy(random.Random(1).random),), "gives other values each time"),
        (([(torch.ones(1 + row), 0) for row in range(6)], pad), "shape depends on their batch"),
        (([({"x": x}, 0) for x in X],), "each sample must be one array"),
        (((X, X),), r"one class label, but .* has targets float32 of shape \[6, 2\]"),
        (((Y[:, None] << 25, Y),), "which float32 cannot hold"),
    ],
)
def test_samples_that_gathering_would_change_are_refused(given, message):
    with pytest.raises(Refusal, match=message):
        fixed_samples(HOOK, OwnData(HOOK, ([], *given)).test, torch.arange(6))


def test_a_model_with_its_own_loss_or_metrics_is_not_traced():
    for name, method in [("loss", lambda output, _: output.sum(1)), ("metrics", lambda output, _: {"m": output[:, 0]})]:
        module = nn.Linear(2, 3)
        setattr(module, name, method)
        with pytest.raises(Refusal, match=f"{name} of its own"):
            traced(model_of(module), BATCH, [1, 1, 2])


def test_state_in_python_is_not_taken_for_rounding():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x) * (1 + self.calls / 1000)

    with pytest.raises(Refusal, match="keeps state in Python"):
        Reference(model_of(Counting(2, 3)), BATCH).answer(BATCH)


def test_a_model_that_insists_on_float32_still_has_a_reference():
    class Casting(nn.Linear):
        def forward(self, x):
            return super().forward(x.float())

    module = Casting(2, 3)
    losses = Reference(model_of(module), BATCH).answer(BATCH)["evaluation_losses"]
    expected = nn.functional.cross_entropy(module(X), Y, reduction="none").tolist()
    assert np.frombuffer(losses["values"], np.float32).tolist() == pytest.approx(expected, rel=1e-5)
    assert losses["rounding"] < 1e-5


@pytest.mark.parametrize(
    ("first", "clients"),
    [
        (TensorDataset(X, Y), None),
        ((X, Y), None),
        ((X.numpy(), Y.numpy()), None),
        (list(zip(X, Y.tolist(), strict=True)), None),
        ([(X, Y)], 1),
        (((X, Y), (X, Y)), 2),
        ([list(zip(X, Y, strict=True))[:2]] * 2, 2),
    ],
)
def test_one_dataset_is_told_from_a_list_of_clients(first, clients):
    data = OwnData(HOOK, (first, (X, Y)))
    assert (data.is_pool, len(data.clients)) == (clients is None, clients or 1)


@pytest.mark.parametrize("form", [lambda y: y, lambda y: y[:, None].float(), lambda y: torch.eye(3)[y]])
def test_one_dataset_is_dealt_out_and_flipped_in_the_form_of_its_targets(form):
    data = OwnData(HOOK, ((X, form(Y)), (X[:1], form(Y[:1]))))
    assert [bytes(labels) for labels in data.labels()] == [numbers(*Y), numbers(0)]
    data.divide(numbers(0, 4, 1, 2), sizes=numbers(2, 0, 2), flipped=numbers(2), classes=3, validation=numbers(5, 3))
    for samples, rows, labels in [(data.clients[0], [0, 4], [0, 1]), (data.clients[2], [1, 2], [2, 0])]:
        batch = samples.batch(torch.arange(2))
        assert batch.inputs.equal(X[rows]) and batch.targets.equal(form(torch.tensor(labels)))
    assert data.test.batch(torch.arange(2)).inputs.equal(X[[5, 3]])
    assert OwnData(HOOK, ((X, X[:, 0]), (X, X[:, 0]))).labels() is None


def test_views_are_those_worked_by_hand():
    image = torch.arange(1.0, 13).view(1, 2, 2, 3)
    views = torch.tensor([[0, 0, 1], [1, -1, 0], [-1, 1, 1]], dtype=torch.int8)
    assert viewed(image.expand(3, -1, -1, -1), views, padding=torch.tensor([-1.0, -2.0])).flatten(1).tolist() == [
        [3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10],
        [-1, 4, 5, -1, -1, -1, -2, 10, 11, -2, -2, -2],
        [-1, -1, -1, -1, 3, 2, -2, -2, -2, -2, 9, 8],
    ]
    with pytest.raises(Refusal, match="moves only the inputs"):
        image_shape(HOOK, Batch(image, image[:, 0].long(), torch.arange(1)))
