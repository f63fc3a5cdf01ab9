#!/usr/bin/env python3
"""Prints how many copies of a large model a run holds at its peak, in all its processes together. It needs Linux.

    scripts/model_memory.py target/release/fedclock

The model has 25 million parameters, the server steps with Yogi, and one learner has two threads. Each run writes a
checkpoint after every round, and is then resumed for one more round.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from peak_memory import peak_memory

CONFIG = """
rounds = 3
data = { source = "synthetic", clients = 200 }
model.layers = [
    { type = "linear", features = 4965 }, { type = "relu" },
    { type = "linear", features = 4965 }, { type = "relu" },
    { type = "linear", features = 10 },
]
client = { steps = 2, learning_rate = 0.01 }
server.optimizer = "yogi"
checkpoint.every_s = 0
eval.every = 1000
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--participants", type=int, nargs="+", default=[10, 50, 100])
    args = parser.parse_args()
    for participants in args.participants:
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "large.toml")
            config.write_text(CONFIG)
            out = Path(folder, "run")
            commands = {
                "run": ["run", str(config), f"--set=round.participants={participants}", f"--out={out}"],
                "resume": ["resume", str(out), "--rounds=4"],
            }
            for name, words in commands.items():
                command = [args.binary, *words, "--threads=2", "--device=cpu"]
                peak = peak_memory(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                model_mib = 4 * json.loads((out / "manifest.json").read_text())["parameters"] / 2**20
                copies = peak.total_mib / model_mib
                print(f"{participants} participants, {name}: {peak.total_mib:.0f} MiB, {copies:.1f} copies", flush=True)


if __name__ == "__main__":
    main()
