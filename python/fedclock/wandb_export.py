"""Hands runs to Weights & Biases through its own client. `fedclock export wandb` runs this module."""

import csv
import json
import os
import sys
from pathlib import Path
from typing import Any


def figures_by_round(run: Path) -> dict[int, dict[str, float]]:
    """The evaluations, rounds and sampler gauges, under the names that the TensorBoard export gives them."""
    history = run / "training_perf.json"
    groups = {"eval": json.loads(history.read_bytes())["perf"] if history.exists() else []}
    for group, table in [("round", run / "rounds.csv"), ("sampler", run / "sampler.csv")]:
        # What follows the last line end is a row that is half written.
        groups[group] = csv.DictReader(table.read_text("utf-8").split("\n")[:-1] if table.exists() else [])
    rounds: dict[int, dict[str, float]] = {}
    for group, rows in groups.items():
        for row in rows:
            figures = rounds.setdefault(int(row.pop("round")), {})
            for key, value in row.items():
                if value not in (None, ""):
                    figures["clock" if key == "clock" else f"{group}/{key}"] = float(value)
    return dict(sorted(rounds.items()))


def export(wandb: Any, run: Path, config: dict[str, Any], request: dict[str, Any]) -> None:
    rounds, folder = figures_by_round(run), Path(request["folder"])
    # The client would otherwise record this machine and this process, which are not those of the run.
    settings = wandb.Settings(
        console="off",
        disable_code=True,
        disable_git=True,
        quiet=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
    )
    with wandb.init(
        project=request["project"],
        entity=request["entity"],
        group=None if run == folder else folder.resolve().name,
        name=run.resolve().name,
        config=config,
        mode="offline" if request["offline"] else None,
        settings=settings,
    ) as target:
        target.define_metric("eval/*", step_metric="clock")
        for number, figures in rounds.items():
            target.log(figures, step=number)


def main() -> int:
    """The one argument is a JSON file with the command's options, and `runs`: a list of [folder, settings]."""
    request = json.loads(Path(sys.argv[1]).read_bytes())
    # This one switch covers the client's telemetry too, and is read as it is imported.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        import wandb
    except ImportError:
        print(f"The client is missing. Install it with: {sys.executable} -m pip install wandb", file=sys.stderr)
        return 2
    for run, config in request["runs"]:
        try:
            export(wandb, Path(run), config, request)
        except (wandb.Error, OSError, ValueError, KeyError, TypeError) as error:
            print(f"{run}: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
