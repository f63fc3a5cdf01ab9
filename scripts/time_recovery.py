#!/usr/bin/env python3
"""Measures what checkpoints cost a run, and how long it takes to go on after `kill -9`.

    scripts/time_recovery.py target/release/fedclock configs/fashion-oort.toml

Further arguments go to `fedclock run`. The run must be long enough for a checkpoint on the timer.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 3


def seconds_until(command: list[str], text: str) -> float:
    """Kills the command as soon as it has logged `text`."""
    began = time.monotonic()
    with subprocess.Popen([*command, "-vv"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        if not any(text in line for line in process.stderr or []):
            sys.exit(f"{command} ended before it logged {text!r}")
        process.kill()
    return time.monotonic() - began


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    binary, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        whole, killed = Path(folder, "whole"), Path(folder, "killed")
        run = [binary, "run", *arguments, "--out"]
        log = subprocess.run([*run, str(whole), "-vv"], check=True, capture_output=True, text=True).stderr
        costs = [float(seconds) for seconds in re.findall(r"wrote a checkpoint.* seconds=(\S+)", log)]
        wall_s = json.loads((whole / "manifest.json").read_text())["wall_s"]
        size = max(path.stat().st_size for path in (whole / "checkpoints").iterdir()) / 2**20
        print(f"{len(costs)} checkpoints of {size:.1f} MiB took {sum(costs):.3f} s of {wall_s:.1f} s: ", end="")
        print(f"{sum(costs) / wall_s:.2%}")
        seconds_until([*run, str(killed)], "wrote a checkpoint")
        recoveries = [seconds_until([binary, "resume", str(killed)], " from round ") for _ in range(TRIALS)]
        print(f"resume is training again after {statistics.median(recoveries):.2f} s")


if __name__ == "__main__":
    main()
