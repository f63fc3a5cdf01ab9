"""Turns a PyTorch module into the graph that the native engine trains.

`_trace_record` has PyTorch record the operators of a forward pass. `_trace_replay` runs that record again on tensors
that hold, in place of numbers, where each element is stored (`_trace_index`). Each operator that computes something
(`_trace_elementwise`, `_trace_layers`) then adds nodes to the graph (`_trace_graph`).
"""

from itertools import zip_longest

import torch
from torch import Tensor, nn

from ._channel import Message
from ._trace_graph import Extent, Graph
from ._trace_place import Untraceable
from ._trace_record import record
from ._trace_replay import replay

__all__ = ["Untraceable", "trace"]

# The sizes differ, so that a path which depends on the size of the batch shows.
TRAINING_SAMPLES = 3
EVALUATION_SAMPLES = 2


def trace(
    module: nn.Module, example: Tensor, extent: Message, parameters: list[Tensor], buffers: list[Tensor]
) -> Message:
    """The module's `graph`, and the float32 bytes of its constant tensors as `frozen`. The module is not changed.

    `example` is a batch as the module takes it, and `extent` has the height, width and channels of one sample.
    `parameters` and then `buffers` are the tensors of the flat model. Any other tensor is a constant.
    """
    sample = Extent(**extent)
    if example[0].numel() != sample.size:
        raise Untraceable(f"a sample has the shape {tuple(example.shape[1:])}, which does not fill {sample}")
    rows = torch.arange(TRAINING_SAMPLES + EVALUATION_SAMPLES) % len(example)
    batches = example.detach().cpu()[rows].split(TRAINING_SAMPLES)

    training = record(module, batches[0], parameters, buffers, is_training=True)
    graph = replay(training, sample, as_evaluation=False)
    evaluation = record(module, batches[1], parameters, buffers, is_training=False)
    _check_alike(replay(training, sample, as_evaluation=True), replay(evaluation, sample, as_evaluation=False))
    return graph.message()


def _check_alike(expected: Graph, actual: Graph) -> None:
    """The engine evaluates with the graph of training, less its dropout and with stored statistics for batch norm."""
    for in_training, in_evaluation in zip_longest(expected.nodes, actual.nodes):
        if in_training is not None and in_evaluation is not None and in_training.is_like(in_evaluation):
            continue
        has = [
            f"{mode} has ended" if node is None else f"{mode} has {node.origin}"
            for mode, node in (("training", in_training), ("evaluation", in_evaluation))
        ]
        raise Untraceable(
            "the forward pass changes with the size of the batch, or between training and evaluation in more than "
            f"dropout and batch norm. At the first difference, {has[0]}, and {has[1]}"
        )
