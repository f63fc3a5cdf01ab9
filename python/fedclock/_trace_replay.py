"""Runs a recorded forward pass again on indices, and so builds its graph.

Operators on constants alone are simply computed. Those that move elements are run on indices, where views share memory
as they did in the recorded pass. So an operator that works in place changes all the tensors that it changed there.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx

from ._trace_elementwise import ELEMENTWISE
from ._trace_graph import Extent, FlatTensor, Graph
from ._trace_index import MIXES_SAMPLES, Builder, Traced
from ._trace_layers import LAYERS, LOG_SOFTMAX
from ._trace_place import Origin, Unsupported, Untraceable
from ._trace_record import Call, Record


def _names(text: str) -> set[str]:
    return set(text.split())


COMPUTING = ELEMENTWISE | LAYERS
# These only move, repeat or drop the elements of their first argument.
MOVING = _names(
    """alias broadcast_to cat channel_shuffle chunk clone concat concatenate contiguous expand expand_as flatten flip
    hstack index index_select moveaxis movedim mT narrow numpy_T permute pixel_shuffle pixel_unshuffle repeat reshape
    reshape_as roll select slice split split_with_sizes squeeze stack swapaxes swapdims t tensor_split tile transpose
    unbind unflatten unfold unsqueeze view view_as"""
)
# These do too, but take only floats. A float64 holds any element of an index exactly.
MOVING_FLOATS = _names("pad upsample_nearest1d upsample_nearest2d _upsample_nearest_exact1d _upsample_nearest_exact2d")
CONVERTING = _names("to _to_copy type_as")
# These use only the shape and the type of their argument at this position.
BLANK_ARGUMENT = {
    **dict.fromkeys(_names("full_like new_full new_ones new_zeros ones_like zeros_like"), 0),
    **dict.fromkeys(_names("expand_as reshape_as to type_as view_as"), 1),
}
TYPES = (torch.float32, torch.int64, torch.int32)
READS_DATA = "reads a tensor's numbers into Python, so the path may depend on the data"


def replay(record: Record, sample: Extent, as_evaluation: bool) -> Graph:
    """With `as_evaluation`, dropout is left out and batch norm uses its stored statistics."""
    with torch.no_grad():
        return _Replay(record, sample, as_evaluation).run()


class _Replay:
    def __init__(self, record: Record, sample: Extent, as_evaluation: bool) -> None:
        self._record = record
        self._flat: dict[int, FlatTensor] = {}
        for role, tensors in (("parameter", record.parameters), ("buffer", record.buffers)):
            for tensor in tensors:
                self._flat[id(tensor)] = FlatTensor(
                    len(self._flat), record.names[id(tensor)], tuple(tensor.shape), role
                )
        self._builder = Builder(Graph(sample, list(self._flat.values())), len(record.batch), as_evaluation)
        self._results: dict[fx.Node, Any] = {}
        # What may not be changed in place, by the address of its memory: the model's tensors, and indices of them.
        self._lasting: dict[int, Tensor] = {}

    def run(self) -> Graph:
        *nodes, output = self._record.program.graph.nodes
        for node in nodes:
            self._builder.origin = _origin_of(node)
            try:
                self._results[node] = self._result_of(node)
            except Unsupported as reason:
                raise _branch_on(node) or self._builder.origin.refusal(reason) from None
        return self._finish(output.args[0])

    def _result_of(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            batch = self._record.batch
            return _traced_like(batch, self._builder.batch().view(batch.shape))
        if node.op == "get_attr":
            return self._held(operator.attrgetter(node.target)(self._record.program))
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._results.__getitem__)
        if node.target is operator.getitem:
            return args[0][args[1]]
        # Each call notes for itself whether gradients were on.
        if node.target is torch._C._set_grad_enabled or _name_of(node).startswith("_record_function"):
            return None
        if getattr(node.target, "namespace", None) != "aten":
            raise Unsupported("is not supported")

        args = list(args)
        place = BLANK_ARGUMENT.get(_name_of(node))
        if place is not None and place < len(args) and _varies(args[place]):
            recorded = node.args[place].meta["val"]
            args[place] = torch.zeros(recorded.shape, dtype=recorded.dtype)
        if not _varies([args, list(kwargs.values())]):
            return self._on_constants(node, args, kwargs)
        call = _call_of(node)
        if call.reader:
            raise Unsupported(READS_DATA)
        result = self._on_traced(node, args, kwargs)
        if not call.has_gradient and any(self._builder.is_trained(part.index) for part in _traced_in(result)):
            raise Unsupported("runs without gradients on what depends on a parameter; freeze that parameter instead")
        return result

    def _held(self, tensor: Any) -> FlatTensor | Tensor:
        """A tensor that the forward pass did not make."""
        if id(tensor) in self._flat:
            return self._flat[id(tensor)]
        if not isinstance(tensor, Tensor) or tensor.requires_grad:
            raise Unsupported("is neither a parameter of the model nor a constant tensor")
        self._lasting[_memory_of(tensor)] = tensor
        return tensor

    def _on_constants(self, node: fx.Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in node.target.tags and not _is_idle_dropout(node, args):
            raise Unsupported("draws random numbers, which is supported only in dropout on the batch")
        if _is_in_place(node) and _name_of(node) != "detach_" and _memory_of(args[0]) in self._lasting:
            # Batch norm counts its batches, but reads the count only if its momentum is None.
            if self._record.names.get(id(args[0]), "").endswith("num_batches_tracked"):
                return args[0]
            raise Unsupported("changes a tensor of the model")
        return node.target(*args, **kwargs)

    def _on_traced(self, node: fx.Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = _name_of(node)
        if _is_in_place(node):
            name = name.removesuffix("_")
            if not isinstance(args[0], Traced | FlatTensor) or "out" in kwargs:
                raise Unsupported("writes into a constant or an `out` tensor; use the form that returns a new tensor")
            if isinstance(args[0], FlatTensor) or _memory_of(args[0].index) in self._lasting:
                raise Unsupported("changes a tensor of the model")
        if name in MOVING or name in MOVING_FLOATS:
            return self._move(node, args, kwargs)
        if name == "detach":
            return self._detach(node, args[0])
        if name in CONVERTING:
            return self._convert(node, args[0])
        if name in ("copy", "fill", "zero") and _is_in_place(node):
            args[0].index.copy_(self._builder.index_of(0.0 if name == "zero" else args[1]).clone())
            return args[0]
        if name not in COMPUTING:
            raise Unsupported("is not supported")
        return self._compute(node, name, args, kwargs)

    def _move(self, node: fx.Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        moved, *settings = args
        if _varies([settings, list(kwargs.values())]):
            raise Unsupported("picks elements by positions that depend on the data")
        if any(isinstance(setting, torch.dtype) for setting in settings):
            raise Unsupported("is not supported with a type")
        index = [self._index_of(part) for part in moved] if isinstance(moved, list) else self._index_of(moved)
        if _name_of(node) == "pad":
            _, padding, mode, filling = _all_arguments(node, args, kwargs)
            settings = [padding, mode, float(self._builder.index_of(filling)) if filling else None]
            kwargs = {}
        if _name_of(node) in MOVING_FLOATS:
            return _traced_like(node.meta["val"], node.target(self._index_of(moved).double(), *settings, **kwargs))
        result = node.target(index, *settings, **kwargs)
        return Traced(result) if isinstance(result, Tensor) else [Traced(part) for part in result]

    def _index_of(self, operand: Any) -> Tensor:
        """An index that views may be taken of."""
        index = self._builder.index_of(operand)
        if isinstance(operand, FlatTensor):
            self._lasting[_memory_of(index)] = index
        return index

    def _detach(self, node: fx.Node, operand: Traced | FlatTensor) -> Traced | FlatTensor:
        index = self._builder.index_of(operand)
        if not self._builder.is_trained(index):
            return operand
        reason = "stops the gradient of a parameter; freeze that parameter instead"
        if _is_in_place(node):
            raise Unsupported(reason)
        # It does no harm if only its type is used, as in `weight.data.new(...)`.
        detached = self._builder.unavailable(index, reason)
        self._lasting[_memory_of(detached)] = detached
        return Traced(detached)

    def _convert(self, node: fx.Node, operand: Traced | FlatTensor) -> Traced | FlatTensor:
        before = node.args[0].meta["val"]
        after = node.meta["val"]
        if after.dtype not in TYPES or (before.is_floating_point() and not after.is_floating_point()):
            raise Unsupported(f"converts to {after.dtype}, and the native engine computes in float32")
        settings = dict(zip(_argument_names(node), _all_arguments(node, node.args, node.kwargs), strict=True))
        is_copy = _name_of(node) == "_to_copy" or settings.get("copy", False)
        if not is_copy and before.dtype == after.dtype and before.stride() == after.stride():
            return operand
        return _traced_like(after, self._builder.index_of(operand))

    def _compute(self, node: fx.Node, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        recorded = node.meta["val"]
        first = recorded if isinstance(recorded, Tensor) else recorded[0]
        if first.dtype not in TYPES:
            raise Unsupported(f"gives {first.dtype}, and the native engine computes in float32")
        self._builder.result_shape = first.shape
        result = COMPUTING[name](self._builder, *_all_arguments(node, args, kwargs))
        if isinstance(result, Traced | FlatTensor):
            # An idle dropout returns its input itself.
            return result
        if _is_in_place(node):
            args[0].index.copy_(result.clone())
            return args[0]
        if isinstance(result, Tensor):
            return _traced_like(recorded, result)
        return [_traced_like(*pair) for pair in zip(recorded, result, strict=True)]

    def _finish(self, output: Any) -> Graph:
        builder = self._builder
        scores = self._results[output] if isinstance(output, fx.Node) else output
        if not isinstance(scores, Traced) or scores.index.ndim != 2 or len(scores.index) != builder.samples:
            gives = f"the shape {tuple(scores.index.shape)}" if isinstance(scores, Traced) else "something else"
            raise Untraceable(
                f"the forward pass at {self._record.start} must return one tensor of batch × classes, but gives "
                f"{gives} for {builder.samples} samples"
            )
        builder.origin = _origin_of(output)
        try:
            rows = builder.rows(scores.index)
        except Unsupported as reason:
            raise builder.origin.refusal(reason) from None
        if rows.numbers.tolist() != [[sample] for sample in range(builder.samples)]:
            raise builder.origin.refusal(MIXES_SAMPLES)
        value = builder.read(rows.addresses, Extent(1, 1, rows.addresses.numel())).value
        if value and builder.graph.nodes[value - 1].op == LOG_SOFTMAX:
            value = builder.graph.nodes[value - 1].inputs[0]
        graph = builder.graph.ending_in(value)
        if not graph.is_trained[-1]:
            raise Untraceable(f"the scores of the forward pass at {self._record.start} depend on no parameter")
        return graph


def _name_of(node: fx.Node) -> str:
    """The operator's name without its overload, such as `add_`."""
    return getattr(node.target, "__name__", str(node.target)).split(".")[0]


