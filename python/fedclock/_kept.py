"""An object of the user's that lives as long as its run, such as a policy or a rule, and how a checkpoint saves it."""

import io
import pickle
from collections import deque
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ._user import Hook, Refusal, seed_globals

MUTABLE = (dict, list, set, deque, np.ndarray)


class Kept:
    def __init__(self, hook: Hook, seed: int, lent: dict[str, object]) -> None:
        """Makes the object. Its constructor may ask for `rng` and for any of `lent`, by name."""
        self.hook = hook
        self._bits = np.random.PCG64()
        lent = lent | {"rng": np.random.Generator(self._bits)}
        self.reseed(seed)
        self.object = hook.call({name: _giving(value) for name, value in lent.items()})
        # A checkpoint holds these by name, so a restored object sees the live ones.
        self._by_name = lent | hook.definitions()

    def save(self, companion: bytes) -> bytes:
        """`companion` is the worker's own state, which is saved along."""
        # A class without a constructor keeps its state in itself, which pickle leaves out.
        owned = vars(type(self.object)).items()
        shared = {name: value for name, value in owned if isinstance(value, MUTABLE) and not name.startswith("__")}
        parts: tuple[object, ...] = (self.object, shared, companion)
        if cells := self._state_cells():
            parts += ({place: cell.cell_contents for place, cell in cells.items()},)
        state = io.BytesIO()
        try:
            _Pickler(state, self._by_name).dump(parts)
        except (pickle.PicklingError, TypeError, AttributeError) as cause:
            raise Refusal(
                f"{self.hook} cannot be pickled for a checkpoint: {cause}. Keep lambdas, generators and open files "
                "out of its attributes, or define __getstate__ and __setstate__"
            ) from None
        return state.getvalue()

    def restore(self, state: bytes) -> bytes:
        """Returns the companion that was saved."""
        fresh = getattr(self.object, "__dict__", {})
        self.object, shared, companion, *closures = _Unpickler(io.BytesIO(state), self._by_name).load()
        saved_cells = closures[0] if closures else {}
        for place, cell in self._cells().items():
            if place in saved_cells:
                cell.cell_contents = saved_cells[place]
        for name, value in shared.items():
            setattr(type(self.object), name, value)
        # A constructor that was mended may set more than the saved one did.
        for name, value in fresh.items():
            vars(self.object).setdefault(name, value)
        return bytes(companion)

    def _cells(self) -> dict[str, CellType]:
        """The variables that a stored object's functions share with the function that defined them."""
        cells = {}
        for name, definition in self._by_name.items():
            if isinstance(definition, FunctionType):
                for variable, cell in zip(definition.__code__.co_freevars, definition.__closure__ or (), strict=True):
                    cells[f"{name}.{variable}"] = cell
        return cells

    def _state_cells(self) -> dict[str, CellType]:
        """Those cells that may hold state. A checkpoint only names a stored function, so it must save them itself."""
        filled = {place: cell for place, cell in self._cells().items() if cell != CellType()}
        return {place: cell for place, cell in filled.items() if isinstance(cell.cell_contents, (*MUTABLE, int, float))}

    def reseed(self, seed: int) -> None:
        """Every call starts its generators afresh, so a checkpoint need not hold them."""
        # Unlike setting its state, this also seeds the generators that it spawns.
        np.random.PCG64.__init__(self._bits, seed)
        seed_globals(seed)


def _giving(value: object) -> Any:
    return lambda: value


def read_only(array: Any) -> Any:
    view = array.view()
    view.flags.writeable = False
    return view


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, lent: dict[str, object]) -> None:
        super().__init__(file, protocol=4)
        self.names = {id(value): name for name, value in lent.items()}

    def persistent_id(self, value: object) -> str | None:
        return self.names.get(id(value))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, lent: dict[str, object]) -> None:
        super().__init__(file)
        self.lent = lent

    def persistent_load(self, name: str) -> object:
        return self.lent[name]


def client_names(names: list[str], count: int) -> Any:
    """Each client's id in the data, or its number if the data has no `names`."""
    return read_only(np.array(names, object) if names else np.arange(count))
