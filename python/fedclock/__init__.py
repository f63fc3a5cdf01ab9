"""Runs fedclock, the federated-learning simulator, and reads its results into pandas.

`run`, `resume`, `replay` and `compare` do what the commands of those names do. They return what `load` does: the
tables of a run or a comparison.
"""

from typing import TYPE_CHECKING

from ._errors import Error, InputError, RunError
from ._launches import Feedback, Plan
from ._tables import Tables, load

if TYPE_CHECKING:
    from ._commands import compare, replay, resume, run

__version__ = "0.1.1"
__all__ = [
    "Error",
    "Feedback",
    "InputError",
    "Plan",
    "RunError",
    "Tables",
    "compare",
    "load",
    "replay",
    "resume",
    "run",
]


def __getattr__(name: str) -> object:
    """Imports the commands on first use, since every worker imports this package and none needs them."""
    if name not in __all__:
        raise AttributeError(f"module 'fedclock' has no attribute {name!r}")
    from . import _commands

    return getattr(_commands, name)


def __dir__() -> list[str]:
    return __all__
