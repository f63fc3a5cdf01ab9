"""The graphs that the tracer makes and the models that it refuses. The engines' tests check the fixtures' numbers."""

import copy
import inspect
import struct

import msgpack
import pytest
import torch
import torchvision
from conftest import REPOSITORY
from torch import nn
from torch.nn import functional

from fedclock._presets import preset
from fedclock._trace import Untraceable, trace


class Net(nn.Module):
    """`compute(module, x)` gets 3 channels of 4 × 4 from a convolution, and a linear layer takes what it returns."""

    def __init__(self, compute, **parts):
        super().__init__()
        self.conv = nn.Conv2d(2, 3, 1)
        self.compute = compute
        for name, part in parts.items():
            setattr(self, name, part)
        self.head = nn.LazyLinear(5)

    def forward(self, x):
        return self.head(self.compute(self, self.conv(x)).flatten(1))


def traced(module, shape=(2, 4, 4), is_text=False):
    example = torch.randint(5, (4, *shape)) if is_text else torch.randn(4, *shape)
    with torch.no_grad():
        module.eval()(example.clone())
    channels, height, width = shape if len(shape) == 3 else (example[0].numel(), 1, 1)
    parameters = [tensor for tensor in module.parameters() if tensor.requires_grad]
    saved = module.state_dict()
    buffers = [tensor for name, tensor in module.named_buffers() if name in saved and tensor.is_floating_point()]
    return trace(module, example, {"height": height, "width": width, "channels": channels}, parameters, buffers)


def ops_of(module, *arguments, **settings):
    return [node["op"] for node in traced(module, *arguments, **settings)["graph"]["nodes"]]


def kinds_of(module, *arguments, **settings):
    return " ".join(op["type"] for op in ops_of(module, *arguments, **settings))


