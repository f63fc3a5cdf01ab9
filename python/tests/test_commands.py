"""`run`, `resume`, `replay` and `compare` against the real command."""

import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fedclock

pytestmark = pytest.mark.usefixtures("command")

SMALL = """
rounds = 4
data = { source = "synthetic", clients = 12 }
model.preset = "logistic"
round.participants = 3
eval.every = 2
"""

# Its policy marks the third round with a file, and the run would go on for hours.
ENDLESS = """
import pathlib, time, fedclock

class Slow:
    def select(self, round, count, available):
        if round == 3:
            pathlib.Path("going").touch()
        time.sleep(0.05)
        return available[:count]

fedclock.run("small.toml", set={"rounds": 100_000, "sampler.python": Slow}, out="a")
"""


@pytest.fixture(autouse=True)
def small_file(sandbox):
    (sandbox / "small.toml").write_text(SMALL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_in(folder):
    """The ids of the other processes that work in this folder."""
    links = (link for link in Path("/proc").glob("[0-9]*/cwd") if os.path.exists(link))
    return {int(link.parent.name) for link in links if link.resolve() == folder} - {os.getpid()}


def test_a_file_and_a_dict_give_the_run_that_the_shell_does(shell, small, capsys):
    assert shell("run", "small.toml", "--set", "client.learning_rate=0.1", "--out", "shell").returncode == 0
    from_file = fedclock.run(Path("small.toml"), set={"client": {"learning_rate": np.float32(0.1)}}, out="file")
    assert "small ran all its rounds: 4 rounds" in capsys.readouterr().err
    assert from_file.path == Path.cwd() / "file"
    assert (from_file.path / "config.toml").read_text() == Path("shell/config.toml").read_text()

    before = copy.deepcopy(small)
    changes = {"client.learning_rate": 0.1, "rounds": np.int64(4)}
    from_dict = fedclock.run(small, set=changes, learners=2, shards=2, quiet=True)
    assert capsys.readouterr() == ("", "")
    assert small == before
    assert from_dict.path.parent == Path.cwd() / "runs"
    assert (from_dict.path / "model.safetensors").read_bytes() == Path("shell/model.safetensors").read_bytes()


def test_a_finished_run_is_extended_from_its_tables_and_in_a_thread():
    run = fedclock.run("small.toml")
    with ThreadPoolExecutor() as pool:
        longer = pool.submit(fedclock.resume, run, rounds=6).result()
    assert longer.rounds["round"].tolist() == [1, 2, 3, 4, 5, 6]
    assert fedclock.resume(str(run.path)).rounds.equals(longer.rounds)


def test_a_replay_plots_its_rounds_and_warnings_show_even_when_quiet(small, capsys):
    replay = fedclock.replay(small, set={"client.momentum": 0.5}, quiet=True)
    assert capsys.readouterr().err.startswith("Warning: client.momentum")
    assert replay.plot().lines[0].get_ydata().tolist() == replay.rounds.duration.tolist()
    assert "Round duration (s) against virtual time" in replay._repr_html_()


def test_a_comparison_has_the_folder_and_the_labels_of_the_shells(shell):
    vary = ["--vary", "sampler.policy=random,oort", "--vary", "client.steps=1,2"]
    assert shell("compare", "small.toml", *vary, "--seeds", "1").returncode == 0
    (folder,) = Path("runs").iterdir()
    manifest = json.loads((folder / "manifest.json").read_text())

    study = fedclock.compare(
        "small.toml", vary={"sampler.policy": ("random", "oort"), "client.steps": range(1, 3)}, seeds=1
    )
    assert study.path == folder.absolute()
    assert study.manifest == manifest
    assert study.summary[["sampler.policy", "client.steps"]].to_numpy().tolist() == [
        ["random", 1],
        ["random", 2],
        ["oort", 1],
        ["oort", 2],
    ]


def test_strings_stay_strings_whatever_they_hold(small):
    texts = ["7", "true", "a, b", 'say "a, b', "it's", "[x", " é\\\n", "07:30", "1979-05-27", "k=v", "", "# x"]
    Path("echo.py").write_text(
        "import json\n"
        "class Echo:\n"
        "    def __init__(self, text, more): print(json.dumps([text, more]), file=open('heard', 'a'))\n"
        "    def select(self, round, count, available): return available[:count]\n"
    )
    config = small | {"rounds": 1, "sampler": {"policy": "python", "python": "echo.py:Echo"}}
    more = {"a.b": tuple(texts), "path": Path("x")}
    study = fedclock.compare(config, vary={"sampler.args.text": texts}, set={"sampler.args.more": more}, seeds=1)
    assert study.summary["sampler.args.text"].tolist() == texts
    heard = [json.loads(line) for line in Path("heard").read_text().splitlines()]
    assert heard == [[text, {"a.b": texts, "path": "x"}] for text in texts]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"config": "absent.toml"}, "absent.toml: No such file"),
        ({"config": {"data.source": "synthetic", "round": {"participant": 3}}}, "round.participant.*participants"),
        ({"config": 7}, "7 is not a path"),
        ({"set": {"rounds": "4"}}, '^--set rounds="4": rounds'),
        ({"set": {"stop.top_1": None}}, "stop.top_1: a setting cannot be None"),
        ({"set": {"seed": 2**70}}, "seed: .* cannot be a setting"),
        ({"set": {"model.preset": print}}, "model.preset: .* cannot be a setting"),
        ({"set": {"attach": "mine", "model.python": print}}, "attach cannot be set beside an object"),
        ({"set": ["rounds=3"]}, "given as a dict"),
        ({"vary": {"sampler.policy": "oort"}}, "sampler.policy needs a list"),
        ({"device": "gpu"}, "^invalid value 'gpu' for '--device"),
    ],
)
def test_bad_input_raises_and_writes_nothing(arguments, message, capsys):
    with pytest.raises(fedclock.InputError, match=message) as raised:
        fedclock.compare(**{"config": "small.toml", "vary": {"client.steps": [1, 2]}} | arguments)
    assert raised.value.path is None
    assert capsys.readouterr() == ("", "")
    assert not Path("runs").exists()


