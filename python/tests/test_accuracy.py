"""An accuracy is right or absent, whatever form the output and the targets have."""

from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional
from wrapping import Echo, batch, score, wrap

from fedclock._data import Batch
from fedclock._model import Model, StepSettings
from fedclock._scores import UNLABELLED
from fedclock._user import Hook, Refusal

Named = namedtuple("Named", ["logits", "aux_logits"])


@dataclass(frozen=True)
class Output:
    logits: torch.Tensor
    hidden_states: None = None


def each(scores, labels, **options):
    return functional.cross_entropy(scores, labels, reduction="none", **options)


def draw(classes, *positions, count=24):
    """Scores with the classes last, and labels."""
    torch.manual_seed(0)
    return torch.randn(count, *positions, classes), torch.randint(classes, (count, *positions))


def ranks_by_sorting(scores, labels):
    return (scores.argsort(-1, descending=True) == labels[..., None]).int().argmax(-1)


def test_ties_go_to_the_lower_class_and_nan_is_wrong():
    scores = torch.tensor([[1, 3, 2], [2, 2, 2], [2, 2, 2], [torch.nan, 0, 0], [9, torch.nan, 0]])
    assert score(Echo(), scores, torch.tensor([0, 0, 2, 0, 0]))[1] == [2, 0, 2, 255, 255]


def test_a_sequence_has_the_mean_loss_and_the_last_rank_of_what_is_not_padding():
    scores = torch.tensor([[[1, 1], [1, 3], [9, 1]], [[1, 1], [1, 1], [1, 3]]]).log()
    losses, ranks, _ = score(Echo(), scores, torch.tensor([[0, 1, -100], [0, 0, 0]]))
    likelihoods = torch.tensor([1 / 2 * 3 / 4, 1 / 2 * 1 / 2 * 1 / 4])
    torch.testing.assert_close(losses, -likelihoods.log() / torch.tensor([2, 3]))
    assert ranks == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels[:, None],
        lambda labels: labels.float(),
        lambda labels: labels.float()[:, None],
        lambda labels: labels.bool(),
        lambda labels: labels.to(torch.uint8),
        lambda labels: functional.one_hot(labels),
        lambda labels: functional.one_hot(labels).float(),
        lambda labels: functional.one_hot(labels).bool(),
    ],
)
def test_every_form_of_a_label_gives_the_figures_of_the_plain_one(form):
    scores, labels = draw(2)
    losses, ranks, _ = score(Echo(), scores, form(labels))
    assert torch.equal(losses, each(scores, labels)) and ranks == ranks_by_sorting(scores, labels).tolist()


@pytest.mark.parametrize(
    "wrapped",
    [
        Output,
        lambda scores: Named(scores, -scores),
        lambda scores: {"hidden": -scores, "logits": scores},
        lambda scores: {"out": scores, "aux": -scores},
        lambda scores: (scores,),
    ],
)
def test_the_default_loss_finds_scores_by_their_usual_names(wrapped):
    scores, labels = draw(7)
    losses, ranks, _ = score(Echo(wrapped), scores, labels)
    assert torch.equal(losses, each(scores, labels)) and ranks == ranks_by_sorting(scores, labels).tolist()


def distillation(scores, labels):
    teacher = functional.one_hot(torch.zeros_like(labels), 7).float()
    return 0.1 * each(scores, labels) + 0.9 * each(scores, teacher)


@pytest.mark.parametrize(
    ("wrapped", "form", "loss"),
    [
        (Output, None, lambda output, target: each(output.logits, target)),
        (lambda s: Named(s, -s), None, lambda output, target: each(output[0], target) + each(output[1], target)),
        (lambda s: (s.tanh(), -s, s), None, lambda output, target: each(output[2], target) + output[0].sum(1)),
        (lambda s: {"z": -s, "y": s}, None, lambda output, target: each(output["y"], target)),
        (lambda s: s.softmax(1), None, lambda output, target: -output.log().gather(1, target[:, None])),
        (None, None, lambda output, target: each(output.div_(2), target, label_smoothing=0.3)),
        (None, None, lambda output, target: each(output, target, weight=torch.arange(7.0))),
        (None, None, lambda output, target: functional.multi_margin_loss(output, target, reduction="none")),
        (None, None, distillation),
        (None, None, lambda o, t: each(o, t) + (o.softmax(1) @ torch.arange(7.0) - t) ** 2),
        (None, lambda y: y.float()[:, None], lambda output, target: each(output, target[:, 0].long())),
        (None, lambda y: functional.one_hot(y).float(), lambda output, target: (output - target) ** 2),
    ],
)
def test_a_models_own_loss_shows_which_scores_are_for_the_labels(wrapped, form, loss):
    scores, labels = draw(7, count=64)
    module = Echo(wrapped or torch.clone, loss=loss)
    assert score(module, scores, form(labels) if form else labels)[1] == ranks_by_sorting(scores, labels).tolist()