def refusal_of(module, *arguments):
    with pytest.raises(Untraceable) as refusal:
        traced(module, *arguments)
    return str(refusal.value)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_fixtures_have_the_graphs_that_the_tracer_makes_today(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    import make_graph_fixtures as fixtures

    cases = fixtures.small_cases()
    assert {path.stem for path in fixtures.FOLDER.iterdir()} == {case.name for case in cases}
    for case in cases:
        stored = msgpack.unpackb((fixtures.FOLDER / f"{case.name}.msgpack").read_bytes())
        assert fixtures.traced(case, fixtures.draw(case, 0))["graph"] == stored["graph"], case.name


@pytest.mark.parametrize(
    ("compute", "between"),
    [
        (lambda m, x: x.contiguous().view(len(x), -1).clone().float(), ""),
        (lambda m, x: functional.channel_shuffle(x, 3).transpose(2, 3).relu().transpose(2, 3), "activate"),
        (lambda m, x: torch.cat(x.chunk(3, 1), 1).flip(3).flip(3) * 1 + 0, ""),
        (lambda m, x: x.permute(2, 3, 0, 1).reshape(-1, 3).tanh().view(16, -1, 3).transpose(0, 1), "activate"),
        (lambda m, x: x.mean(3).mean(2), "pool pool"),
        (lambda m, x: x.flatten(2).transpose(1, 2).mean(1), "pool"),
        (lambda m, x: functional.adaptive_avg_pool2d(x, 4), ""),
        (lambda m, x: (x.sigmoid(), x[:, 1:].mean(1), x.relu())[2], "activate"),
        (lambda m, x: x * x.mean((2, 3), keepdim=True), "pool gather multiply"),
        (lambda m, x: x[:, :2].relu() + x[:, :2].tanh(), "gather activate activate add"),
        (lambda m, x: functional.max_pool2d(torch.cat([x, x], 1).relu(), 2), "gather activate pool"),
        (lambda m, x: x + m.conv.weight.data.new(len(x), 3, 4, 4).zero_(), ""),
        (lambda m, x: x + torch.arange(4.0), "tensor add"),
    ],
)
def test_a_graph_has_no_needless_node(compute, between):
    assert kinds_of(Net(compute)).split() == ["conv", *between.split(), "conv"]


def test_a_linear_layer_on_a_flattened_image_covers_it():
    [linear] = ops_of(nn.Sequential(nn.Flatten(), nn.Linear(24, 5), nn.LogSoftmax(1)), (2, 3, 4))
    assert linear["window"] == {"size": [3, 4], "stride": [1, 1], "padding": [0, 0], "dilation": [1, 1]}


def test_an_lstm_gathers_only_its_last_step():
    assert kinds_of(preset("lstm", (6,), 5, True), (6,), is_text=True) == "embedding lstm lstm gather conv"
    first, _, last_step, _ = traced(preset("lstm", (3, 2, 4), 5, False), (3, 2, 4))["graph"]["nodes"]
    assert first["input"] == {"height": 1, "width": 2, "channels": 12}
    assert last_step["op"]["sources"] == list(range(256, 512))


def test_shufflenet_splits_joins_and_shuffles_with_one_gather_for_each_block():
    blocks = [torchvision.models.shufflenetv2.InvertedResidual(4, 4, 1) for _ in range(2)]
    module = nn.Sequential(nn.Conv2d(2, 4, 1), *blocks, nn.Conv2d(4, 5, 4), nn.Flatten())
    block = "gather conv norm activate conv norm conv norm activate"
    assert kinds_of(module) == f"conv {block} {block} gather conv"


def test_an_operator_in_place_changes_views_but_not_copies():
    def changing(alias):
        def compute(_, x):
            alias(x).relu_()
            return x

        return Net(compute)

    assert kinds_of(changing(lambda x: x.flatten(1))) == "conv activate conv"
    assert kinds_of(changing(lambda x: x.contiguous())) == "conv activate conv"
    assert kinds_of(changing(lambda x: x.transpose(1, 2).flatten(1))) == "conv conv"
    assert kinds_of(changing(lambda x: x + 0)) == "conv conv"


def test_each_dropout_has_its_own_key():
    def compute(module, x):
        x = module.channels(x)
        x = functional.dropout(x, 0.25, inplace=True) if module.training else x
        return module.lstm(module.idle(x).flatten(2).transpose(1, 2))[0]

    lstm = nn.LSTM(3, 2, 2, dropout=0.125, batch_first=True)
    ops = ops_of(Net(compute, channels=nn.Dropout2d(0.5), idle=nn.Dropout(0.0), lstm=lstm))
    assert [op["type"] for op in ops] == ["conv", "dropout", "dropout", "lstm", "dropout", "lstm", "conv"]
    masks = [(op["key"], op["p"], op["whole_channels"]) for op in ops if op["type"] == "dropout"]
    assert masks == [(0, 0.5, True), (1, 0.25, False), (2, 0.125, False)]


def test_frozen_tensors_are_constants_and_may_be_shared():
    frozen = nn.Linear(4, 4, bias=False).requires_grad_(False)
    made = traced(nn.Sequential(nn.Linear(3, 4, bias=False), frozen, nn.BatchNorm1d(4, affine=False), frozen), (3,))
    tensors = [(tensor["role"], tensor["offset"]) for tensor in made["graph"]["tensors"]]
    assert tensors == [("parameter", 0), ("buffer", 12), ("buffer", 16), ("constant", 0), ("constant", 16)]
    assert made["frozen"] == 2 * struct.pack("<16f", *frozen.weight.flatten().tolist())


def test_a_parameter_that_is_read_twice_has_one_node():
    module = Net(lambda m, x: (x * m.gain).relu() + m.gain, gain=nn.Parameter(torch.ones(3, 1, 1)))
    assert kinds_of(module) == "conv tensor gather multiply activate add conv"


def test_tracing_leaves_the_module_the_batch_and_the_generator_as_they_were():
    module = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    module[2].eval()
    example = torch.randn(5, 4)
    before = copy.deepcopy([module.state_dict(), example, torch.get_rng_state()])
    extent = {"height": 1, "width": 1, "channels": 4}
    trace(module, example, extent, list(module.parameters()), [module[1].running_mean, module[1].running_var])
    torch.testing.assert_close([module.state_dict(), example, torch.get_rng_state()], before, rtol=0, atol=0)
    assert [layer.training for layer in module] == [True, True, False, True]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def sequence(x):
    return x.flatten(2).transpose(1, 2)


def parts():
    return {
        "other": nn.Conv2d(3, 3, 1),
        "lstm": nn.LSTM(3, 3, batch_first=True),
        "projecting": nn.LSTM(3, 3, batch_first=True, proj_size=2),
        "gain": nn.Parameter(torch.ones(1)),
        "count": torch.zeros(1),
        "cumulative": nn.BatchNorm2d(3, momentum=None),
        "untracked": nn.BatchNorm2d(3, track_running_stats=False),
    }


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("compute", "operator", "reason"),
    [
        (lambda m, x: x.cumsum(1), "cumsum", "is not supported"),
        (lambda m, x: x @ x, "matmul", "is not supported"),
        (lambda m, x: x if x[0, 0, 0, 0] else -x, "__bool__", "the path may depend on the data"),
        (lambda m, x: x if x.sum() > 0 else -x, "__bool__", "the path may depend on the data"),
        (lambda m, x: x * m.gain.item(), "item", "the path may depend on the data"),
        (lambda m, x: x + torch.tensor(x.tolist()), "tolist", "the path may depend on the data"),
        (lambda m, x: x - x.mean(0), "mean", "mixes the samples"),
        (lambda m, x: x + x.roll(1, 0), "add", "mixes the samples"),
        (lambda m, x: x / len(x), "div", "changes with the size of the batch"),
        (lambda m, x: x.relu() if m.training else x, "relu", "between training and evaluation"),
        (lambda m, x: functional.dropout(x), "dropout", "between training and evaluation"),
        (lambda m, x: x + torch.randn(4), "randn", "draws random numbers"),
        (lambda m, x: m.other(m.other(x)), "conv2d", "uses `other.weight`, as `conv2d` at"),
        (lambda m, x: functional.conv2d(x, 2 * m.other.weight), "conv2d", "a weight that is computed"),
        (lambda m, x: x.div(2, rounding_mode="floor"), "div", "without rounding"),
        (lambda m, x: x.double().float(), "to", "converts to torch.float64"),
        (lambda m, x: x.long().float(), "to", "converts to torch.int64"),
        (lambda m, x: x.detach(), "detach", "stops the gradient"),
        (lambda m, x: x.data, "detach", "stops the gradient"),
        (lambda m, x: x * m.gain.data.clamp_(0, 1), "clamp_", "changes a tensor of the model"),
        (lambda m, x: x * m.count.add_(1), "add_", "changes a tensor of the model"),
        (lambda m, x: torch.zeros_like(x).add_(x), "add_", "writes into a constant"),
        (lambda m, x: x.log_softmax(1), "log_softmax", "only as the last step"),
        (lambda m, x: x.flatten(1).log_softmax(1), "log_softmax", "only as the last step"),
        (lambda m, x: x.max(1).indices.float(), "max", "positions of the maxima"),
        (lambda m, x: functional.max_pool2d(x, 2, dilation=2), "max_pool2d", "with dilation"),
        (lambda m, x: m.cumulative(x), "batch_norm", "momentum=None"),
        (lambda m, x: m.untracked(x), "batch_norm", "running statistics"),
        (lambda m, x: m.lstm(sequence(x))[1][1][0], "lstm", "c_n"),
        (lambda m, x: m.lstm(sequence(x), [torch.ones(1, len(x), 3)] * 2)[0], "lstm", "initial states of zeros"),
        (lambda m, x: m.projecting(sequence(x))[0], "lstm", "proj_size"),
    ],
)
def test_a_refusal_names_the_operator_and_the_line(compute, operator, reason):
    refusal = refusal_of(Net(compute, **parts()))
    [source], line = inspect.getsourcelines(compute)
    assert f"`{operator}` at {__file__}:{line} (`{source.strip()}`)" in refusal
    assert reason in refusal