def _call_of(node: fx.Node) -> Call:
    return node.meta.get("call", Call(None))


def _origin_of(node: fx.Node) -> Origin:
    call = _call_of(node)
    return Origin(call.reader or _name_of(node), call.place)


def _branch_on(node: fx.Node) -> Untraceable | None:
    """In `if x.sum() > 0`, the sum and the comparison are refused first, but the branch is the real obstacle."""
    dependents = {node}
    for later in node.graph.nodes:
        if dependents.intersection(later.all_input_nodes):
            if _call_of(later).reader:
                return _origin_of(later).refusal(READS_DATA)
            dependents.add(later)
    return None


def _is_in_place(node: fx.Node) -> bool:
    return node.target._schema.is_mutable


def _is_idle_dropout(node: fx.Node, args: list[Any]) -> bool:
    return "dropout" in _name_of(node) and not (args[1] and args[2])


def _memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _varies(argument: Any) -> bool:
    """Whether it holds a tensor that is no constant."""
    if isinstance(argument, list | tuple):
        return any(map(_varies, argument))
    return isinstance(argument, Traced | FlatTensor)


def _traced_in(result: Any) -> Iterator[Traced]:
    return (part for part in (result if isinstance(result, list) else [result]) if isinstance(part, Traced))


def _traced_like(recorded: Tensor, index: Tensor) -> Traced:
    """A new tensor with the recorded strides, which decide whether a later reshape shares its memory."""
    return Traced(torch.empty_strided(recorded.shape, recorded.stride(), dtype=torch.int64).copy_(index))


def _argument_names(node: fx.Node) -> list[str]:
    return [argument.name for argument in node.target._schema.arguments]


def _all_arguments(node: fx.Node, args: Any, kwargs: Any) -> list[Any]:
    """The operator's arguments by position, with the defaults of those that were not given."""
    rest = node.target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]