def test_data_parallel_does_not_hide_the_loss_and_the_metrics():
    scores, labels = draw(3)
    module = Echo(loss=lambda output, target: 2 * each(output, target), metrics=lambda output, target: {"y": target})
    losses, _, metrics = score(nn.DataParallel(module), scores, labels)
    assert torch.equal(losses, 2 * each(scores, labels)) and metrics["y"].tolist() == labels.tolist()


class Tagger(nn.Module):
    """Scores each token by a table, with the classes on `axis`."""

    def __init__(self, classes, axis):
        super().__init__()
        self.table = nn.Embedding(classes, classes)
        self.axis = axis

    def forward(self, tokens):
        return self.table(tokens).movedim(-1, self.axis).contiguous()


@pytest.mark.parametrize("has_own_loss", [False, True])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(("classes", "length"), [(2, 2), (6, 6), (6, 9), (9, 6), (6, 1)])
def test_classes_may_be_second_or_last_even_among_as_many_positions(classes, length, axis, has_own_loss):
    torch.manual_seed(0)
    module, (tokens, labels) = Tagger(classes, axis), torch.randint(classes, (2, 64, length))
    if has_own_loss:
        module.loss = lambda output, target: each(output.movedim(axis, 1), target)
    scores = module.table(tokens).detach()
    losses, ranks, _ = score(module, tokens, labels)
    torch.testing.assert_close(losses, each(scores.transpose(1, 2), labels).mean(1))
    assert ranks == ranks_by_sorting(scores, labels)[:, -1].tolist()


def test_where_nothing_tells_classes_from_positions_they_are_last_unless_the_model_says():
    scores, labels = draw(4, 4)
    module = Echo(lambda flat: flat.view(-1, 4, 4).transpose(1, 2))
    assert "class_axis = 1 or class_axis = -1" in wrap(module, scores.flatten(1), labels).objective.warnings[0]
    as_last = ranks_by_sorting(scores.transpose(1, 2), labels)
    assert score(module, scores.flatten(1), labels)[1] == as_last[:, -1].tolist()
    module.class_axis = 1
    assert score(module, scores.flatten(1), labels)[1] == ranks_by_sorting(scores, labels)[:, -1].tolist()


@pytest.mark.parametrize("size", [(3, 4), (7, 7)])
@pytest.mark.parametrize("void", [-100, 255, 0])
def test_a_segmentation_has_the_share_of_each_images_labelled_pixels(void, size):
    images, labels = draw(7, *size)
    images = images.movedim(-1, 1)
    labels[:, 1], labels[::2, -1] = void, void
    module = nn.Conv2d(7, 7, 1)
    if void != -100:
        module.loss = lambda output, target: each(output, target[:, 0], ignore_index=void)
    found = ranks_by_sorting(module(images).movedim(1, -1), labels)
    _, ranks, metrics = score(module, images, labels[:, None])
    for name, k in [("top_1", 1), ("top_5", 5)]:
        expected = [100 * (rank[label != void] < k).float().mean() for rank, label in zip(found, labels, strict=True)]
        torch.testing.assert_close(metrics[name], torch.stack(expected))
    assert ranks == []


def test_padding_is_whatever_the_models_own_loss_ignores():
    scores, labels = draw(5, 6)
    labels = labels.clamp(min=1)
    labels[:, 4:] = 0
    module = Echo(loss=lambda output, target: each(output.transpose(1, 2), target, ignore_index=0))
    assert score(module, scores, labels)[1] == ranks_by_sorting(scores, labels)[:, 3].tolist()
    assert "padding counts in a sample's mean" in wrap(module, scores, labels).objective.warnings[0]


@pytest.mark.parametrize("positions", [(), (4,)])
@pytest.mark.parametrize("loss", [None, lambda output, target: each(output.movedim(-1, 1), target)])
def test_a_test_sample_without_a_label_is_not_counted_as_wrong(positions, loss):
    scores, labels = draw(3, *positions)
    labels[20] = -100
    ranks = score(Echo(loss=loss), scores, labels)[1]
    assert [row for row, rank in enumerate(ranks) if rank == UNLABELLED] == [20]


def test_padding_stays_padding_under_a_term_over_all_positions():
    scores, labels = draw(5, 6)
    labels[:, 4:] = -100
    module = Echo(loss=lambda output, target: each(output.transpose(1, 2), target) + 1e-2 * output.logsumexp(-1) ** 2)
    assert score(module, scores, labels)[1] == ranks_by_sorting(scores, labels)[:, 3].tolist()


def test_a_loss_or_a_forward_pass_may_change_what_it_is_given():
    def with_margin(output, target):
        output[torch.arange(len(target)), target] -= 3
        return each(output, target)

    scores, labels = draw(7)
    expected = ranks_by_sorting(scores, labels).tolist()
    assert score(Echo(torch.clone, loss=with_margin), scores.clone(), labels)[1] == expected

    class Popping(Echo):
        def forward(self, inputs):
            return super().forward(inputs.pop("scores"))

    trial, survey = (
        Batch({"scores": scores.requires_grad_()[:count]}, labels[:count], torch.arange(count)) for count in (2, 24)
    )
    model = Model(Hook("model", "m.py", "Net", {}), Popping(), torch.device("cpu"), trial, lambda: survey, [])
    assert model.score(model.views(model.flat()), survey)[1].tolist() == expected


