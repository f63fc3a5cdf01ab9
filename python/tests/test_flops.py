"""The cost of a forward pass against formulas worked by hand, which count multiply-adds for one sample."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from fedclock._flops import count_flops
from fedclock._user import Refusal

BATCH, LENGTH, WIDTH, HIDDEN = 3, 5, 8, 6
# Four projections, and then each query against each key and each value.
ATTENTION = 4 * LENGTH * WIDTH * WIDTH + 2 * LENGTH * LENGTH * WIDTH
ENCODER_LAYER = ATTENTION + 2 * LENGTH * WIDTH * HIDDEN


class Calling(nn.Module):
    def __init__(self, call, layer=None):
        super().__init__()
        self.call, self.layer = call, layer
        self.vector = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return self.call(self, x)


def encoder_layer():
    return nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, batch_first=True)


def recurrent(gates, inputs=WIDTH):
    return LENGTH * gates * HIDDEN * (inputs + HIDDEN)


def padded(net, x):
    is_padding = (torch.arange(LENGTH) >= 2).expand(len(x), -1)
    return net.layer(x, src_key_padding_mask=is_padding)


CASES = {
    "linear": (nn.Linear(WIDTH, HIDDEN), LENGTH * WIDTH * HIDDEN),
    "conv": (nn.Conv1d(LENGTH, 4, 3, stride=2), 4 * 3 * LENGTH * 3),
    "rnn": (nn.RNN(WIDTH, HIDDEN, batch_first=True), recurrent(1)),
    "gru": (nn.GRU(WIDTH, HIDDEN, batch_first=True), recurrent(3)),
    "lstm": (nn.LSTM(WIDTH, HIDDEN, batch_first=True), recurrent(4)),
    "deep lstm": (
        nn.LSTM(WIDTH, HIDDEN, 2, batch_first=True, bidirectional=True),
        2 * (recurrent(4) + recurrent(4, 2 * HIDDEN)),
    ),
    "attention": (
        Calling(lambda net, x: net.layer(x, x, x), nn.MultiheadAttention(WIDTH, 2, batch_first=True)),
        ATTENTION,
    ),
    "flash attention": (
        Calling(lambda net, x: scaled_dot_product_attention(x[:, None, :2], x[:, None], x[:, None])),
        2 * 2 * LENGTH * WIDTH,
    ),
    "encoder layer": (encoder_layer(), ENCODER_LAYER),
    "padded encoder": (Calling(padded, nn.TransformerEncoder(encoder_layer(), 2)), 2 * ENCODER_LAYER),
    "vector": (Calling(lambda net, x: x @ net.vector), LENGTH * WIDTH),
    "dot": (Calling(lambda net, x: [row.dot(net.vector) for row in x[:, 0]]), WIDTH),
    "addmv": (Calling(lambda net, x: torch.addmv(x[:, 0, 0], x[:, 0], net.vector)), WIDTH),
    "addbmm": (Calling(lambda net, x: torch.addbmm(x[0, 0, 0], x, x.mT)), LENGTH * WIDTH * LENGTH),
    "bilinear": (
        Calling(lambda net, x: net.layer(x, x[..., :2]), nn.Bilinear(WIDTH, 2, HIDDEN)),
        LENGTH * HIDDEN * (WIDTH * 2 + 2),
    ),
    "view of a parameter": (
        Calling(lambda net, x: net.layer(net.vector.expand(len(x), -1)), nn.Linear(WIDTH, HIDDEN)),
        WIDTH * HIDDEN,
    ),
    "no product": (nn.LayerNorm(WIDTH), 0),
}


@pytest.mark.parametrize("case", CASES)
def test_each_multiply_add_counts_twice(case):
    module, multiply_adds = CASES[case]
    assert count_flops(module.eval(), torch.randn(BATCH, LENGTH, WIDTH)) == 2 * BATCH * multiply_adds


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_compiled_model_is_counted_and_is_still_compiled_afterwards():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    module, inputs = torch.compile(nn.Linear(WIDTH, HIDDEN), backend=backend), torch.randn(BATCH, WIDTH)
    assert count_flops(module, inputs) == 2 * BATCH * WIDTH * HIDDEN
    assert not graphs
    module(inputs)
    assert len(graphs) == 1


def test_a_fused_operator_is_refused_and_the_settings_are_left_as_they_were():
    def fused(net, x):
        layer = net.layer
        weights = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias
        return torch._native_multi_head_attention(x, x, x, WIDTH, 2, *weights)

    module = Calling(fused, nn.MultiheadAttention(WIDTH, 2))
    module.vector.requires_grad_(False)
    with pytest.raises(Refusal, match="one fused operator"):
        count_flops(module, torch.randn(BATCH, LENGTH, WIDTH))
    assert [parameter.requires_grad for parameter in module.parameters()] == [False] + [True] * 4
    assert torch.backends.mkldnn.enabled and torch.backends.cudnn.enabled
