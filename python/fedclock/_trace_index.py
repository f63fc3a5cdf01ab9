"""Follows where the elements of each traced tensor are stored, and finds the values that a node is to read.

The values of the graph are laid end to end, so that each element of a sample has an address. Address 0 holds the
number 0. An element's owner is its sample's number plus 1, or 0 if it is the same for all samples.

An index is an int64 tensor with the shape of a traced tensor. Its elements are address × OWNERS + owner. An operator
that only moves elements is simply run on the index, so it needs no node. When an operator computes, a gather is added
only if the elements are not stored in the order that its node reads.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from ._channel import Message
from ._trace_graph import ZERO, Constant, Extent, FlatTensor, Graph, Node, unavailable
from ._trace_place import Origin, Unsupported

# More than the samples in any batch that is traced.
OWNERS = 4
MIXES_SAMPLES = "mixes the samples of a batch, or does not treat them all alike"


@dataclass
class Traced:
    """A tensor that depends on the batch or on the flat model. Its index has its strides, and so shares as it does."""

    index: Tensor


# A plain tensor is a constant.
Operand: TypeAlias = Traced | FlatTensor | Tensor


class Read(NamedTuple):
    """A value of the graph, and the extent that a node reads it with."""

    value: int
    extent: Extent


@dataclass
class Rows:
    """The rows of an index, which are its runs along the last axis, sorted by sample."""

    # The index's shape without its last axis.
    shape: torch.Size
    # Samples × the rows of a sample: the number of each row in the index. If no row has an owner, this has one line.
    numbers: Tensor
    is_owned: bool
    # The rows of a sample × the length of a row.
    addresses: Tensor

    def __len__(self) -> int:
        return len(self.addresses)

    def in_order(self, order: Tensor) -> "Rows":
        return Rows(self.shape, self.numbers[:, order], self.is_owned, self.addresses[order])

    def sorted(self) -> "Rows":
        return self.in_order(self.addresses[:, 0].argsort(stable=True))


class Builder:
    """Builds a graph from the operators of one forward pass."""

    def __init__(self, graph: Graph, samples: int, as_evaluation: bool) -> None:
        self.graph = graph
        self.samples = samples
        # Whether dropout is left out and batch norm uses its stored statistics, whatever the operators ask.
        self.as_evaluation = as_evaluation
        # The operator that is being replayed, and the shape of its first result.
        self.origin = Origin("input", None)
        self.result_shape = torch.Size()
        # The address of each value, and then the first free one.
        self._starts = [1, 1 + graph.sample.size]
        # The numbers of each value that is a constant.
        self._constants: dict[int, Tensor] = {}

    def batch(self) -> Tensor:
        """The index of the model's input, with one line for each sample."""
        owners = torch.arange(1, self.samples + 1)
        return (self._starts[0] + planar_order(self.graph.sample)) * OWNERS + owners[:, None]

    def index_of(self, operand: Operand | float) -> Tensor:
        if isinstance(operand, Traced):
            return operand.index
        if isinstance(operand, FlatTensor):
            value = self._add_tensor(operand, Extent(1, 1, operand.numel()))
            return (self._starts[value] + torch.arange(operand.numel()).view(operand.shape)) * OWNERS
        # Keeping each number once makes the graph the same for any size of batch that the constant is made for.
        constant = torch.as_tensor(operand).detach().float()
        numbers, places = constant.unique(return_inverse=True)
        value = self._add_tensor(Constant.of(numbers), Extent(1, 1, len(numbers)))
        self._constants[value] = numbers
        return (self._starts[value] + places) * OWNERS * (constant != 0)

    def is_trained(self, index: Tensor) -> bool:
        """Whether some element depends on a parameter."""
        return any(self.graph.is_trained[value] for value in self._values_at(index // OWNERS))

    def is_from_batch(self, addresses: Tensor) -> bool:
        """Whether the first address is in a value that depends on the sample."""
        return any(self.graph.is_from_batch[value] for value in self._values_at(addresses[:1]))

    def rows(self, index: Tensor, owners: Tensor | None = None) -> Rows:
        """Each row must belong to one sample. `owners` may say which, for each row."""
        if index.numel() == 0:
            raise Unsupported("gets an empty tensor")
        owners = (owners_of(index) if owners is None else owners).reshape(-1)
        addresses = index.reshape(-1, index.shape[-1]) // OWNERS
        if not owners.any():
            return Rows(index.shape[:-1], torch.arange(len(owners))[None], False, addresses)
        numbers = [(owners == sample + 1).nonzero()[:, 0] for sample in range(self.samples)]
        first = addresses[numbers[0]]
        if not all(torch.equal(addresses[own], first) for own in numbers[1:]):
            raise Unsupported(MIXES_SAMPLES)
        return Rows(index.shape[:-1], torch.stack(numbers), True, first)

    def stored(self, addresses: Tensor) -> Read | None:
        """The value that has just these addresses in this order, with the extent that it was written with."""
        addresses = addresses.reshape(-1)
        value = bisect_right(self._starts, int(addresses[0])) - 1
        is_whole = value >= 0 and torch.equal(addresses, torch.arange(self._starts[value], self._starts[value + 1]))
        return Read(value, self.graph.extent(value)) if is_whole else None

    def read(self, addresses: Tensor, extent: Extent) -> Read:
        """A value with these addresses in this order, which is gathered if there is none."""
        if stored := self.stored(addresses):
            return Read(stored.value, extent)
        addresses = addresses.reshape(-1)
        values = self._values_at(addresses)
        sources = torch.full_like(addresses, ZERO)
        offset = 0
        for value in values:
            start, end = self._starts[value : value + 2]
            sources = torch.where((start <= addresses) & (addresses < end), addresses - start + offset, sources)
            offset += end - start
        if all(value in self._constants for value in values):
            numbers = torch.cat([*(self._constants[value] for value in values), torch.zeros(1)])
            return Read(self._add_tensor(Constant.of(numbers[sources.clamp(max=offset)]), extent), extent)
        inputs = [Read(value, self.graph.extent(value)) for value in values]
        return Read(self._add({"type": "gather", "sources": sources.tolist()}, inputs, extent), extent)

    def read_pixels(self, rows: Rows) -> tuple[Read, Rows]:
        """Reads each row as a pixel, for a node to which their order is all the same. Returns them in that order."""
        channels = rows.addresses.shape[1]
        extent = Extent(1, len(rows), channels)
        in_stored_order = rows.sorted()
        if stored := self.stored(in_stored_order.addresses):
            return stored if stored.extent.channels == channels else Read(stored.value, extent), in_stored_order
        return self.read(rows.addresses, extent), rows

    def compute(self, op: Message, inputs: list[Read], output: Extent, rows: Rows) -> Tensor:
        """Adds a node that turns each of `rows` into an equal part of its output. Returns the index of those parts."""
        value = self._add(op, inputs, output)
        addresses = (self._starts[value] + torch.arange(output.size)).view(len(rows), -1)
        index = torch.empty(rows.shape.numel(), addresses.shape[1], dtype=torch.int64)
        for sample, numbers in enumerate(rows.numbers):
            index[numbers] = addresses * OWNERS + (sample + 1 if rows.is_owned else 0)
        return index.view(*rows.shape, -1)

    def unavailable(self, like: Tensor, reason: str) -> Tensor:
        """The index of a tensor that the engine cannot make, which has the shape and the owners of `like`."""
        rows = self.rows(like[..., None])
        return self.compute(unavailable(reason), [], Extent(1, 1, len(rows)), rows)[..., 0]

    def _add(self, op: Message, inputs: list[Read], output: Extent) -> int:
        input = inputs[0].extent if inputs else output
        value = self.graph.add(Node(op, [read.value for read in inputs], input, output, self.origin))
        if value == len(self._starts) - 1:
            self._starts.append(self._starts[-1] + output.size)
        return value

    def _add_tensor(self, tensor: FlatTensor | Constant, extent: Extent) -> int:
        return self._add({"type": "tensor", "tensor": tensor}, [], extent)

    def _values_at(self, addresses: Tensor) -> list[int]:
        values = torch.bucketize(addresses.reshape(-1).contiguous(), torch.tensor(self._starts), right=True) - 1
        return [value for value in values.unique().tolist() if value >= 0]


def planar_order(extent: Extent) -> Tensor:
    """Where each element is stored, in PyTorch's order of channels × height × width."""
    return torch.arange(extent.size).view(extent).permute(2, 0, 1).reshape(-1)


def densest_axis(index: Tensor) -> int | None:
    """The axis along which the most elements are stored right after the one before, if any are."""
    neighbours = [int((index.diff(dim=axis) == OWNERS).sum()) for axis in range(index.ndim)]
    return neighbours.index(max(neighbours)) if any(neighbours) else None


def owners_of(index: Tensor) -> Tensor:
    """The owner of each row. A row that has none, such as one of padding, gets that of its place in the batch."""
    of_elements = index % OWNERS
    owners = of_elements.amax(-1)
    if not _agree(of_elements, owners[..., None]):
        raise Unsupported(MIXES_SAMPLES)
    if owners.all() or not owners.any():
        return owners
    for axis in range(owners.ndim):
        moved = owners.movedim(axis, -1)
        along = moved.reshape(-1, moved.shape[-1]).amax(0)
        if along.all() and _agree(moved, along):
            return along.expand_as(moved).movedim(-1, axis)
    raise Unsupported(MIXES_SAMPLES)


def _agree(owners: Tensor, expected: Tensor) -> bool:
    return bool(((owners == expected) | (owners == 0)).all())