def test_a_gradient_that_is_stopped_or_changed_is_refused():
    assert "without gradients" in refusal_of(Net(torch.no_grad()(lambda m, x: x.relu())))
    assert "without gradients" in refusal_of(Net(lambda m, x: Reversed.apply(x)))


def test_a_frozen_part_may_run_without_gradients():
    module = Net(torch.no_grad()(lambda m, x: x.relu().detach()))
    module.conv.requires_grad_(False)
    assert kinds_of(module) == "conv activate conv"


def test_a_compiled_module_is_traced_as_a_plain_one():
    module = nn.Linear(3, 4)
    arguments = torch.ones(2, 3), {"height": 1, "width": 1, "channels": 3}, list(module.parameters()), []
    assert trace(torch.compile(module, backend="eager"), *arguments) == trace(module, *arguments)


def test_a_layer_of_a_plain_list_is_named():
    refusal = refusal_of(nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.PReLU())), (3,))
    assert refusal.startswith("`prelu` at ") and "in the layer `1.0` (PReLU) is not supported" in refusal


def test_a_batch_of_a_fixed_size_is_refused_with_its_line():
    refusal = refusal_of(Net(lambda m, x: x.view(4, 48)))
    assert "tracing a batch of 3 samples failed at" in refusal and "x.view(4, 48)" in refusal


