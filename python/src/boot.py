"""Makes the sources in the environment importable as the package `fedclock`, and runs the module named first."""

# ruff: noqa: E402
import sys

# The working directory could shadow the standard library.
sys.path[:] = [folder for folder in sys.path if folder]

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("fedclock needs Python 3.10 or later, and " + sys.executable + " is " + sys.version.split()[0])

import os
import runpy
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

PREFIX = "FEDCLOCK_SOURCE_"
SOURCES = {
    ("fedclock." + key[len(PREFIX) :].lower()).removesuffix(".__init__"): os.environ.pop(key)
    for key in list(os.environ)
    if key.startswith(PREFIX)
}


class Importer:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return ModuleSpec(name, self, is_package=name == "fedclock") if name in SOURCES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def get_code(self, name: str) -> CodeType:
        return compile(SOURCES[name], "<" + name + ">", "exec")

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), module.__dict__)


sys.meta_path.insert(0, Importer())
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__")
