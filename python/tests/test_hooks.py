import pickle

import numpy as np
import pytest
import torch

from fedclock import Feedback
from fedclock._data import OwnData
from fedclock._policy import PolicyWorker
from fedclock._user import Hook, Refusal, explain

HOOK = Hook("data", "d.py", "load", {})
PAIRS = [(np.zeros(3), 1), (np.ones(3), 4)]


def start(tmp_path, source, durations=(1.0, 2.0)):
    (tmp_path / "select.py").write_text(source)
    worker, counts = PolicyWorker(), np.array([5, 6], "<u4").tobytes()
    hook = {"section": "sampler", "file": str(tmp_path / "select.py"), "name": "P", "args": {}}
    worker.start(hook, 1, {"sizes": counts}, {"durations": np.array(durations).tobytes()}, ["ann", "1"])
    return worker


def selection(worker, seed=1):
    return worker.select(seed, 1, 2, np.array([0, 1], "<u4").tobytes(), 7.0)


def select(worker, seed=1):
    return [pick["client"] for pick in selection(worker, seed)["picks"]]


def test_a_restored_policy_keeps_its_state_and_sees_the_live_arrays_and_generator(tmp_path):
    source = """
class P:
    def __init__(self, durations, utilities, rng):
        self.seen, self.heard = (durations, utilities, rng), 0
    def observe(self, feedback):
        self.heard += len(feedback)
    def select(self, round, count, available):
        durations, utilities, rng = self.seen
        return [self.heard, int(durations[0]), *map(int, utilities), rng.integers(1000)]
"""

    def observe(worker, client, utility):
        worker.observe(1, [dict(client=client, outcome="aggregated", utility=utility, loss=1.0, staleness=0)])

    first, second = start(tmp_path, source), start(tmp_path, source, durations=(9.0, 9.0))
    observe(first, 0, 30.0)
    second.restore(first.save()["state"])
    observe(second, 1, 40.0)
    assert select(second, seed=5) == [2, 9, 30, 40, np.random.default_rng(5).integers(1000)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def select(self, *_): pass", "returned None, not a list"),
        ("def select(self, *_): return [0.0]", "returned 0.0 as a client"),
        ("def select(self, r, c, available): return available > 0", "False_? as a client"),
        ("def select(self, *_): return ['ann']", "returned 'ann' as a client"),
        ("def select(self, *_): return [10**30]", "as a client"),
        ("def choose(self): pass", "has no method select"),
        ("def __init__(self, size): pass", "'size'. It may take sizes, durations, utilities, names, rng"),
        ("select = print\n  def __init__(self): self.f = lambda: 0", "cannot be pickled"),
        ("pass\nQ = P\ndel P", "has no function or class `P`; it defines Q"),
    ],
)
def test_a_policy_that_breaks_a_rule_is_told_which(tmp_path, body, message):
    with pytest.raises(Refusal, match=message):
        select(start(tmp_path, f"class P:\n  {body}"))


def returning(tmp_path, expression):
    source = f"import numpy as np\nfrom fedclock import Plan\nclass P:\n  def select(self, *_): return {expression}"
    return selection(start(tmp_path, source))


def test_a_plan_may_use_numpys_numbers_and_leave_out_any_key(tmp_path):
    work = "{np.int64(0): {'steps': np.floor(3.5), 'weight': np.float32(0.5)}, 1: None}"
    assert returning(tmp_path, f"Plan({work}, deadline_s=30, wait_for=np.int32(1))") == {
        "type": "selected",
        "picks": [{"client": 0, "steps": 3, "batch_size": None, "weight": 0.5, "keep": None}, {"client": 1}],
        "is_plan": True,
        "deadline_s": 30.0,
        "wait_for": 1,
    }


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("{0: {'step': 3}}", r"in round 1 select gave client 0 \(.ann.\) the unknown key 'step'"),
        ("{1: {'steps': 0}}", "gave client 1 steps = 0, but it must be a whole number from 1"),
        ("{1: {'steps': 2.5}}", "client 1 steps = 2.5, but"),
        ("{1: {'steps': np.nan}}", "client 1 steps = nan, but"),
        ("{1: {'steps': 10**400}}", "client 1 steps = 1000"),
        ("{1: {'batch_size': True}}", "client 1 batch_size = True, but it must be a number"),
        ("{1: {'weight': '2'}}", "client 1 weight = '2', but it must be a number"),
        ("{1: 10}", "gave client 1 10, not a dict"),
        ("{1: {}, 'deadline': 5}", "goes into fedclock.Plan"),
        ("Plan([1], deadline_s=np.nan)", "deadline_s = nan, but"),
        ("Plan([1], wait_for=-1)", "wait_for = -1, but"),
    ],
)
def test_an_impossible_plan_is_refused_with_the_client(tmp_path, expression, message):
    with pytest.raises(Refusal, match=message):
        returning(tmp_path, expression)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ("r, c, a, now", 7),
        ("r, c, a, *, clock", 7),
        ("r, c, a, now=1, clock=1", 7),
        ("r, c, a, now=1", 1),
    ],
)
def test_select_gets_the_clock_only_if_it_asks(tmp_path, parameters, expected):
    name = "clock" if "clock" in parameters else "now"
    assert select(start(tmp_path, f"class P:\n  def select(self, {parameters}): return [int({name})]")) == [expected]


