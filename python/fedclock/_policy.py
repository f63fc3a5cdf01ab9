"""The worker that holds the user's sampling policy."""

import inspect
import io
import pickle
from collections import deque
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ._channel import Message
from ._launches import Feedback
from ._selection import SelectionReader
from ._user import Hook, Refusal, seed_globals

MUTABLE = (dict, list, set, deque, np.ndarray)


class PolicyWorker:
    """Each public method answers the request of its name."""

    def start(
        self, hook: Message, seed: int, counts: dict[str, bytes], times: dict[str, bytes], names: list[str]
    ) -> Message:
        self._hook = Hook(**hook)
        self._bits = np.random.PCG64()
        self._rng = np.random.Generator(self._bits)
        self._reseed(seed)
        self._names = names
        numbers = {name: np.frombuffer(values, "<u4").astype(np.int64) for name, values in counts.items()}
        self._times = {name: np.frombuffer(values, "<f8").copy() for name, values in times.items()}
        self._utilities = np.full(len(numbers["sizes"]), np.nan)
        # What the policy is lent. A checkpoint holds these by name, so a restored policy sees the live ones.
        self._lent: dict[str, object] = {
            **{name: _read_only(values) for name, values in (numbers | self._times).items()},
            "utilities": _read_only(self._utilities),
            "names": _read_only(np.array(names, object) if names else np.arange(len(self._utilities))),
            "rng": self._rng,
        }
        self._policy = self._hook.call({name: _giving(value) for name, value in self._lent.items()})
        self._by_name = self._lent | self._hook.definitions()
        if not callable(getattr(self._policy, "select", None)):
            raise Refusal(f"{self._hook} has no method select(round, count, available, clock)")
        # Better to hear now that it cannot be saved than at the first checkpoint.
        self.save()
        return {"type": "started", "files": self._hook.files()}

    def select(self, seed: int, round: int, count: int, available: bytes, clock: float) -> Message:
        self._reseed(seed)
        clients = np.frombuffer(available, "<u4").astype(np.int64)
        returned = _with_clock(self._policy.select, (round, count, clients), clock)
        return SelectionReader(str(self._hook), round, self._names).read(returned)

    def revise(self, times: dict[str, bytes]) -> Message:
        for name, values in times.items():
            self._times[name][:] = np.frombuffer(values, "<f8")
        return {"type": "done"}

    def observe(self, seed: int, feedback: list[Message]) -> Message:
        self._reseed(seed)
        heard = [Feedback(**entry) for entry in feedback]
        for entry in heard:
            if entry.outcome == "aggregated":
                self._utilities[entry.client] = entry.utility
        if hasattr(self._policy, "observe"):
            self._policy.observe(heard)
        return {"type": "done"}

    def save(self) -> Message:
        # A class without a constructor keeps its state in itself, which pickle leaves out.
        owned = vars(type(self._policy)).items()
        shared = {name: value for name, value in owned if isinstance(value, MUTABLE) and not name.startswith("__")}
        parts: tuple[object, ...] = (self._policy, shared, self._utilities.tobytes())
        if cells := self._state_cells():
            parts += ({place: cell.cell_contents for place, cell in cells.items()},)
        state = io.BytesIO()
        try:
            _Pickler(state, self._by_name).dump(parts)
        except (pickle.PicklingError, TypeError, AttributeError) as cause:
            raise Refusal(
                f"{self._hook} cannot be pickled for a checkpoint: {cause}. Keep lambdas, generators and open files "
                "out of its attributes, or define __getstate__ and __setstate__"
            ) from None
        return {"type": "saved", "state": state.getvalue()}

    def restore(self, state: bytes) -> Message:
        fresh = getattr(self._policy, "__dict__", {})
        self._policy, shared, utilities, *closures = _Unpickler(io.BytesIO(state), self._by_name).load()
        saved_cells = closures[0] if closures else {}
        for place, cell in self._cells().items():
            if place in saved_cells:
                cell.cell_contents = saved_cells[place]
        for name, value in shared.items():
            setattr(type(self._policy), name, value)
        # A constructor that was mended may set more than the saved one did.
        for name, value in fresh.items():
            vars(self._policy).setdefault(name, value)
        self._utilities[:] = np.frombuffer(utilities)
        return {"type": "done"}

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

    def _reseed(self, seed: int) -> None:
        """Every call starts its generators afresh, so a checkpoint need not hold them."""
        # Unlike setting its state, this also seeds the generators that it spawns.
        np.random.PCG64.__init__(self._bits, seed)
        seed_globals(seed)


def _with_clock(select: Any, arguments: tuple[object, ...], clock: float) -> object:
    """Calls `select`, and gives it the clock if it has a parameter of that name or needs a fourth argument."""
    signature = inspect.signature(select)
    parameter = signature.parameters.get("clock")
    if parameter is not None and parameter.kind != parameter.POSITIONAL_ONLY:
        return select(*arguments, clock=clock)
    try:
        signature.bind(*arguments)
    except TypeError:
        arguments += (clock,)
    return select(*arguments)


def _giving(value: object) -> Any:
    return lambda: value


def _read_only(array: Any) -> object:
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
