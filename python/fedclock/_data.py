"""Where batches come from: tables that the learner sends with a request, or the user's own datasets."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, TensorDataset, default_collate

from ._channel import Message
from ._user import Hook, Refusal

Batch = tuple[Any, Any]


def tensor_of(data: bytes, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)


def bytes_of(tensor: Tensor) -> memoryview:
    return memoryview(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())


class Samples(Protocol):
    def __len__(self) -> int: ...

    def batch(self, rows: Tensor) -> Batch: ...


class Table:
    """Inputs and targets as two tensors, with one row a sample."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        self.inputs, self.targets = inputs, targets

    def __len__(self) -> int:
        return len(self.targets)

    def batch(self, rows: Tensor) -> Batch:
        return self.inputs.index_select(0, rows), self.targets.index_select(0, rows)


class Indexed:
    """A map-style dataset, whose samples are fetched one by one."""

    def __init__(self, dataset: Any, owner: str) -> None:
        self.dataset, self.owner = dataset, owner

    def __len__(self) -> int:
        return len(self.dataset)

    def batch(self, rows: Tensor) -> Batch:
        samples = [self.dataset[row] for row in rows.tolist()]
        if not isinstance(samples[0], tuple | list) or len(samples[0]) != 2:
            raise Refusal(f"{self.owner} must hold pairs of an input and a target, but gave {samples[0]!r:.80}")
        inputs, targets = default_collate([tuple(sample) for sample in samples])
        return _single(inputs), _single(targets)


class Format:
    """How the bytes of a built-in source become a model's inputs."""

    def __init__(self, shape: list[int], classes: int, is_text: bool, scaling: list[list[float]]) -> None:
        self.shape, self.classes, self.is_text = tuple(shape), classes, is_text
        self.factor, self.shift = torch.tensor(scaling, dtype=torch.float32).T.reshape(2, -1, *[1] * (len(shape) - 1))

    def table(self, is_bytes: bool, features: bytes, labels: bytes) -> Table:
        stored = tensor_of(features, torch.uint8 if is_bytes else torch.float32).view(-1, *self.shape)
        inputs = stored.long() if self.is_text else stored.float().mul_(self.factor).add_(self.shift)
        return Table(inputs, tensor_of(labels, torch.int32).long())


class OwnData:
    """What the user's `load` returned."""

    def __init__(self, hook: Hook, loaded: object) -> None:
        if not isinstance(loaded, tuple | list) or len(loaded) != 2:
            raise Refusal(f"{hook} must return the clients' datasets and the test set, but gave {loaded!r:.80}")
        clients, test = loaded
        if isinstance(clients, Sequence):
            clients = dict(enumerate(clients))
        if not isinstance(clients, Mapping):
            raise Refusal(f"{hook} must return a dict or a list of the clients' datasets first, not {clients!r:.80}")
        # A client that only has test samples is a client too.
        ids = list(dict.fromkeys([*clients, *(test if isinstance(test, Mapping) else ())]))
        self.ids = [str(client) for client in ids]
        self.clients = [_samples(clients.get(client, []), f"{hook}: the data of client {client}") for client in ids]
        self.test_sizes: list[int] = []
        owner = f"{hook}: the test set"
        if isinstance(test, Mapping):
            parts = [_dataset(test.get(client, []), owner) for client in ids]
            self.test_sizes = [len(part) for part in parts]
            test = _joined([part for part in parts if len(part)])
        self.test = _samples(test, owner)

    def summary(self) -> Message:
        sizes, test_sizes = (
            np.array(sizes, "<u4").tobytes() for sizes in (list(map(len, self.clients)), self.test_sizes)
        )
        return {"ids": self.ids, "sizes": sizes, "test_samples": len(self.test), "test_sizes": test_sizes}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.test.batch(torch.tensor([0]))[0].shape[1:])

    @property
    def classes(self) -> int:
        """One more than the largest label. It takes a pass over all the data."""
        parts = (part for part in (*self.clients, self.test) if len(part))
        return 1 + max(int(part.batch(rows)[1].max()) for part in parts for rows in torch.arange(len(part)).split(1024))


def _single(values: Any) -> Any:
    """numpy's floats and Python's are doubles, and models are not."""
    return values.float() if isinstance(values, Tensor) and values.dtype == torch.float64 else values


def _dataset(given: Any, owner: str) -> Any:
    if isinstance(given, tuple) and len(given) == 2 and all(isinstance(part, Tensor | np.ndarray) for part in given):
        if len(given[0]) != len(given[1]):
            raise Refusal(f"{owner} has {len(given[0])} inputs but {len(given[1])} targets")
        return TensorDataset(*(torch.as_tensor(part) for part in given))
    if isinstance(given, IterableDataset) or not (hasattr(given, "__len__") and hasattr(given, "__getitem__")):
        raise Refusal(f"{owner} must be a dataset with __len__ and __getitem__, or two arrays, not {given!r:.80}")
    return given


def _joined(parts: list[Any]) -> Any:
    if all(type(part) is TensorDataset for part in parts):
        columns = zip(*(part.tensors for part in parts), strict=True)
        return TensorDataset(*map(torch.cat, columns)) if parts else []
    return ConcatDataset(parts)


def _samples(given: Any, owner: str) -> Samples:
    dataset = _dataset(given, owner)
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        return Table(*map(_single, dataset.tensors))
    return Indexed(dataset, owner)
