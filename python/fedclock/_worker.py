"""The start of a worker: it takes the standard streams for its frames, then serves as a learner, a policy or a rule."""

import ctypes
import os
import shlex
import signal
import sys
import threading
from importlib.util import find_spec
from typing import BinaryIO

PR_SET_PDEATHSIG = 1
NEEDS = {"learner": ("torch", "numpy", "msgpack"), "policy": ("numpy", "msgpack"), "rule": ("numpy", "msgpack")}


def take_streams() -> tuple[BinaryIO, BinaryIO]:
    """From here on whatever is printed, also by C code or a child process, goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    return requests, replies


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def guard_forks(*streams: BinaryIO) -> None:
    """A process that the user's code forks must not hold the frames' pipes open, or outlive this one."""
    main_thread = threading.get_ident()

    def in_child() -> None:
        for stream in streams:
            os.dup2(0, stream.fileno())
        # The signal comes when the forking thread ends, which only the main one does with its process.
        if threading.get_ident() == main_thread:
            die_with_parent()

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)


def greeting(role: str) -> str:
    missing = [package for package in NEEDS[role] if find_spec(package) is None]
    if not missing:
        return ""
    return (
        f"{sys.executable} lacks {', '.join(missing)}. Run `{shlex.quote(sys.executable)} -m pip install "
        f"{' '.join(missing)}`, or choose another Python with FEDCLOCK_PYTHON or python.interpreter"
    )


def main(role: str) -> None:
    # The channel sees the parent go too, but not while C code holds the interpreter's lock.
    die_with_parent()
    requests, replies = take_streams()
    guard_forks(requests, replies)
    problem = greeting(role)
    replies.write(f"fedclock worker: {problem}\n".encode(errors="replace"))
    replies.flush()
    if problem:
        return

    from ._channel import serve

    # A policy or a rule gets time to close the files that it may be writing. PyTorch would only be slow to unload.
    serve(requests, replies, lambda: handler(role), grace_s=0 if role == "learner" else 2)


def handler(role: str) -> object:
    if role == "policy":
        from ._policy import PolicyWorker

        return PolicyWorker()
    if role == "rule":
        from ._rule import RuleWorker

        return RuleWorker()

    from ._learner import LearnerWorker

    return LearnerWorker()


if __name__ == "__main__":
    main(sys.argv[1])