def test_revised_times_reach_the_array_that_the_policy_holds(tmp_path):
    source = "class P:\n  def __init__(s, durations): s.d = durations\n  def select(s, *_): return s.d.astype(int)"
    worker = start(tmp_path, source)
    worker.revise({"durations": np.array([4.0, 3.0]).tobytes()})
    assert select(worker) == [4, 3]


def test_feedback_unpacks_as_five_values_and_keeps_the_others_through_a_pickle():
    feedback = pickle.loads(pickle.dumps(Feedback(3, "pruned", None, None, 1, start=2.0, steps=5)))
    assert tuple(feedback) == (3, "pruned", None, None, 1)
    changed = feedback._replace(client=4, steps=6)
    assert (changed.client, changed.start, changed.steps, changed.update_norm) == (4, 2.0, 6, None)


def test_lists_of_pairs_and_pairs_of_arrays_give_the_same_batches():
    arrays = np.stack([x for x, _ in PAIRS]), np.array([y for _, y in PAIRS])
    data = OwnData(HOOK, ([PAIRS, arrays], {1: arrays, "new": (np.zeros((1, 3)), np.array([2]))}))
    assert (data.ids, data.test_sizes, data.shape, data.classes) == (["0", "1", "new"], [0, 2, 1], (3,), 5)
    for samples in (*data.clients[:2], data.test):
        expected = torch.tensor([[1.0] * 3, [0.0] * 3]), torch.tensor([4, 1])
        torch.testing.assert_close(samples.batch(torch.tensor([1, 0]))[:2], expected)


@pytest.mark.parametrize(
    ("loaded", "message"),
    [
        ({"a": PAIRS}, "must return the clients' datasets and the test set"),
        ((7, PAIRS), "a dict or a list"),
        (({"a": iter(PAIRS)}, PAIRS), "client a must be a dataset"),
        (({"a": (np.zeros(3), np.zeros(2))}, PAIRS), "3 inputs but 2 targets"),
        (({"a": PAIRS}, [1, 2]), "the test set must hold pairs"),
    ],
)
def test_data_that_breaks_a_rule_is_told_which(loaded, message):
    with pytest.raises(Refusal, match=message):
        OwnData(HOOK, loaded).test.batch(torch.tensor([0]))


def test_a_missing_package_says_how_to_install_it():
    assert "-m pip install" in explain(ModuleNotFoundError("No module named 'timm'", name="timm"))


def test_a_policy_keeps_class_state_spawns_seeded_generators_and_takes_a_mended_constructor(tmp_path):
    source = """
class Policy:
    seen = []

    def __init__(self, rng):
        self.rng = rng

    def select(self, round, count, available):
        self.seen.append(round)
        return [len(self.seen), self.rng.spawn(1)[0].integers(2**40)]
"""

    (tmp_path / "counting.py").write_text(source)
    worker, hook = PolicyWorker(), {"section": "sampler", "file": str(tmp_path / "counting.py"), "name": "Policy"}
    worker.start(hook | {"args": {}}, 1, {"sizes": b""}, {}, [])
    worker.select(2, 1, 1, b"", 0.0)
    state = worker.save()["state"]
    expected = worker.select(3, 2, 1, b"", 0.0)
    worker._policy.added = 7
    worker.restore(state)
    assert worker.select(3, 2, 1, b"", 0.0) == expected and worker._policy.added == 7
