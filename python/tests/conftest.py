import os
import subprocess
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty working directory. The processes that a test starts import the package of this checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "python"))
    return tmp_path


@pytest.fixture
def command(sandbox, monkeypatch):
    """The path of the command: `FEDCLOCK_COMMAND`, or else the debug build. A test that asks for it needs it."""
    path = REPOSITORY / os.environ.get("FEDCLOCK_COMMAND", "target/debug/fedclock")
    if not path.is_file() and "FEDCLOCK_COMMAND" not in os.environ:
        pytest.skip("needs the command; run `cargo build`, or set FEDCLOCK_COMMAND")
    monkeypatch.setenv("FEDCLOCK_COMMAND", str(path))
    return path


@pytest.fixture
def shell(command):
    """Runs the command as a user would from a shell, and returns the finished process."""

    def shell(*arguments):
        environment = {**os.environ, "FEDCLOCK_PYTHON": sys.executable, "PYTHONPATH": ""}
        return subprocess.run([command, *arguments], env=environment, capture_output=True, text=True)

    return shell


@pytest.fixture
def script(sandbox):
    """Runs Python source as a script in a new process, and returns what it printed to standard output."""

    def script(source, name="script.py", **environment):
        (sandbox / name).write_text(source)
        ended = subprocess.run([sys.executable, name], env=os.environ | environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    return script


@pytest.fixture
def small():
    """A config that runs in a fraction of a second."""
    return {
        "rounds": 4,
        "data": {"source": "synthetic", "clients": 12},
        "model.preset": "logistic",
        "round.participants": 3,
        "eval.every": 2,
    }
