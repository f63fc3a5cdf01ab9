#!/usr/bin/env python3
"""Time fedclock's CPU rounds beside PyTorch's, in turns on an otherwise idle machine, and print the ratios.

A ratio is the peer's time over fedclock's.

pip install torch numpy
cargo build --release
scripts/compare_peers.py

With --python fedclock trains the peers' own PyTorch model in Python workers, which also needs msgpack.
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

HERE = Path(__file__).resolve().parent
PEERS = ("loop", "loop-nhwc", "vmap")
# The rounds to time in each turn.
ROUNDS = {"mlp": 10, "lenet": 3, "cnn": 1, "odd": 3}


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def time_fedclock(binary: Path, workload: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        case = (f"--workloads={workload}", "--modes=sync", "--learners=1", "--device=cpu")
        output(binary, "bench", *case, "--trials=1", f"--rounds={ROUNDS[workload]}", "--seconds=0", "--out", out)
        if json.loads((Path(out) / "manifest.json").read_text())["data"] is None:
            print("Fashion-MNIST is not installed, so fedclock ran on noise", file=sys.stderr)
        return float(next(csv.DictReader((Path(out) / "trials.csv").read_text().splitlines()))["round_s"])


def time_python_model(binary: Path, workload: str) -> float:
    """The benchmark's round, after one that warms up."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "round.toml"
        config.write_text(f"""
            rounds = {1 + ROUNDS[workload]}
            data = {{ source = "fashion-mnist", clients = 600 }}
            model = {{ python = {json.dumps(f"{HERE}/torch_round.py:build")}, args.name = "{workload}" }}
            client = {{ steps = 5, batch_size = 20, learning_rate = 0.05 }}
            round = {{ participants = 100, overcommit = 1 }}
            eval.every = 1000
            python.interpreter = {json.dumps(sys.executable)}
        """)
        output(binary, "run", config, "--device=cpu", "--out", Path(folder) / "run")
        rows = list(csv.DictReader((Path(folder) / "run/timing.csv").read_text().splitlines()))
        return statistics.median(float(row["wall_s"]) for row in rows[1:])


def time_peer(script: Path, peer: str, workload: str) -> float:
    last_line = output(sys.executable, script, peer, workload, f"--rounds={ROUNDS[workload]}").splitlines()[-1]
    return float(json.loads(last_line)["median_round_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/fedclock")
    parser.add_argument("--workloads", nargs="+", choices=ROUNDS, default=list(ROUNDS))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--script", type=Path, default=HERE / "torch_round.py", help="one with the same interface")
    parser.add_argument("--peers", nargs="+", default=PEERS, help="which of that script's peers to time")
    parser.add_argument("--python", action="store_true", help="time fedclock on the PyTorch model, not the built-in")
    args = parser.parse_args()
    time_ours = time_python_model if args.python else time_fedclock

    print(f"{'workload':9}{'peer':11}{'round s':>9}{'range':>17}{'ratio':>8}")
    for workload in args.workloads:
        seconds: dict[str, list[float]] = defaultdict(list)
        for _ in range(args.turns):
            seconds["fedclock"].append(time_ours(args.binary, workload))
            for peer in args.peers:
                seconds[peer].append(time_peer(args.script, peer, workload))
        medians = {name: statistics.median(times) for name, times in seconds.items()}
        fastest = min(args.peers, key=lambda peer: medians[peer])
        for name, times in seconds.items():
            span, ratio = f"{min(times):.3f}-{max(times):.3f}", medians[name] / medians["fedclock"]
            mark = "  fastest peer" if name == fastest else ""
            print(f"{workload:9}{name:11}{medians[name]:9.4f}{span:>17}{ratio:8.2f}{mark}", flush=True)


if __name__ == "__main__":
    main()
