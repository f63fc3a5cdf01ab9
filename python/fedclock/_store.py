"""Stores an object of a notebook or a script as two files, from which `_restore` brings it back in a worker.

One file is the object's pickle, with the code, globals and own modules that it uses. The other is a Python file that
the config can name. It loads the pickle and shows the source. Both are named after the pickle's digest, and `compare`
goes on with earlier runs only if those names are the same. So the pickler leaves out all that differs between two
kernels that ran the same cells: the names of the cells' files, random ids, addresses, and the order of sets.
"""

import ast
import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import io
import linecache
import sys
import sysconfig
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from . import _restore
from ._errors import InputError

STUB = '''"""`{name}`, an object that a Python session gave to fedclock. The pickle beside this file holds it."""

from fedclock._restore import restore

globals()["{name}"] = restore(
    __file__,
    format={format},
    sha256="{digest}",
    python="{python}",
)

# What follows is the object's source, for reading. Editing it changes nothing.
'''

CachedFunction: Any = type(functools.cache(len))

# cloudpickle has one list, for the whole process, of the modules that it stores by value.
_registry_lock = threading.Lock()


def name_of(value: object) -> str:
    """What to call an object in a label: its name or its class's, with the plain keywords of a partial."""
    if isinstance(value, functools.partial):
        plain = (f"{key}_{given}" for key, given in value.keywords.items() if isinstance(given, str | int | float))
        return "_".join([name_of(value.func), *plain])
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else type(value).__name__


def store(key: str, value: object, name: str, folder: Path) -> str:
    """Writes the two files for the setting `key` into `folder`, and returns the name of the Python file."""
    # A function's pickle lists those of numpy's submodules that it uses and that are loaded. Reading results loads more
    # of them through pandas, so a second call would otherwise store other bytes than the first.
    importlib.import_module("pandas")

    try:
        with _own_modules_by_value():
            pickler = _Pickler(value)
            # Importing a module adds it to its package, so a second call would find other values than this one did.
            while pickler.has_loaded_modules:
                pickler = _Pickler(value)
    except Exception as cause:
        raise InputError(
            f"{key}: {name} cannot be stored with the run: {cause}. That covers the globals that it uses. Make such "
            "things as open files, locks and generators inside a function, pass a class in place of an instance, "
            'import from your own modules only the names that you need, or name a file, as in "FILE.py:NAME"'
        ) from None

    digest = hashlib.sha256(pickler.output.getbuffer()).hexdigest()
    stub = folder / f"{name}_{digest[:12]}.py"
    stub.with_suffix(".pickle").write_bytes(pickler.output.getbuffer())
    listing = pickler.listing()
    if hasattr(value, "state_dict") and not isinstance(value, type):
        # An instance of nn.Sequential has no source of the user's, but prints its layers.
        listing.append(repr(value))
    comments = "".join(f"# {line}".rstrip() + "\n" for part in listing for line in ["", *part.splitlines()])
    loader = STUB.format(name=name, format=_restore.FORMAT, digest=digest, python=_restore.PYTHON)
    stub.write_text(loader + comments, "utf-8", "replace")
    return stub.name