def test_a_buffer_that_the_forward_pass_replaces_is_refused():
    def compute(module, x):
        module.seen = module.seen + 1
        return x

    module = Net(compute)
    module.register_buffer("seen", torch.zeros(1))
    assert "puts a new tensor in the place of `seen`" in refusal_of(module)


def test_weights_must_be_float32():
    module = nn.Linear(3, 2).double()
    with pytest.raises(Untraceable, match="`weight` has the type torch.float64"):
        trace(module, torch.ones(2, 3).double(), {"height": 1, "width": 1, "channels": 3}, [*module.parameters()], [])


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (lambda scores: (scores, scores), "must return one tensor of batch × classes"),
        (lambda scores: {"scores": scores}, "must return one tensor of batch × classes"),
        (lambda scores: scores[:, 0], "but gives the shape (3,) for 3 samples"),
        (lambda scores: scores.flip(0), "mixes the samples"),
    ],
)
def test_the_output_must_be_the_scores_of_each_sample_in_turn(finish, reason):
    class Finished(nn.Linear):
        def forward(self, x):
            return finish(super().forward(x))

    refusal = refusal_of(Finished(3, 5), (3,))
    assert reason in refusal and __file__ in refusal


def test_the_resnet18_preset_is_torchvisions():
    published = torchvision.models.resnet18(num_classes=7)
    twin = preset("resnet18", (3, 33, 33), 7, False)
    assert list(twin.state_dict()) == list(published.state_dict())
    twin.load_state_dict(published.state_dict())
    images = torch.randn(3, 3, 33, 33)
    torch.testing.assert_close(twin(images), published(images))
    torch.testing.assert_close(twin.state_dict(), published.state_dict())


@pytest.mark.parametrize(("name", "convolutions", "sums"), [("resnet20", 22, 9), ("mobile", 24, 4)])
def test_a_preset_traces_without_a_gather(name, convolutions, sums):
    kinds = kinds_of(preset(name, (3, 8, 8), 5, False), (3, 8, 8)).split()
    assert [kinds.count(kind) for kind in ("conv", "add", "gather")] == [convolutions, sums, 0]