def test_a_model_that_names_its_class_axis_has_an_accuracy_under_any_loss():
    scores, labels = draw(9)
    module = Echo(loss=lambda output, target: each(output, target).clamp(max=2))
    assert score(module, scores, labels)[1] == []
    module.class_axis = -1
    assert score(module, scores, labels)[1] == ranks_by_sorting(scores, labels).tolist()


def binary(output, target):
    return functional.binary_cross_entropy_with_logits(output, target.float().view_as(output), reduction="none")


def absent_cases():
    scores, labels = draw(5)
    yield "one logit", scores[:, :1], labels % 2, binary
    yield "one logit without its axis", scores[:, 0], labels % 2, binary
    yield "one logit beside another output", scores[:, :2], labels % 2, lambda o, t: binary(o[:, 1], t)
    yield "counts", scores[:, :1], labels, lambda output, target: (output[:, 0] - target) ** 2
    yield "mean and spread", scores[:, :2], labels % 2, lambda o, t: (o[:, 0] - t) ** 2 / o[:, 1].exp() + o[:, 1]
    yield "no use of the labels", scores, labels, lambda output, target: output**2
    yield "labels from 1", scores, labels + 1, lambda output, target: each(output, target - 1)
    yield "distances", scores, labels, lambda output, target: each(-output, target)
    for classes in (2, 5, 9):
        centres = torch.randn(16, classes)
        embeddings = torch.randn(24, 16)
        yield f"embeddings of {classes}", embeddings, torch.arange(24) % classes, lambda o, t, c=centres: each(o @ c, t)
    several = functional.one_hot(labels)
    several[-1] = 1
    yield "several labels in the last sample alone", scores, several, binary
    yield "soft targets", scores, scores.flip(0).softmax(1), each
    for classes in (2, 9):
        yield f"{classes} shifted", *draw(classes, 6), lambda o, t: each(o[:, :-1].transpose(1, 2), t[:, 1:])


@pytest.mark.parametrize(("scores", "targets", "loss"), [pytest.param(*rest, id=id) for id, *rest in absent_cases()])
def test_an_output_that_is_not_a_score_for_each_label_has_no_accuracy(scores, targets, loss):
    losses, ranks, metrics = score(Echo(loss=loss), scores, targets)
    torch.testing.assert_close(losses, loss(scores, targets).reshape(len(scores), -1).mean(1))
    assert (ranks, metrics) == ([], {})


def test_two_heads_that_are_both_trained_have_no_accuracy_and_a_warning():
    module = Echo(lambda s: (s, -s), loss=lambda output, target: each(output[0], target) + each(output[1], target))
    assert score(module, *draw(4))[1] == []
    assert "give the model the metrics `top_1`" in wrap(module, *draw(4)).objective.warnings[0]


def test_soft_targets_train_under_the_default_loss_and_only_hard_ones_have_an_accuracy():
    scores, labels = draw(4)
    shares = scores.flip(0).softmax(1)
    model = wrap(Echo(), scores, labels)
    losses = model.train(model.views(model.flat()), [batch(scores, shares)], 0.1, StepSettings(0, 0, 0, None))
    torch.testing.assert_close(losses, -(shares * scores.log_softmax(1)).sum(1))
    assert score(Echo(), scores, shares)[1] == []


@pytest.mark.parametrize(
    ("wrapped", "targets"),
    [
        (lambda scores: scores[:, :1], [0, 1]),
        (lambda scores: (scores, scores), [0, 1]),
        (torch.clone, [[1, 1, 0], [0, 1, 0]]),
        (torch.clone, [[0.5, 2, 1], [1, 3, 0]]),
    ],
)
def test_the_default_loss_guesses_at_nothing(wrapped, targets):
    with pytest.raises(Refusal, match="give the model a method loss"):
        score(Echo(wrapped), torch.ones(2, 3), torch.tensor(targets))


def test_a_language_model_is_not_trained_to_copy_its_input():
    tokens, module = torch.randint(5, (8, 3)), Tagger(5, -1)
    module.is_language_model = True
    with pytest.raises(Refusal, match="the default loss does not shift them"):
        score(module, tokens, tokens)


def test_a_models_own_top_1_is_in_percent():
    logits, labels = torch.tensor([2.0, -1.0, 3.0]), torch.tensor([1, 1, 0])
    module = Echo(loss=binary, metrics=lambda output, target: {"top_1": 100 * ((output > 0) == target)})
    assert score(module, logits, labels)[2]["top_1"].tolist() == [100, 0, 0]
    module.metrics = lambda output, target: {"top_1": (output > 0) == target}
    with pytest.raises(Refusal, match="multiply it by 100"):
        score(module, logits, labels)
