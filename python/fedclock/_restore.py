"""Brings back an object that `_store` wrote. Only workers do this, since loading a pickle runs code.

Stored runs call the public functions here by name, so their names and parameters must stay as they are.
"""

import functools
import hashlib
import io
import linecache
import pickle
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._user import Refusal, StoredObject

# The pickle holds compiled code, which only the same version can run.
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
# The version of the two files of a stored object. This module reads it and all earlier ones.
FORMAT = 1


def restore(stub: str, format: int, sha256: str, python: str) -> StoredObject:
    """The object in the pickle beside the file `stub`, which `python` wrote with the digest `sha256`."""
    file = Path(stub).with_suffix(".pickle")
    if format > FORMAT:
        raise Refusal(f"{file} has format {format}, which needs a newer fedclock")
    if python != PYTHON:
        raise Refusal(
            f"{file} was stored by {python}, and {sys.executable} is {PYTHON}, which cannot load it. Choose a "
            f"{python} with FEDCLOCK_PYTHON or python.interpreter"
        )
    if not file.is_file():
        raise Refusal(f"{file} is missing; restore it, or start a new run")
    pickled = file.read_bytes()
    if hashlib.sha256(pickled).hexdigest() != sha256:
        raise Refusal(f"{file} has changed since it was stored; restore it, or start a new run")

    # The object comes first, then the modules that it will import, and last a dict of its source.
    unpickler = _Unpickler(io.BytesIO(pickled))
    value = unpickler.load()
    while isinstance(sources := unpickler.load(), ModuleType):
        pass
    for filename, text in sources.items():
        # Tracebacks look for source lines here.
        linecache.cache[filename] = (len(text), None, io.StringIO(text).readlines(), filename)

    # The memo numbers all that the pickle made, and does so alike in every process.
    made: dict[int, Any] = unpickler.memo.copy()
    definitions = {f"stored {number}": item for number, item in made.items() if isinstance(item, type | FunctionType)}
    given = list(value.keywords) if isinstance(value, functools.partial) else []
    if _is_a_maker(value):
        return StoredObject(value, given, definitions)
    return StoredObject(lambda: value, given, definitions, is_built=True)


def code(original: CodeType, filename: str, lines_up: int) -> CodeType:
    """The code and all the code within it, as if it stood in that file and so many lines further up."""
    constants = [code(item, filename, lines_up) if isinstance(item, CodeType) else item for item in original.co_consts]
    first_line = max(original.co_firstlineno - lines_up, 1)
    return original.replace(co_filename=filename, co_firstlineno=first_line, co_consts=tuple(constants))


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    """The function under `functools.lru_cache`, with an empty cache."""
    return functools.lru_cache(**parameters)(function)


def module(name: str) -> ModuleType:
    """An empty module that an `import` finds, for the pickle to fill."""
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


def storage(content: Any) -> Any:
    """A storage of PyTorch's with the bytes of a numpy array."""
    import torch

    # The copy is aligned as PyTorch aligns its own memory, and can be resized.
    return torch.from_numpy(content).clone().untyped_storage()


def tensor(memory: Any, dtype: Any, layout: tuple[Any, ...], requires_grad: bool, attributes: dict[str, Any]) -> Any:
    """A view of the storage `memory`. `layout` is its offset, shape and strides."""
    import torch

    view = torch.empty(0, dtype=dtype).set_(memory, *layout).requires_grad_(requires_grad)
    vars(view).update(attributes)
    return view


def _is_a_maker(value: object) -> bool:
    """Whether the value is called to get the model, data, policy, rule or hook. If not, it is that thing itself."""
    if isinstance(value, type):
        return True
    return callable(value) and not any(
        hasattr(value, method) for method in ("state_dict", "select", "aggregate", "train")
    )


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, value: object) -> object:
        """`_store` writes sets as persistent ids, and each such id is the set itself."""
        return value