def test_a_failed_run_raises_with_its_folder_and_the_source_of_its_fault(small, capsys):
    class Faulty:
        def select(self, round, count, available):
            print("choosing in round", round)
            return available[: count // (3 - round)]

    with pytest.raises(fedclock.RunError, match=r"(?s)count // \(3 - round\).*ZeroDivisionError") as raised:
        fedclock.run(small, set={"sampler.python": Faulty}, out="a", quiet=True)
    assert "choosing in round 2\n" in capsys.readouterr().err
    assert fedclock.load(raised.value.path).rounds["round"].tolist() == [1, 2]
    assert pickle.loads(pickle.dumps(raised.value)).path == raised.value.path


def test_a_script_that_is_its_own_policy_does_not_start_runs_without_end(script):
    source = """
import fedclock
try:
    fedclock.run("small.toml", set={"sampler": {"policy": "python", "python": "script.py:Policy"}})
except fedclock.InputError as error:
    print(error)
"""
    assert 'put that call under `if __name__ == "__main__":`' in script(source)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["ctrl-c", "interrupt of the caller alone", "killed caller"],
)
def test_an_interrupted_run_is_saved_and_leaves_no_process(sandbox, send, number):
    # A shell's background job inherits a Ctrl-C that is ignored.
    source = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + ENDLESS
    environment = os.environ | {"TMPDIR": str(sandbox)}
    words = [sys.executable, "-c", source]
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True) as caller:
        wait_until(Path("going").exists)
        send(caller.pid, number)
        printed = caller.communicate(timeout=120)[1]
    if number == signal.SIGINT:
        assert printed.endswith(f"KeyboardInterrupt: the run has stopped. To go on: fedclock.resume('{sandbox}/a')\n")
        assert not processes_in(sandbox)
    wait_until(lambda: not processes_in(sandbox))

    stopped = fedclock.load("a")
    assert stopped.manifest["status"] == "interrupted"
    rounds = len(stopped.rounds) + 2
    assert len(fedclock.resume("a", rounds=rounds).rounds) == rounds
