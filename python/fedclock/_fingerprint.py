"""A digest of the data that the user's function returned.

It stands for a folder of data, whose own content will not do: the folder may be huge, and may hold logs, caches and the
run itself.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._data import Indexed, OwnData, Samples, Table, bytes_of

# How many training samples, and how many test samples, are fetched from datasets that are not plainly in memory.
FETCHED = 2048


def fingerprint(data: OwnData, folder: str, reseed: Callable[[], None]) -> str:
    def digest(values: Iterator[Any]) -> str:
        hasher = hashlib.sha256()
        for value in values:
            for piece in _pieces(value, folder):
                hasher.update(piece)
        return hasher.hexdigest()

    def digest_of_fetched(parts: Sequence[Samples]) -> str:
        reseed()
        return digest(_fetched(parts))

    # A function that lists a folder meets its clients in another order on another disk.
    clients = sorted(zip(data.ids, data.clients, strict=True), key=lambda client: client[0])
    digests = [digest(iter([[(name, len(samples)) for name, samples in clients], len(data.test)]))]
    for parts in ([samples for _, samples in clients], [data.test]):
        digests.append(digest(_in_memory(parts)))
        # A dataset that augments with a generator of its own never gives the same twice, so only its size can count.
        first, second = digest_of_fetched(parts), digest_of_fetched(parts)
        digests.append(first if first == second else "")
    return digest(iter(digests))


def _is_list(part: Indexed) -> bool:
    return type(part.dataset) in (list, tuple)


def _in_memory(parts: Sequence[Samples]) -> Iterator[Any]:
    for part in parts:
        if isinstance(part, Table):
            yield part.inputs, part.targets
        elif isinstance(part, Indexed) and _is_list(part):
            yield part.dataset


def _fetched(parts: Sequence[Samples]) -> Iterator[Any]:
    """Evenly spaced samples of the other datasets."""
    lazy = [part for part in parts if isinstance(part, Indexed) and not _is_list(part)]
    step = -(-sum(map(len, lazy)) // FETCHED) or 1
    start = 0
    for part in lazy:
        yield from map(part.sample, range(start, len(part), step))
        start = (start - len(part)) % step


def _pieces(value: Any, folder: str) -> Iterator[bytes | memoryview]:
    """The bytes of a sample. Of an object of an unknown kind, only the kind counts."""
    if isinstance(value, Tensor):
        yield f"{value.dtype}{list(value.shape)}".encode()
        yield bytes_of(value if value.layout == torch.strided else value.to_dense())
    elif isinstance(value, str):
        # A sample may name a file, and the folder may move.
        yield repr(value.replace(folder, "")).encode()
    elif isinstance(value, bytes | int | float):
        yield repr(value).encode()
    elif isinstance(value, Mapping | list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _pieces(item, folder)
    elif hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        if array.dtype.kind in "OU":
            yield from _pieces(array.tolist(), folder)
        else:
            yield f"{array.dtype}{array.shape}".encode() + array.tobytes()
    else:
        yield type(value).__name__.encode()
