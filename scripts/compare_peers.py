#!/usr/bin/env python3
"""Time fedclock's CPU rounds beside PyTorch's and JAX's, in turns on an otherwise idle machine, and print the ratios.

fedclock is given the peers' own PyTorch module. A ratio is the peer's time over fedclock's in the same turn.

pip install torch jax numpy msgpack
cargo build --release
scripts/compare_peers.py
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Workload(NamedTuple):
    participants: int
    # The rounds to time in each turn.
    rounds: int
    # The peers that can train it.
    peers: tuple[str, ...]


LOOPS = ("loop", "loop-nhwc")
WORKLOADS = {
    "mlp": Workload(100, 20, ("loop", "vmap", "jax")),
    "lenet": Workload(100, 5, (*LOOPS, "vmap")),
    "cnn": Workload(100, 2, (*LOOPS, "vmap")),
    "resnet20": Workload(20, 2, (*LOOPS, "vmap")),
    "mobile": Workload(20, 3, LOOPS),
    "lstm": Workload(20, 3, LOOPS),
    "odd": Workload(100, 3, (*LOOPS, "vmap")),
    "resnet18": Workload(20, 1, LOOPS),
}


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def time_fedclock(args: argparse.Namespace, name: str) -> float:
    """The median round of a whole run, without the first round, which warms up."""
    workload = WORKLOADS[name]
    function = f"{args.models.resolve()}:{name}" if args.models else f"{HERE}/torch_round.py:build"
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "round.toml"
        config.write_text(f"""
            rounds = {1 + workload.rounds}
            data = {{ source = "fashion-mnist", clients = 600 }}
            client = {{ steps = 5, batch_size = 20, learning_rate = 0.05 }}
            round = {{ participants = {workload.participants}, overcommit = 1 }}
            eval.every = 1000
            python.interpreter = {json.dumps(sys.executable)}
            model.python = {json.dumps(function)}
            model.engine = "{args.engine}"
            {"" if args.models else f"model.args.name = {json.dumps(name)}"}
        """)
        output(args.binary, "run", config, "--device=cpu", "--out", Path(folder) / "run")
        rows = list(csv.DictReader((Path(folder) / "run/timing.csv").read_text().splitlines()))
        return statistics.median(float(row["wall_s"]) for row in rows[1:])


def time_peer(args: argparse.Namespace, peer: str, name: str) -> float:
    workload = WORKLOADS[name]
    command = [args.jax] if peer == "jax" else [args.script, peer, name, f"--cohort={workload.participants}"]
    last_line = output(sys.executable, *command, f"--rounds={workload.rounds}").splitlines()[-1]
    return float(json.loads(last_line)["median_round_s"])


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/fedclock")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:6])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--engine", choices=["native", "pytorch"], default="native", help="fedclock's model.engine")
    parser.add_argument("--peers", nargs="+", help="time only these, on the workloads that they can train")
    parser.add_argument("--script", type=Path, default=HERE / "torch_round.py", help="one with the same interface")
    parser.add_argument("--jax", type=Path, default=HERE / "jax_round.py", help="one with the same interface")
    parser.add_argument("--models", type=Path, help="a file for fedclock with a function for each workload")
    args = parser.parse_args()

    print(f"{'workload':10}{'peer':11}{'round s':>24}{'ratio':>20}")
    for name in args.workloads:
        peers = [peer for peer in WORKLOADS[name].peers if args.peers is None or peer in args.peers]
        ours: list[float] = []
        theirs: dict[str, list[float]] = defaultdict(list)
        for _ in range(args.turns):
            ours.append(time_fedclock(args, name))
            for peer in peers:
                theirs[peer].append(time_peer(args, peer, name))
        print(f"{name:10}{'fedclock':11}{spread(ours, 3):>24}")
        fastest = min(peers, key=lambda peer: statistics.median(theirs[peer]), default=None)
        for peer, times in theirs.items():
            ratios = [time / own for time, own in zip(times, ours, strict=True)]
            mark = "  fastest peer" if peer == fastest else ""
            print(f"{name:10}{peer:11}{spread(times, 3):>24}{spread(ratios, 2):>20}{mark}", flush=True)


if __name__ == "__main__":
    main()
