"""`run`, `resume`, `replay` and `compare`: each calls the command of its name, and loads the results."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ._errors import InputError
from ._process import execute
from ._settings import METHODS, TUNE, Speller
from ._tables import Tables, load
from ._variants import parse_toml

FilePath = str | os.PathLike[str]
Settings = Mapping[str, Any]
Device = Literal["auto", "cpu", "cuda"]


def run(
    config: FilePath | Settings,
    *,
    set: Settings | None = None,
    out: FilePath | None = None,
    learners: int | None = None,
    threads: int | None = None,
    shards: int | None = None,
    device: Device | None = None,
    web: bool = False,
    slurm: bool = False,
    quiet: bool = False,
) -> Tables:
    """Runs an experiment, and returns its tables.

    Args:
        config: The path of a TOML file, or a dict of the same settings, nested or with dotted keys. The `python` of
            `model`, `data`, `sampler`, `server` and `client` may be an object, such as a class of this notebook. The
            run stores it.
        set: Settings to change, such as `{"rounds": 20, "sampler.policy": "oort"}`.
        out: The folder for the results. The default is a new one under `runs/`.
        learners: How many processes train. No result depends on it.
        threads: How many threads each learner has. No result depends on it.
        shards: How many processes each keep a slice of the model. No result depends on it.
        device: What the learners compute on.
        web: Serve a dashboard while it runs.
        slurm: Inside a Slurm allocation, start the learners and the shards on its nodes.
        quiet: Show no progress and no summary. Warnings and what your own code prints still show.

    Raises:
        InputError: An argument, the config or an input file is bad.
        RunError: The run did not finish. The exception's `path` is its folder.
        KeyboardInterrupt: It was interrupted, and has saved a checkpoint for `resume`.
    """
    options = _options(out=out, learners=learners, threads=threads, shards=shards, device=device, web=web, slurm=slurm)
    return _start("run", config, options, set, None, quiet)


def resume(
    run: FilePath | Tables,
    *,
    rounds: int | None = None,
    set: Settings | None = None,
    accept_changes: bool = False,
    learners: int | None = None,
    threads: int | None = None,
    shards: int | None = None,
    device: Device | None = None,
    web: bool = False,
    slurm: bool = False,
    listen: int | str | None = None,
    token_file: FilePath | None = None,
    quiet: bool = False,
) -> Tables:
    """Goes on with a run that was interrupted or killed, or extends one that has finished, and returns its tables.

    The arguments that are not listed here, and the exceptions, are those of `fedclock.run`.

    Args:
        run: The run's folder, or the tables that `run` or `load` returned.
        rounds: Run to this many rounds in all.
        set: Changes of the settings under `stop` and `checkpoint`, or the new path of a file that has moved.
        accept_changes: Go on although an input file or the kind of processor has changed.
        listen: Start no learners or shards, and wait for them at this port or "HOST:PORT".
        token_file: The file with the secret that those learners must have.
    """
    options = _options(rounds=rounds, accept_changes=accept_changes, listen=listen, token_file=token_file)
    options += _options(learners=learners, threads=threads, shards=shards, device=device, web=web, slurm=slurm)
    options += Speller(folder=None).changes(set or {}, {}, {})
    folder = run.path if isinstance(run, Tables) else run
    return load(execute(["resume", *options, "--", _path(folder)], "", quiet))


def replay(
    config: FilePath | Settings, *, set: Settings | None = None, out: FilePath | None = None, quiet: bool = False
) -> Tables:
    """Runs the clock, the profiles and the sampler without training, and returns the tables.

    The arguments and the exceptions are those of `fedclock.run`.
    """
    return _start("replay", config, _options(out=out), set, None, quiet)


def compare(
    config: FilePath | Settings,
    *,
    methods: Mapping[str, Settings] | None = None,
    tune: Settings | None = None,
    vary: Settings | None = None,
    seeds: int | None = None,
    target: float | None = None,
    metric: str | None = None,
    set: Settings | None = None,
    out: FilePath | None = None,
    learners: int | None = None,
    threads: int | None = None,
    device: Device | None = None,
    web: bool = False,
    slurm: bool = False,
    sbatch: str | Sequence[str] = (),
    quiet: bool = False,
) -> Tables:
    """Runs variants of an experiment over the same seeds, and returns `summary` and the joined tables of the runs.

    The same call again skips the runs that have ended, and resumes the others. The arguments that are not listed here,
    and the exceptions, are those of `fedclock.run`.

    Args:
        methods: The settings of each method under its name, the baseline's first: `{"FedAvg": {}, "Oort":
            {"sampler.policy": "oort"}}`. A method may have objects, and a `tune` of its own. They take the place of the
            config's `[methods]`.
        tune: The values to try for every method: `{"client.learning_rate": [0.02, 0.05, 0.1]}`. It takes the place of
            the config's `study.tune`. The table `tuning` then has each trial.
        vary: The values of each setting, the baseline's first: `{"sampler.policy": ["random", "oort"]}`. Several
            settings make a grid. Objects are labelled with their names, or as in `{"model.python": {"wide": model}}`.
        seeds: How many seeds each variant runs with. The default is `study.seeds`, or else 5.
        target: The value of the metric to reach. The default is the best that all runs reach.
        metric: What to compare by, such as "loss" or "perplexity". The default is the top-1 accuracy in percent.
        out: The folder for the results. The default is one under `runs/` that is named after the settings.
        slurm: Submit the runs to Slurm as a job array, and wait for them.
        sbatch: Options for sbatch, such as `["--time=2:00:00"]`.
    """
    options = _options(seeds=seeds, target=target, metric=metric, out=out)
    options += _options(learners=learners, threads=threads, device=device, web=web, slurm=slurm)
    for option in [sbatch] if isinstance(sbatch, str) else sbatch:
        options.append(f"--sbatch={option}")
    study = {key: value for key, value in [(METHODS, methods), (TUNE, tune)] if value is not None}
    return _start("compare", config, options, {**study, **(set or {})} if study else set, vary, quiet)


def _start(
    subcommand: str,
    config: FilePath | Settings,
    options: list[str],
    changes: Settings | None,
    vary: Settings | None,
    quiet: bool,
) -> Tables:
    """Calls a command that takes a config."""
    # Jupyter leaves this function out of tracebacks, where it would only push the command's message down.
    __tracebackhide__ = True
    # Each run copies the stored objects, so they are needed here only until the command ends.
    with tempfile.TemporaryDirectory(prefix="fedclock-") as objects:
        speller = Speller(Path(objects))
        known_settings = config if isinstance(config, Mapping) else {}
        arguments = [subcommand, *options, *speller.changes(changes or {}, vary or {}, known_settings)]
        if isinstance(config, Mapping):
            config_text = speller.config(config)
            config_path = "-"
        else:
            config_text = ""
            config_path = _path(config)
        if speller.has_stored_objects:
            if "attach" in {**_top_level_of(config), **(changes or {}), **(vary or {})}:
                raise InputError(
                    "attach cannot be set beside an object, since the run attaches the stored objects. The config.toml "
                    "of a run that had objects sets it too; start from the dict or the file that made that run"
                )
            arguments.append(f"--set=attach={objects}")
        return load(execute([*arguments, "--", config_path], config_text, quiet))


def _top_level_of(config: FilePath | Settings) -> Settings:
    """The keys and sections of a config. A file that cannot be read has none, and the command will say why."""
    if isinstance(config, Mapping):
        return config
    try:
        return parse_toml(Path(_path(config)).read_text("utf-8-sig"))
    except (OSError, UnicodeError):
        return {}


def _options(**values: object) -> list[str]:
    """The command's options of these names. One that is None or False is left out."""
    options = []
    for name, value in values.items():
        option = "--" + name.replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            options.append(option)
        elif name in ("out", "token_file"):
            options.append(f"{option}={_path(value)}")
        else:
            options.append(f"{option}={value}")
    return options


def _path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{path!r:.80} is not a path")
    return os.path.expanduser(path)
