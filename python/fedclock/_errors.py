"""The exceptions of `run`, `resume`, `replay` and `compare`."""

from pathlib import Path


class Error(Exception):
    """fedclock could not do what it was asked to. `path` is the folder of the run or comparison, if it has one."""

    # Tracebacks show the name that users import.
    __module__ = "fedclock"

    def __init__(self, message: str, path: Path | None = None) -> None:
        super().__init__(message)
        self.path = path


class InputError(Error, ValueError):
    """An argument, the config or an input file is bad. The command would exit with 2."""

    __module__ = "fedclock"


class RunError(Error, RuntimeError):
    """A run began but did not finish, and `load(error.path)` reads its rounds so far. The command would exit with 1."""

    __module__ = "fedclock"
