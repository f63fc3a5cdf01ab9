"""The workers against the frames that the Rust side is tested on. FEDCLOCK_RECORD=1 records the replies anew."""

import io
import os
from pathlib import Path

import pytest

from fedclock._channel import answer, encode, messages
from fedclock._learner import LearnerWorker
from fedclock._policy import PolicyWorker

FRAMES = Path(__file__).parent / "frames"


def portable(reply):
    """Without what differs between machines."""
    if "files" in reply:
        reply["files"] = [Path(file).name for file in reply["files"]]
    if "device" in reply:
        reply["device"] = reply["device"].split()[0]
    return reply


@pytest.mark.parametrize(("role", "worker"), [("learner", LearnerWorker), ("policy", PolicyWorker)])
def test_the_recorded_requests_get_the_recorded_replies(role, worker, monkeypatch):
    monkeypatch.chdir(FRAMES)
    handler, requests = worker(), messages(io.BytesIO(Path(f"{role}-requests.bin").read_bytes()))
    replies = b"".join(encode(portable(answer(handler, request))) for request in requests)
    if os.environ.get("FEDCLOCK_RECORD"):
        Path(f"{role}-replies.bin").write_bytes(replies)
    assert replies and replies == Path(f"{role}-replies.bin").read_bytes()


def test_a_frame_that_is_cut_short_ends_the_stream():
    frame = b"\0\0\0\x0b\x81\xa4type\xa4save"
    assert encode({"type": "save"}) == frame
    for length in range(len(frame)):
        assert list(messages(io.BytesIO(frame + frame[:length]))) == [{"type": "save"}]
