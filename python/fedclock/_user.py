"""Loading and calling the user's code, and reporting what goes wrong in it."""

import inspect
import random
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# In characters, well within the smallest limit on a frame.
MESSAGE_LIMIT = 100_000

_modules: dict[Path, ModuleType] = {}


class Refusal(Exception):
    """The user's code broke one of the rules, which no traceback would explain."""


class StoredObject:
    """An object of a notebook, as a function that makes the model, the data or the policy."""

    def __init__(
        self, make: Callable[..., object], given: list[str], definitions: dict[str, Any], is_built: bool = False
    ) -> None:
        # `inspect.signature` follows this attribute.
        self.__wrapped__ = make
        # The keywords that a functools.partial has values for already.
        self.given = given
        # Its classes and functions. No module holds them, so a checkpoint refers to them by these names.
        self.definitions = definitions
        # Whether the user gave the thing itself, and not a class or function that makes it.
        self.is_built = is_built

    def __call__(self, **arguments: object) -> object:
        return self.__wrapped__(**arguments)


@dataclass
class Hook:
    """A function or class in one of the user's files, and the keyword arguments that the config gives it."""

    section: str
    file: str
    name: str
    args: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def call(self, offers: Mapping[str, Callable[[], object]]) -> Any:
        """Calls it with its `args`, and with those of `offers` that it has a parameter for."""
        target = self._target()
        if isinstance(target, StoredObject) and target.is_built and self.args:
            raise Refusal(f"{self.name} is built already, so {self.section}.args has no use; pass its class instead")
        signature = inspect.signature(target)
        arguments = {name: offers[name]() for name in self.taken(offers)} | self.args
        try:
            signature.bind(**arguments)
        except TypeError as cause:
            offered = f"{', '.join(offers)}, and " if offers else ""
            advice = f"It may take {offered}what {self.section}.args gives"
            if self.section == "sampler" and "available" in signature.parameters:
                advice = "A policy is a class with a method select(self, round, count, available, clock)"
            raise Refusal(f"cannot call {self}: {cause}. {advice}") from None
        return target(**arguments)

    def taken(self, offers: Iterable[str]) -> list[str]:
        """Those of `offers` that it has a parameter for, unless the user gives that parameter a value."""
        target = self._target()
        given = [*self.args, *target.given] if isinstance(target, StoredObject) else list(self.args)
        return [name for name in inspect.signature(target).parameters if name in offers and name not in given]

    def definitions(self) -> dict[str, object]:
        """The classes and functions that pickle cannot find by their own names, under the names to use for them."""
        target = self._target()
        return target.definitions if isinstance(target, StoredObject) else {}

    def _target(self) -> Any:
        module = _import(Path(self.file).absolute())
        target = getattr(module, self.name, None)
        if not callable(target):
            own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
            raise Refusal(f"{self.file} has no function or class `{self.name}`; it defines {', '.join(own) or 'none'}")
        return target

    def files(self) -> list[str]:
        """The files that have been imported from its folder or below, other than installed packages."""
        folder = Path(self.file).absolute().parent
        homes = [Path(entry) for entry in sys.path if Path(entry) != folder and Path(entry).is_relative_to(folder)]
        homes = [home for home in homes if home.name in ("site-packages", "dist-packages") or (home / "os.py").exists()]
        names = (vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module))
        paths = (Path(name) for name in names if isinstance(name, str) and name.startswith(str(folder)))
        own = (path for path in paths if path.is_relative_to(folder) and not any(map(path.is_relative_to, homes)))
        return sorted({str(path) for path in own if path.suffix == ".py" and path.is_file()})


def takes(signature: inspect.Signature, name: str) -> bool:
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    return takes_all or name in signature.parameters


def call_by_name(method: Callable[..., Any], offers: Mapping[str, object], owner: Hook) -> Any:
    """Calls a method of the user's with those of `offers` that it has a parameter for."""
    signature = inspect.signature(method)
    arguments = {name: value for name, value in offers.items() if takes(signature, name)}
    try:
        signature.bind(**arguments)
    except TypeError as cause:
        name = getattr(method, "__name__", "its method")
        raise Refusal(f"cannot call {name} of {owner}: {cause}. It may take {', '.join(offers)}") from None
    return method(**arguments)


def _import(path: Path) -> ModuleType:
    """Runs the file once. As a script does, it can import the files beside it."""
    if path not in _modules:
        module = ModuleType(f"_user_{path.stem}" if path.stem in sys.modules else path.stem)
        module.__file__ = str(path)
        _modules[path] = sys.modules[module.__name__] = module
        sys.path.insert(0, str(path.parent))
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return _modules[path]


def seed_globals(seed: int) -> None:
    """Seeds the global generators of Python and numpy."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def blamed_on(what: str, error: BaseException, advice: str = "") -> Refusal:
    """The same failure, with the client or the sample that it befell in front."""
    return Refusal(f"{what}: {explain(error)}\n{advice}".rstrip())


def explain(error: BaseException) -> str:
    """A refusal's own words, or else the traceback without fedclock's frames."""
    if isinstance(error, Refusal):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    own = ("<fedclock", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
    text = f"an exception in {' or '.join(map(str, _modules)) or sys.executable}:\n" + "".join(report.format()).rstrip()
    if isinstance(error, ModuleNotFoundError) and error.name:
        text += f"\nInstall the package that has `{error.name}` with `{sys.executable} -m pip install PACKAGE`"
    return text[:MESSAGE_LIMIT]
