"""The graph while it is being built, and the message that it becomes. The Rust crate `graph` defines that message."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._channel import Message
from ._trace_place import Origin

# Among the sources of a gather, this stands for the number 0.
ZERO = 2**32 - 1


class Extent(NamedTuple):
    """The size of one sample's part of a value. It is stored pixel by pixel, with the channels together."""

    height: int
    width: int
    channels: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels


@dataclass(frozen=True)
class FlatTensor:
    """A parameter or a buffer of the flat model."""

    # Its position among the flat model's tensors.
    number: int
    name: str
    shape: tuple[int, ...]
    role: str

    def numel(self) -> int:
        return torch.Size(self.shape).numel()


@dataclass(frozen=True)
class Constant:
    """A tensor that never changes, as float32. Each node that uses one gets its own copy."""

    data: bytes

    @staticmethod
    def of(tensor: Tensor) -> "Constant":
        return Constant(tensor.detach().float().numpy().astype("<f4").tobytes())


@dataclass
class Node:
    # As in the message, but with a `FlatTensor` or a `Constant` in the place of each tensor's number.
    op: Message
    # Value 0 is the sample, and value n + 1 is the output of node n.
    inputs: list[int]
    input: Extent
    output: Extent
    origin: Origin

    def is_like(self, other: "Node") -> bool:
        return replace(self, origin=other.origin) == other

    def flat_tensors(self) -> list[FlatTensor]:
        found: list[FlatTensor] = []
        _map_tensors(self.op, found.append)
        return [tensor for tensor in found if isinstance(tensor, FlatTensor)]


def unavailable(reason: str) -> Message:
    """The op of a value that the engine cannot make. The model is refused only if its scores depend on that value."""
    return {"type": "unavailable", "reason": reason}


class Graph:
    def __init__(self, sample: Extent, flat: list[FlatTensor]) -> None:
        self.sample = sample
        self.flat = flat
        self.nodes: list[Node] = []
        # For each value, whether it depends on a parameter, and whether it depends on the sample.
        self.is_trained = [False]
        self.is_from_batch = [True]

    def extent(self, value: int) -> Extent:
        return self.nodes[value - 1].output if value else self.sample

    def add(self, node: Node) -> int:
        """Returns the node's value. A gather or a tensor that the graph has already is not added again."""
        if node.op["type"] in ("gather", "tensor"):
            for value, earlier in enumerate(self.nodes, 1):
                if earlier.inputs == node.inputs and earlier.op == node.op:
                    return value
        has_parameters = any(tensor.role == "parameter" for tensor in node.flat_tensors())
        self.is_trained.append(has_parameters or any(self.is_trained[value] for value in node.inputs))
        self.is_from_batch.append(any(self.is_from_batch[value] for value in node.inputs))
        self.nodes.append(node)
        return len(self.nodes)

    def ending_in(self, scores: int) -> "Graph":
        """The graph of only those nodes that the value `scores` depends on."""
        needed = {scores}
        for value in range(scores, 0, -1):
            if value in needed:
                needed.update(self.nodes[value - 1].inputs)
        pruned = Graph(self.sample, self.flat)
        renumbered = {0: 0}
        for value in sorted(needed - {0}):
            node = self.nodes[value - 1]
            renumbered[value] = pruned.add(replace(node, inputs=[renumbered[old] for old in node.inputs]))
        pruned._check()
        return pruned

    def _check(self) -> None:
        users: dict[FlatTensor, Origin] = {}
        for node in self.nodes:
            if node.op["type"] == "unavailable":
                raise node.origin.refusal(node.op["reason"])
            for tensor in node.flat_tensors():
                if tensor in users:
                    raise node.origin.refusal(
                        f"uses `{tensor.name}`, as {users[tensor]} did before it. Shared weights are not supported"
                    )
                users[tensor] = node.origin

    def message(self) -> Message:
        tensors = []
        offset = 0
        for tensor in self.flat:
            tensors.append({"role": tensor.role, "offset": offset, "len": tensor.numel()})
            offset += tensor.numel()
        frozen = bytearray()

        def number_of(tensor: FlatTensor | Constant) -> int:
            if isinstance(tensor, FlatTensor):
                return tensor.number
            tensors.append({"role": "constant", "offset": len(frozen) // 4, "len": len(tensor.data) // 4})
            frozen.extend(tensor.data)
            return len(tensors) - 1

        nodes = [
            {
                "op": _map_tensors(node.op, number_of),
                "inputs": node.inputs,
                "input": node.input._asdict(),
                "output": node.output._asdict(),
            }
            for node in self.nodes
        ]
        return {"graph": {"input": self.sample._asdict(), "tensors": tensors, "nodes": nodes}, "frozen": bytes(frozen)}


def _map_tensors(part: Any, change: Any) -> Any:
    """Changes each tensor in a part of an op. Tensors are in dicts and tuples, so a gather's long list is skipped."""
    if isinstance(part, FlatTensor | Constant):
        return change(part)
    if isinstance(part, dict):
        return {key: _map_tensors(field, change) for key, field in part.items()}
    if isinstance(part, tuple):
        return [_map_tensors(field, change) for field in part]
    return part