class _Pickler(cloudpickle.Pickler):
    """cloudpickle's pickler, with bytes that repeat and with the source of the code that it stores."""

    def __init__(self, value: object) -> None:
        """Writes to `output` a pickle of the value, one of each module that it will import, and one of the source."""
        self.output = io.BytesIO()
        super().__init__(self.output, protocol=5)
        self.has_loaded_modules = False
        # The text of each stored class or function, under the name that its code has as its file.
        self._sources: dict[str, str] = {}
        # The numbers and short strings among the globals that the code uses.
        self._constants: dict[str, object] = {}
        # The user's own modules that the code imports only when it runs.
        self._imported: list[str] = []
        self._sorted_sets: dict[int, _SortedSet] = {}
        self._tensor_memory: dict[object, Any] = {}

        self.dump(value)
        # Dumping one module may add others to the list.
        for name in self._imported:
            self.dump(sys.modules[name])
        self.dump(self._sources)

    def listing(self) -> list[str]:
        constants = "\n".join(f"{name} = {value!r}" for name, value in self._constants.items())
        return [textwrap.dedent(text) for text in [constants, *self._sources.values()] if text]

    def persistent_id(self, value: object) -> object:
        """Replaces a set of strings, whose order differs between processes. Pickle asks no other method about sets."""
        if type(value) not in (set, frozenset):
            return None
        assert isinstance(value, set | frozenset)
        if not all(isinstance(item, str) for item in value):
            return None
        return self._sorted_sets.setdefault(id(value), _SortedSet(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and value.co_filename not in self._sources:
            return self._reduce_code(value)
        if isinstance(value, ModuleType) and _is_own(value.__name__):
            return _reduce_module(value)
        if isinstance(value, CachedFunction) and (value.__module__ == "__main__" or _is_own(value.__module__)):
            # Pickle would store only its name.
            return _restore.cached, (value.__wrapped__, value.cache_parameters())
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor and value.layout == torch.strided:
            return self._reduce_tensor(torch, value)

        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, FunctionType):
            self._note_constants(value)
            self._note_imports(value)
            # Every function would otherwise hold the path of its script. One that uses the path still gets it.
            _, shared_globals, *_ = reduced[1]
            shared_globals.pop("__file__", None)
        elif reduced[0].__name__ in ("_make_skeleton_class", "_make_skeleton_enum"):
            return _repeatable_class(value, *reduced)
        return reduced

    def _reduce_code(self, code: CodeType) -> Any:
        """The same code, as if its definition were a file of its own."""
        first_line, text = _definition_of(code)
        filename = f"<stored code {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}>"
        self._sources[filename] = text
        # Some versions of cloudpickle drop the file's name, so it is set again on loading.
        return _restore.code, (_restore.code(code, filename, first_line - 1), filename, 0)

    def _note_imports(self, function: FunctionType) -> None:
        for name in _imports_of(function.__code__, function.__globals__.get("__package__") or ""):
            if name not in self._imported and _is_own(name):
                # What `from package import name` asks for need not be a module.
                with suppress(ImportError):
                    if name not in sys.modules:
                        importlib.import_module(name)
                        self.has_loaded_modules = True
                    cloudpickle.register_pickle_by_value(sys.modules[name.partition(".")[0]])
                    self._imported.append(name)

    def _note_constants(self, function: FunctionType) -> None:
        for name in function.__code__.co_names:
            value = function.__globals__.get(name)
            if isinstance(value, str | int | float) and len(repr(value)) <= 80 and not name.startswith("_"):
                self._constants[name] = value

    def _reduce_tensor(self, torch: Any, tensor: Any) -> Any:
        """PyTorch's own pickle holds an address, and repeats all of a large tensor for each slice of it."""
        if tensor.is_quantized or tensor.is_meta or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
            return NotImplemented
        storage = tensor.untyped_storage()
        place = (storage.device, storage.data_ptr(), storage.nbytes())
        if place not in self._tensor_memory:
            as_bytes = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            self._tensor_memory[place] = _Memory(as_bytes)
        layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return _restore.tensor, (self._tensor_memory[place], tensor.dtype, layout, tensor.requires_grad, vars(tensor))


class _SortedSet:
    """Is unpickled as the set that it was given."""

    def __init__(self, items: set[str] | frozenset[str]) -> None:
        self.items = items

    def __reduce__(self) -> Any:
        return type(self.items), (sorted(self.items),)


class _Memory:
    """Is unpickled as a storage with the bytes of this tensor, which all the tensors that view it share."""

    def __init__(self, as_bytes: Any) -> None:
        self.as_bytes = as_bytes

    def __reduce__(self) -> Any:
        return _restore.storage, (self.as_bytes.cpu().numpy(),)


def _repeatable_class(cls: type, make: Any, arguments: tuple[Any, ...], state: Any, *rest: Any) -> Any:
    """cloudpickle's recipe for a class, without its random id and what Python has noted in the class on the side."""
    # Classes with one id become one class in a worker, so that a stored model recognises the types of stored data.
    is_current = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
    class_id = f"{cls.__module__}.{cls.__qualname__}" if is_current else None
    attributes, slots = state
    for name in ("__slotnames__", "__firstlineno__"):
        attributes.pop(name, None)
    return make, (*arguments[:-2], class_id, arguments[-1]), (attributes, slots), *rest


def _reduce_module(module: ModuleType) -> Any:
    """A module with its present values. They follow it in the pickle, so that modules may import each other."""
    of_the_importer = ("__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__")
    state = {name: value for name, value in vars(module).items() if name not in of_the_importer}
    return _restore.module, (module.__name__,), state


def _definition_of(code: CodeType) -> tuple[int, str]:
    """The first line and the text of the outermost class around the code, or else of its function. It may have none."""
    # A library's decorator is stored too, but its source would only be in a reader's way.
    is_installed = "site-packages" in code.co_filename or code.co_filename.startswith(sysconfig.get_path("stdlib"))
    lines = [] if is_installed else linecache.getlines(code.co_filename)
    for node in _definitions_in("".join(lines)):
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        last = node.end_lineno
        is_around = isinstance(node, ast.ClassDef) and first <= code.co_firstlineno <= last
        if is_around or first == code.co_firstlineno:
            return first, "".join(lines[first - 1 : last])
    return code.co_firstlineno, ""


@functools.lru_cache(maxsize=32)
def _definitions_in(source: str) -> list[Any]:
    """The classes, functions and lambdas of a file or a cell, the outer ones first."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    kinds = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def _imports_of(code: CodeType, package: str) -> Iterator[str]:
    """The full name of all that the code may import: `a`, `a.b` and `a.b.c` for `from a.b import c`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    module = ""
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            # The number of dots in front of a relative import is loaded two steps earlier.
            module = importlib.util.resolve_name("." * steps[index - 2].argval + step.argval, package)
            parts = module.split(".")
            yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_of(constant, package)


def _is_own(module_name: str) -> bool:
    """Whether a module is the user's own Python code, such as a file beside the notebook, and not an installed one."""
    top = module_name.partition(".")[0]
    if top in ("", "__main__", "fedclock") or top in sys.stdlib_module_names:
        return False
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return False
    if spec is None:
        return False
    places = list(spec.submodule_search_locations or [])
    if not places and spec.origin and spec.origin.endswith(".py"):
        places = [spec.origin]
    return bool(places) and not any(_holds_installed_packages(Path(place).parent) for place in places)


@functools.cache
def _holds_installed_packages(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Has cloudpickle store the code of the user's own modules, where it would store only their names."""
    with _registry_lock:
        before = cloudpickle.list_registry_pickle_by_value()
        try:
            for name, module in list(sys.modules.items()):
                if "." not in name and inspect.ismodule(module) and module.__name__ == name and _is_own(name):
                    cloudpickle.register_pickle_by_value(module)
            yield
        finally:
            for name in cloudpickle.list_registry_pickle_by_value() - before:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
