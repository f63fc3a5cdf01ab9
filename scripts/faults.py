#!/usr/bin/env python3
"""Disturbs runs at seeded random moments, and checks that each ends with the bytes of an undisturbed one.

    scripts/faults.py target/release/fedclock --faults 100

A fault kills or terminates the aggregator, or kills or freezes a learner or a shard. Each start and each resume draws
its own numbers of learners and shards. It needs Linux, for /proc.
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = """
rounds = 300
data = { source = "synthetic", clients = 300 }
model.preset = "mlp"
client.steps = 1
round = { participants = 12, overcommit = 1.5 }
sampler = { policy = "oort", noise = 0.5, oort = { pacer_step = 5, blacklist_after = 40 } }
server.optimizer = "yogi"
profiles = { availability = "generated", clock_factor = 20 }
eval.every = 25
"""
# With these, each client keeps a control variate, an unsent error and a layer of its own.
WITH_STATE = [
    "client={steps=1, algorithm='scaffold', local=['*.bias'], learning_rate=0.01}",
    "compression={upload='top-k', keep=0.5, error_feedback=true}",
    "rounds=100",
]
MODES = {
    "synchronous": ["round.staleness=0"],
    "async-with-state": ["round.mode=async", *WITH_STATE],
    "bounded": ["round.staleness=3"],
    "median-with-state": ["round.staleness=3", "server.aggregate=median", *WITH_STATE],
    "async": ["round.mode=async"],
    "private": ["privacy={clip=1, noise_multiplier=0.1}"],
}
REPEATABLE = [
    "rounds.csv",
    "participation.csv",
    "sampler.csv",
    "training_perf.json",
    "training_perf",
    "model.safetensors",
]
FAULTS = [
    "kill aggregator",
    "kill aggregator",
    "terminate aggregator",
    "kill learner",
    "freeze learner",
    "kill shard",
    "kill shard",
    "freeze shard",
]
# A run starts a lost shard again this often, and fails at the next loss.
RESTARTS = 3


def children_of(pid: int, role: str) -> list[int]:
    """The learners or the shards that an aggregator has started."""
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [int(child) for child in children if f"\0{role}\0" in Path(f"/proc/{child}/cmdline").read_text()]
    return []


def strike(process: "subprocess.Popen[bytes]", fault: str, rng: random.Random) -> bool:
    """Returns whether the fault found its target."""
    action, role = fault.split()
    targets = [process.pid] if role == "aggregator" else children_of(process.pid, role)
    if not targets or process.poll() is not None:
        return False
    target = rng.choice(targets)
    with contextlib.suppress(ProcessLookupError):
        if action == "freeze":
            os.kill(target, signal.SIGSTOP)
            # Some learners thaw before their work goes to another, and some answer after it has.
            time.sleep(rng.uniform(0.5, 5))
            os.kill(target, signal.SIGCONT)
        else:
            os.kill(target, signal.SIGKILL if action == "kill" else signal.SIGTERM)
    if role == "aggregator":
        process.wait(timeout=600)
    return True


def is_explained(code: int, log: str, faults: list[str]) -> bool:
    """Whether these faults may end a run in this way. A signal that comes before its handler kills."""
    if faults.count("kill shard") > RESTARTS and "is not started again" in log:
        return True
    if faults[-1:] == ["kill aggregator"]:
        return code == -signal.SIGKILL
    # A run that is terminated just after it has lost a shard names that as its reason.
    reasons = ["interrupted", "error: lost the shard"] if "kill shard" in faults else ["interrupted"]
    has_reason = any(reason in log for reason in reasons)
    return faults[-1:] == ["terminate aggregator"] and (code == -signal.SIGTERM or has_reason)


def disturbed_run(start: list[str], out: Path, budget: int, seconds: float, rng: random.Random) -> list[str]:
    """Takes one run to its end under at most `budget` faults, and returns those that struck."""
    struck: list[str] = []
    # With a checkpoint after every round, many kills land in the middle of a write.
    start = [*start, "--set", f"checkpoint.every_s={rng.choice([0, 0, 0.1, 1000])}", "--out", str(out)]
    while True:
        command = [start[0], "resume", str(out)] if (out / "config.toml").exists() else start
        before = len(struck)
        with tempfile.TemporaryFile("w+") as log:
            counts = [f"--learners={rng.randint(2, 3)}", f"--shards={rng.randint(1, 4)}"]
            process = subprocess.Popen([*command, *counts], stdout=log, stderr=log)
            while len(struck) < budget and process.poll() is None:
                time.sleep(rng.uniform(0, seconds / 5))
                fault = rng.choice(FAULTS)
                struck += [fault] if strike(process, fault, rng) else []
            code = process.wait(timeout=600)
            log.seek(0)
            text = log.read()
        if "passing over" in text or code != 0 and not is_explained(code, text, struck[before:]):
            sys.exit(f"{out.name} ended with {code} after {struck}:\n{text}")
        if code == 0:
            return struck


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    struck: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "faults.toml").write_text(CONFIG)
        seconds: dict[str, float] = {}
        for number, mode in enumerate(itertools.cycle(MODES), 1):
            if len(struck) >= args.faults:
                break
            start = [args.binary, "run", str(root / "faults.toml"), *(f"--set={setting}" for setting in MODES[mode])]
            if mode not in seconds:
                began = time.monotonic()
                subprocess.run([*start, "--out", root / mode], check=True, capture_output=True)
                seconds[mode] = time.monotonic() - began
            out = root / f"{mode}-{number}"
            faults = disturbed_run(start, out, min(5, args.faults - len(struck)), seconds[mode], rng)
            for name in REPEATABLE:
                if (out / name).read_bytes() != (root / mode / name).read_bytes():
                    sys.exit(f"{out.name}: {name} differs after {faults}")
            print(f"{out.name}: the same bytes after {', '.join(faults) or 'no fault'}", flush=True)
            struck += faults
    print(f"{len(struck)} faults changed no byte: {dict(collections.Counter(struck))}")


if __name__ == "__main__":
    main()
