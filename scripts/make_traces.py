"""Writes device traces of the size of FedScale's, as pickles, JSON and CSV, for timing `fedclock profiles`.

Usage: python scripts/make_traces.py FOLDER    (needs numpy; writes about 500 MB)
"""

import json
import pickle
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

CAPACITY_ROWS = 500_000
AVAILABILITY_ROWS = 108_000
MEAN_INTERVALS = 63
DAY_S = 86_400


def save(stem: Path, trace: object, header: str, rows: Iterable[str]) -> None:
    stem.with_suffix(".pkl").write_bytes(pickle.dumps(trace, protocol=3))
    stem.with_suffix(".json").write_text(json.dumps(trace))
    with stem.with_suffix(".csv").open("w") as table:
        table.write(header)
        table.writelines(rows)


def capacity(folder: Path, rng: np.random.Generator) -> None:
    """The values are numpy scalars, as in the real trace."""
    speeds = zip(
        rng.integers(15, 200, CAPACITY_ROWS).astype(float), rng.lognormal(8.8, 1.1, CAPACITY_ROWS), strict=True
    )
    trace = {client: {"computation": ms, "communication": kbps} for client, (ms, kbps) in enumerate(speeds, 1)}
    rows = (f"{client},{row['computation']},{row['communication']}\n" for client, row in trace.items())
    save(folder / "capacity", trace, "client,computation,communication\n", rows)


def availability(folder: Path, rng: np.random.Generator) -> None:
    trace = {}
    for client in range(1, AVAILABILITY_ROWS + 1):
        period = int(rng.integers(5, 10)) * DAY_S
        edges = np.sort(rng.integers(0, period, 2 * rng.integers(1, 2 * MEAN_INTERVALS))).tolist()
        trace[client] = {"active": edges[::2], "inactive": edges[1::2], "finish_time": period, "model": "phone"}
    rows = (
        f"{client},{start},{end},{row['finish_time']}\n"
        for client, row in trace.items()
        for start, end in zip(row["active"], row["inactive"], strict=True)
    )
    save(folder / "availability", trace, "client,start,end,period\n", rows)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    capacity(folder, rng)
    availability(folder, rng)


if __name__ == "__main__":
    main()
