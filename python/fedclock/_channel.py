"""Frames, each a 4-byte big-endian length and a msgpack map, and the loop that answers them."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, BinaryIO

import msgpack

from ._user import explain

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    body: bytes = msgpack.packb(message, unicode_errors="replace")
    return len(body).to_bytes(4, "big") + body


def messages(stream: BinaryIO) -> Iterator[Message]:
    """The messages up to the last whole frame."""
    while len(head := stream.read(4)) == 4:
        length = int.from_bytes(head, "big")
        if len(body := stream.read(length)) < length:
            return
        yield msgpack.unpackb(body)


def answer(handler: object, request: Message) -> Message:
    """Calls the handler's method of the request's type, with the request's other fields."""
    reply: Message = getattr(handler, request.pop("type"))(**request)
    return reply


def serve(requests: BinaryIO, replies: BinaryIO, start: Callable[[], object], grace_s: float) -> None:
    inbox: SimpleQueue[Message | None] = SimpleQueue()

    def listen() -> None:
        """Sees the parent go even while the user's code is busy."""
        try:
            for message in messages(requests):
                inbox.put(message)
            inbox.put(None)
            time.sleep(grace_s)
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    handler = None
    while (request := inbox.get()) is not None:
        try:
            # Starting is part of the first request, so that a broken installation is reported like any fault.
            handler = handler or start()
            frame = encode(answer(handler, request))
        except BaseException as error:
            frame = encode({"type": "failed", "message": explain(error)})
        try:
            sys.stderr.flush()
            replies.write(frame)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)
