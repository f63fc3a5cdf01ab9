#!/usr/bin/env python3
"""Runs a command, and prints the peak memory of all its processes together, in MiB. It needs Linux.

    scripts/peak_memory.py target/release/fedclock run configs/femnist.toml --learners 4

The measure is the proportional set size (PSS). It divides a page that several processes share among them, so the sum
over the processes counts each page once. The memory is sampled, so a very short peak can be missed.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

INTERVAL_S = 0.02


@dataclass(frozen=True)
class Memory:
    total_mib: float
    # The part that no file holds a copy of, and that the system therefore cannot take back when memory is short.
    anonymous_mib: float


def peak_memory(command: Sequence[str | Path], **options: Any) -> Memory:
    """Each of the two figures at its own peak. `options` go to `subprocess.Popen`, and a failed command raises."""
    total_mib = 0.0
    anonymous_mib = 0.0
    with subprocess.Popen(command, **options) as process:
        while process.poll() is None:
            sample = _memory_of_tree(process.pid)
            total_mib = max(total_mib, sample.total_mib)
            anonymous_mib = max(anonymous_mib, sample.anonymous_mib)
            time.sleep(INTERVAL_S)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Memory(total_mib, anonymous_mib)


def _memory_of_tree(root: int) -> Memory:
    kib = {"Pss:": 0, "Pss_Anon:": 0}
    for pid in _tree(root):
        for line in _process_file(pid, "smaps_rollup").splitlines():
            name, amount, *_ = line.split()
            if name in kib:
                kib[name] += int(amount)
    return Memory(kib["Pss:"] / 1024, kib["Pss_Anon:"] / 1024)


def _tree(root: int) -> list[int]:
    """The ids of a process and of all its descendants."""
    children: dict[int, list[int]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        # The state and then the parent follow the program's name, which is in brackets and may hold anything.
        fields = _process_file(pid, "stat").rpartition(")")[2].split()
        if fields:
            children.setdefault(int(fields[1]), []).append(pid)
    tree = [root]
    for pid in tree:
        tree.extend(children.get(pid, []))
    return tree


def _process_file(pid: int, name: str) -> str:
    """The text is empty if the process has ended meanwhile."""
    try:
        return Path("/proc", str(pid), name).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        peak = peak_memory(sys.argv[1:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    print(f"peak memory: {peak.total_mib:.0f} MiB, and {peak.anonymous_mib:.0f} MiB of anonymous memory")


if __name__ == "__main__":
    main()
