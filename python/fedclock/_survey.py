"""Prints, as a line of JSON, this interpreter's packages or the GPUs that its PyTorch sees."""

import json
import platform
import sys
from importlib import metadata

from ._worker import NEEDS


def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def packages() -> object:
    found = [(package, version(package)) for package in NEEDS["learner"]]
    return {"executable": sys.executable, "version": platform.python_version(), "packages": found}


def gpus() -> object:
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_name(index) for index in range(count)]


if __name__ == "__main__":
    print("\n" + json.dumps({"packages": packages, "gpus": gpus}[sys.argv[1]]()))
