"""The two descriptions of the package, and how the package finds the command."""

import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import fedclock
from fedclock._process import find_command

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def no_command(sandbox, monkeypatch):
    monkeypatch.delenv("FEDCLOCK_COMMAND", raising=False)
    monkeypatch.setenv("PATH", str(sandbox))
    monkeypatch.setattr(metadata, "distributions", lambda name: [])


def test_the_package_alone_has_the_version_and_the_requirements_of_the_wheel():
    tomllib = pytest.importorskip("tomllib")
    wheel = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    alone = tomllib.loads((REPOSITORY / "python/pyproject.toml").read_text())["project"]
    cargo = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())
    assert "version" in wheel["dynamic"]
    assert alone["version"] == cargo["workspace"]["package"]["version"]
    assert fedclock.__version__ == alone["version"]
    for key in ("name", "requires-python", "dependencies", "optional-dependencies"):
        assert alone[key] == wheel[key], key


def test_the_command_carries_every_module_that_a_worker_may_import():
    listed = re.search(r"&sources!\((.*?)\)", (REPOSITORY / "python/src/lib.rs").read_text(), re.DOTALL)[1]
    modules = {file.stem for file in (REPOSITORY / "python/fedclock").glob("*.py")}
    assert set(re.findall(r"\w+", listed)) == modules - {"__main__", "_store"}


def test_the_installers_record_leads_to_the_command(no_command, sandbox, monkeypatch):
    record = sandbox / "lib/site-packages/fedclock-1.dist-info/RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("../../bin/fedclock,,\n")
    (sandbox / "bin").mkdir()
    (sandbox / "bin/fedclock").touch()
    monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.Distribution.at(record.parent)])
    assert find_command() == str(sandbox / "bin/fedclock")


def test_a_missing_command_says_how_to_get_it(no_command):
    with pytest.raises(fedclock.Error, match="none is on PATH. `pip install .`"):
        fedclock.run({})


def test_a_command_on_path_that_is_too_old_says_so(no_command, sandbox):
    # These are the words of version 0.1.1.
    old = sandbox / "fedclock"
    old.write_text("#!/bin/sh\necho \"error: unexpected argument '--events' found\" >&2\nexit 2\n")
    old.chmod(0o755)
    with pytest.raises(fedclock.Error, match=f"{old} is too old"):
        fedclock.run({})


def test_the_package_runs_as_the_command_with_its_own_interpreter(command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    doctor = subprocess.run([sys.executable, "-m", "fedclock", "doctor"], capture_output=True, text=True)
    assert sys.executable in doctor.stdout
    assert subprocess.run([sys.executable, "-m", "fedclock", "run", "absent.toml"]).returncode == 2
