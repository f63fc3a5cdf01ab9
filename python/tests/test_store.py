"""Storing an object and bringing it back, without the command."""

import copy
import functools
import threading

import numpy as np
import pytest
import torch

import fedclock
from fedclock._store import name_of, store
from fedclock._user import Hook, Refusal, explain

# It uses each thing whose plain pickle differs from process to process.
NOTEBOOK = """
import dataclasses, enum, functools, pathlib
import numpy as np
from fedclock._store import store
import helpers

WIDTH = 3
NAMES = {"ann", "bob", "cy", "dee", "eve"}
START = np.arange(2)

class Kind(enum.Enum):
    WIDE = 1

@dataclasses.dataclass
class Options:
    kind: Kind

OPTIONS = Options(Kind.WIDE)

@functools.cache
def triangle(n):
    return n and n + triangle(n - 1)

def build():
    from tools.late import last
    np.random.rand()
    found = [name for name in sorted(NAMES) if name in {"ann", "eve", "zed"}]
    return WIDTH, found, Options, OPTIONS.kind.name, len(START), helpers.scaled(triangle(3)), last()

helpers.FACTOR = 10
for _ in range(2):
    print(store("model.python", build, "build", pathlib.Path("stored")))
"""


@pytest.fixture
def project(sandbox):
    (sandbox / "stored").mkdir()
    (sandbox / "helpers.py").write_text("FACTOR = 1\ndef scaled(x):\n    return FACTOR * x\n")
    (sandbox / "tools").mkdir()
    (sandbox / "tools/late.py").write_text("def last():\n    from .later import WORD\n    return WORD\n")
    (sandbox / "tools/later.py").write_text("WORD = 'end'\n")
    return sandbox


def stored(folder, value):
    return Hook("model", str(folder / store("model.python", value, "own", folder)), "own", {})


def test_the_same_object_gives_the_same_file_in_any_process_and_a_changed_one_does_not(project, script):
    first, again = script(NOTEBOOK, PYTHONHASHSEED="1").split()
    assert again == first
    assert script("# A line more.\n" + NOTEBOOK, name="other.py", PYTHONHASHSEED="2").split()[0] == first

    wider = script(NOTEBOOK.replace("WIDTH = 3", "WIDTH = 4")).split()[0]
    (project / "tools/later.py").write_text("WORD = 'another end'\n")
    reworded = script(NOTEBOOK).split()[0]
    assert len({first, wider, reworded}) == 3


def test_an_object_comes_back_without_the_modules_that_were_beside_it_and_shows_its_source(project, script):
    stub = project / "stored" / script(NOTEBOOK).split()[0]
    (project / "helpers.py").unlink()
    (project / "tools").rename("gone")
    printed = script(f"from fedclock._user import Hook\nprint(Hook('model', '{stub}', 'build', {{}}).call({{}}))")
    assert printed.startswith("(3, ['ann', 'eve'], <class '__main__.Options'>, 'WIDE', 2, 60, 'end')")
    for line in ("# WIDTH = 3", "# def build():", "#     return FACTOR * x"):
        assert line in stub.read_text().splitlines()


def test_slices_of_one_tensor_are_stored_once_and_tied_weights_stay_tied(tmp_path):
    whole = torch.arange(100_000.0).reshape(1000, 100)
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).bfloat16()
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    slices = [whole[start : start + 10].T for start in range(0, 1000, 10)]

    slices_again, model_again, empty = stored(tmp_path, (slices, model, torch.zeros(0, 3))).call({})
    assert next(tmp_path.glob("*.pickle")).stat().st_size < 1.1 * whole.nbytes
    torch.testing.assert_close(slices_again, slices, rtol=0, atol=0)
    torch.testing.assert_close(model_again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert model_again[1].weight is model_again[0].weight
    assert [weight.requires_grad for weight in model_again.parameters()] == [True, True, False]
    assert empty.shape == (0, 3)


def test_equal_modules_give_the_same_file_wherever_their_tensors_lie(tmp_path):
    model = torch.nn.Linear(2, 2)
    twin = copy.deepcopy(model)
    assert stored(tmp_path, twin).file == stored(tmp_path, model).file
    twin.bias.data[0] += 1
    assert stored(tmp_path, twin).file != stored(tmp_path, model).file


def test_a_keyword_of_a_partial_beats_what_fedclock_offers(tmp_path):
    def load(seed, clients):
        return seed, clients

    partial = functools.partial(load, clients=7)
    assert stored(tmp_path, partial).call({"seed": lambda: 1, "clients": lambda: 100}) == (1, 7)
    assert name_of(partial) == "load_clients_7"


def test_a_traceback_shows_the_stored_source(tmp_path):
    def build():
        return np.zeros(3)[7]

    with pytest.raises(IndexError) as raised:
        stored(tmp_path, build).call({})
    lines = explain(raised.value).splitlines()
    place = next(number for number, line in enumerate(lines) if line.endswith('>", line 2, in build'))
    assert lines[place + 1].strip() == "return np.zeros(3)[7]"


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".pickle", b"marker", b"marked", "has changed since it was stored"),
        (".py", b'python="cpython 3.', b'python="cpython 2.', "was stored by cpython 2.* FEDCLOCK_PYTHON"),
    ],
)
def test_a_changed_pickle_or_another_python_is_refused(tmp_path, suffix, old, new, message):
    hook = stored(tmp_path, ["marker"])
    file = next(tmp_path.glob(f"*{suffix}"))
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(Refusal, match=message):
        hook.call({})


def test_an_object_that_cannot_be_pickled_says_so(tmp_path):
    lock = threading.Lock()
    with pytest.raises(fedclock.InputError, match="model.python: own cannot be stored .* '_thread.lock'"):
        stored(tmp_path, lambda: lock)
