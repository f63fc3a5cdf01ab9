#!/usr/bin/env python3
"""Times rounds whose transfers dominate them, with 1 shard and with several, on hosts whose links are capped.

    sudo scripts/time_shards.py target/release/fedclock

The aggregator, each learner and each shard get a network namespace of their own, and all hang on one bridge. `tc tbf`
caps each host's link in both directions. The bridge is in a new namespace too, so the machine's own network is not
touched. It needs Linux, root, and the packages iproute2 and util-linux.
"""

import argparse
import contextlib
import csv
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The model has 5.0 million parameters, which are 20 MB.
CONFIG = """
rounds = 6
data = { source = "synthetic", clients = 40 }
model.layers = [
    { type = "linear", features = 2200 }, { type = "relu" },
    { type = "linear", features = 2200 }, { type = "relu" },
    { type = "linear", features = 10 },
]
client = { steps = 1, learning_rate = 0.01 }
round.participants = 8
server.optimizer = "yogi"
eval.every = 1000
"""
PORT = 7070
INSIDE = "TIME_SHARDS_INSIDE"


@dataclass(frozen=True)
class Host:
    address: str
    # The words in front of a command that run it on this host.
    prefix: list[str]


@dataclass(frozen=True)
class Trial:
    round_s: float
    whole_s: float
    model: bytes


def run(line: str, prefix: list[str] | None = None) -> None:
    subprocess.run([*(prefix or []), *line.split()], check=True)


@contextlib.contextmanager
def running(command: list[str], log: Path | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    with open(log or os.devnull, "ab") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.kill()


def add_host(stack: contextlib.ExitStack, number: int, mbit: int) -> Host:
    # A namespace lives for as long as a process is in it.
    keeper = stack.enter_context(running(["unshare", "--net", "sleep", "infinity"]))
    while os.readlink(f"/proc/{keeper.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.01)
    host = Host(f"10.0.0.{number}", ["nsenter", f"--net=/proc/{keeper.pid}/ns/net"])
    cap = f"root tbf rate {mbit}mbit burst 256kb latency 100ms"
    run(f"ip link add port{number} type veth peer name eth0 netns {keeper.pid}")
    run(f"ip link set port{number} master switch up")
    run(f"tc qdisc add dev port{number} {cap}")
    run(f"ip address add {host.address}/24 dev eth0", host.prefix)
    run("ip link set eth0 up", host.prefix)
    run(f"tc qdisc add dev eth0 {cap}", host.prefix)
    return host


def trial(binary: str, aggregator: Host, learners: list[Host], shards: list[Host]) -> Trial:
    """With no `shards`, the aggregator keeps the model."""
    address = f"{aggregator.address}:{PORT}"
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        config = Path(folder, "shards.toml")
        config.write_text(CONFIG)
        log = Path(folder, "log")
        out = Path(folder, "run")
        for host in learners:
            flags = ["--connect", address, "--threads=1", "--device=cpu"]
            stack.enter_context(running([*host.prefix, binary, "learner", *flags], log))
        for host in shards:
            stack.enter_context(running([*host.prefix, binary, "shard", "--connect", address], log))
        flags = ["--listen", address, f"--shards={max(1, len(shards))}", f"--out={out}", "-v"]
        began = time.monotonic()
        code = stack.enter_context(running([*aggregator.prefix, binary, "aggregator", str(config), *flags], log)).wait()
        whole_s = time.monotonic() - began
        if code != 0 or log.read_text().count("over TLS") != len(learners) + len(shards):
            sys.exit(f"the run ended with {code}, or not every host joined it over TLS:\n{log.read_text()}")
        with (out / "timing.csv").open() as table:
            rows = list(csv.DictReader(table))
        # The learners have the first round's model already, from the evaluation before it.
        seconds = [sum(float(row[f"{part}_s"]) for part in ("schedule", "train", "step", "write")) for row in rows[1:]]
        return Trial(statistics.median(seconds), whole_s, (out / "model.safetensors").read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--learners", type=int, default=4)
    parser.add_argument("--shards", type=int, nargs="+", default=[2, 4], help="the counts to set against 1")
    parser.add_argument("--mbit", type=int, default=200, help="the cap on each link")
    args = parser.parse_args()
    if INSIDE not in os.environ:
        environment = {**os.environ, INSIDE: "1", "FEDCLOCK_TOKEN": secrets.token_hex()}
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], environment)

    run("ip link add switch up type bridge")
    with contextlib.ExitStack() as stack:
        count = 1 + args.learners + max(args.shards)
        aggregator, *others = [add_host(stack, number, args.mbit) for number in range(1, count + 1)]
        learners = others[: args.learners]
        spare = others[args.learners :]
        single = trial(args.binary, aggregator, learners, [])
        print(f"1 shard: {single.round_s:.2f} s a round, {single.whole_s:.0f} s in all", flush=True)
        for shards in args.shards:
            sharded = trial(args.binary, aggregator, learners, spare[:shards])
            if sharded.model != single.model:
                sys.exit(f"the model differs with {shards} shards")
            figures = f"{sharded.round_s:.2f} s a round, {sharded.whole_s:.0f} s in all"
            print(f"{shards} shards: {figures}; rounds are {single.round_s / sharded.round_s:.2f} times as fast")


if __name__ == "__main__":
    main()
