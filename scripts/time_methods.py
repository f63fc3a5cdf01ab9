#!/usr/bin/env python3
"""Time a round of each method beside a round of the plain mean, in turns on an otherwise idle machine.

In a round 100 of 600 Fashion-MNIST clients each take five steps of batch 20 on the `mlp` preset. A ratio is the
median over the turns of a method's time over the plain mean's in the same turn.

    cargo build --release
    scripts/time_methods.py

--pfl adds pfl-research's private round, which needs `pip install torch pfl`.
"""

import argparse
import csv
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compare_peers import HERE, output

# The first rounds are not timed. After them most clients have a state, as they do in a long run.
WARM_ROUNDS, TIMED_ROUNDS = 15, 25
CONFIG = f"""
rounds = {WARM_ROUNDS + TIMED_ROUNDS}
data = {{ source = "fashion-mnist", clients = 600 }}
model.preset = "mlp"
client = {{ steps = 5, batch_size = 20, learning_rate = 0.05 }}
round = {{ participants = 100, overcommit = 1 }}
eval.every = 1000
"""
METHODS = {
    "mean": [],
    "private": ["privacy={clip=0.1, noise_multiplier=1}"],
    "top-k": ["compression.upload=top-k"],
    "top-k-feedback": ["compression={upload='top-k', error_feedback=true}"],
    "random-k": ["compression.upload=random-k"],
    "quantize": ["compression.upload=quantize"],
    "scaffold": ["client.algorithm=scaffold"],
    **{
        rule: [f"server.aggregate={rule}"] for rule in ("median", "trimmed-mean", "fednova", "krum", "geometric-median")
    },
}


def time_round(binary: Path, settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config, run = Path(folder) / "round.toml", Path(folder) / "run"
        config.write_text(CONFIG)
        output(binary, "run", config, *(f"--set={setting}" for setting in settings), "--device=cpu", "--out", run)
        rows = list(csv.DictReader((run / "timing.csv").read_text().splitlines()))
        return statistics.median(float(row["wall_s"]) for row in rows[WARM_ROUNDS:])


def time_pfl() -> float:
    return float(json.loads(output(sys.executable, HERE / "pfl_round.py").splitlines()[-1])["median_round_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/fedclock")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--pfl", action="store_true", help="also time pfl-research's private round")
    parser.add_argument("--other", type=Path, help="also time the plain mean with this other build")
    args = parser.parse_args()
    timers: dict[str, Callable[[], float]] = {
        name: partial(time_round, args.binary, METHODS[name]) for name in ["mean", *args.methods]
    }
    if args.other:
        timers["mean, other build"] = partial(time_round, args.other, [])
    if args.pfl:
        timers["private, pfl"] = time_pfl

    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.turns):
        for name, timer in timers.items():
            seconds[name].append(timer())
    print(f"{'method':19}{'round s':>9}{'range':>15}{'ratio':>8}")
    for name, times in seconds.items():
        ratio = statistics.median(own / plain for own, plain in zip(times, seconds["mean"], strict=True))
        print(f"{name:19}{statistics.median(times):9.4f}{f'{min(times):.3f}-{max(times):.3f}':>15}{ratio:8.2f}")


if __name__ == "__main__":
    main()
