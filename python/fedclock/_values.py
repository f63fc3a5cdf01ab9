"""Turns a client's state, its reply and the server's message into bytes and back.

They cross the network, so they are plain data and no pickles: numbers, text, arrays and tensors, in lists, tuples and
dicts. Nothing here imports PyTorch unless it is loaded already, since a rule runs without it.
"""

import io
import sys
from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from ._user import Refusal

# The codes of msgpack's extension types.
TUPLE, ARRAY, TENSOR = 1, 2, 3

# Makes a tensor from its values and the name of its type.
MakeTensor = Callable[[Any, str], object]


def pack(value: object, what: str) -> bytes:
    """`None` takes no bytes. `what` names the value, for the message if it is no plain data."""
    if value is None:
        return b""
    try:
        return _packed(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as cause:
        raise Refusal(
            f"{what} cannot be sent: {cause}. It may hold numbers, text, numpy arrays and tensors, in lists, tuples "
            "and dicts. For a module, keep its state_dict()"
        ) from None


def unpack(data: bytes, make_tensor: MakeTensor | None = None) -> Any:
    """Without `make_tensor`, tensors come back as numpy arrays."""

    def from_extension(code: int, body: bytes) -> object:
        if code == TUPLE:
            return tuple(unpack(body, make_tensor))
        if code == ARRAY:
            return np.load(io.BytesIO(body))
        type_name, values = unpack(body)
        return values if make_tensor is None else make_tensor(values, type_name)

    return msgpack.unpackb(data, ext_hook=from_extension, strict_map_key=False) if data else None


def _packed(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_as_plain, strict_types=True)
    return packed


def _as_plain(value: Any) -> object:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        # numpy has no bfloat16.
        values = value.detach().cpu().float() if value.dtype == torch.bfloat16 else value.detach().cpu()
        return msgpack.ExtType(TENSOR, _packed([str(value.dtype).removeprefix("torch."), values.numpy()]))
    if isinstance(value, np.ndarray):
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return msgpack.ExtType(ARRAY, file.getvalue())
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return msgpack.ExtType(TUPLE, _packed(list(value)))
    if isinstance(value, dict):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
