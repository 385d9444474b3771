"""Where the tracer's features meet each other, other threads and the garbage collector."""

import contextlib
import dataclasses
import gc
import math
import subprocess
import sys
import weakref

import numpy as np
import pytest
from agreement import agree, assert_same, outcome, program, sample

import onepass
from onepass.frontend.tracing import pending
from onepass.frontend.tracing.storage import Storage
from onepass.frontend.tracing.tape import Tape
from onepass.runtime import program as runtime


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs an action as another thread might: after a call has read its arguments, and before it commits."""
    actions, prepare = [], runtime.prepare

    def prepare_after_others(*args):
        prepared = prepare(*args)

        def run(*arrays):
            results = prepared.run(*arrays)
            for action in actions:
                action()
            return results

        return dataclasses.replace(prepared, run=run)

    monkeypatch.setattr(runtime, "prepare", prepare_after_others)
    return actions.append


def test_another_threads_changes_to_containers_survive(meanwhile):
    def work(x, log, slots, table):
        log.append("ours")
        slots[0] = table["ours"] = table["old"] = x.sum()

    log, slots, table = ["first"], [None, None], {"old": 0, "other": 0}
    meanwhile(lambda: (log.append("theirs"), slots.__setitem__(1, 7), table.update(theirs=1, other=2)))
    onepass.jit(work, strict=True)(np.ones(4), log, slots, table)
    assert (log, slots) == (["first", "theirs", "ours"], [4, 7])
    assert table == {"old": 4, "other": 2, "theirs": 1, "ours": 4}


CONTAINER_CHANGES = """y.append(x); y.insert(0, x + 1); y.pop(); y.reverse(); y.clear(); y.__setitem__(1, x * 2)
y.append(y.pop(0)); y[2].pop('a'); y[2].update(b=x, c=1); y[2].update(a=y[2].pop('a')); y[2].clear()"""


@pytest.mark.parametrize("source", CONTAINER_CHANGES.replace("\n", "; ").split("; "))
def test_changes_to_containers(source):
    agree(program(source), lambda: (sample(4), [1, sample(3), {"a": 1, "b": 2}]))


def stepped(out):
    for step in range(30):
        out[1, 1:] = out[1, :-1] + step


def sorted_row(out):
    out[1, ::-1].sort()
    out[1, 2:] *= 2


def alternate_rows(out):
    for row in range(1, len(out), 2):
        out[row] = np.sort(out[row])


def scattered_rows(out):
    for row in (1, 2, 4, 5, 8, 11, 12, 15, 17, 20, 23):
        out[row] += row


def overlapping(out):
    for start in range(4):
        out[1:, start:] += 1


@pytest.mark.parametrize("dtype", ["f8", "c8", "m8[s]"])
@pytest.mark.parametrize("work", [stepped, sorted_row, alternate_rows, scattered_rows, overlapping])
def test_only_what_was_written_goes_back_to_the_caller(work, dtype, meanwhile):
    ours, theirs, jitted = sample((24, 50), dtype), sample((24, 50), dtype), onepass.jit(work, strict=True)
    count = []
    meanwhile(lambda: (count.append(1), ours[0].__iadd__(1)))
    for _ in range(2):
        jitted(ours)
        work(theirs)
    theirs[0] += len(count)
    assert_same(ours, theirs)


@pytest.mark.parametrize("test", ["y is np.inf", "y is np.nan", "y is not usual", "y in (None, math.nan)"])
def test_floats_keep_their_identity(test):
    usual = 0.5
    function = program(f"-x if {test} else x * y", math=math, usual=usual)
    jitted = onepass.jit(function, strict=True)
    for number in 2 * [float("0.5"), usual, float("inf"), np.inf, 2.0, np.nan, math.nan, float("nan"), np.nan]:
        assert_same(jitted(sample(4), number), function(sample(4), number))


@pytest.mark.parametrize(
    ("source", "reason"),
    [("x + getattr(x.flags, 'owndata', 5)", "flags.owndata"), ("x, np.datetime64('today')", "reads the clock")],
)
def test_what_no_guard_could_follow_is_refused(source, reason):
    with pytest.raises(onepass.TraceError, match=reason):
        onepass.jit(program(source, "x"), strict=True)(sample(4))


@pytest.mark.filterwarnings("error")
def test_results_of_broadcast_arrays_bring_no_warning():
    function = program("np.broadcast_arrays([1.0, 2, 3, 4], x)[1] + 1", "x")
    assert_same(onepass.jit(function)(sample((1, 1))), function(sample((1, 1))))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("source", ["x + 1", "x[99]", "np.linalg.inv(x)", "x[x > 2]", "np.sort(x)", "x.strides"])
def test_a_call_keeps_no_array_alive(source, strict):
    jitted = onepass.jit(program(source, "x"), strict=strict)
    gc.disable()
    try:
        for _ in range(3):
            array = weakref.ref(x := sample(8))
            with contextlib.suppress(IndexError, np.linalg.LinAlgError, onepass.TraceError):
                jitted(x)
            del x
            assert array() is None
    finally:
        gc.enable()


@dataclasses.dataclass
class State:
    u: np.ndarray
    weights = (0.5, 0.5)

    def next(self):
        return State(self.weights[0] * np.roll(self.u, 1) + self.weights[1] * self.u)


def test_objects_made_in_a_loop_keep_no_arrays_and_add_no_guards(monkeypatch):
    def run(u, steps):
        state = State(u)
        for _ in range(steps):
            state = state.next()
        return state.u

    hold, replay, held, guards = Storage.hold, Tape.replay, [], []
    monkeypatch.setattr(Storage, "hold", lambda self, *args: held.append(len(self.arrays)) or hold(self, *args))
    monkeypatch.setattr(Tape, "replay", lambda self, ref: guards.append(len(self._guards)) or replay(self, ref))
    for steps in (30, 60):
        assert_same(onepass.jit(run, strict=True)(sample(64), steps), run(sample(64), steps))
    assert max(held) < 15
    assert guards[0] == guards[1]


def test_reading_a_lazy_value_leaves_unrelated_ones_alone(monkeypatch):
    x, visits, substitute = onepass.lazy(np.arange(4.0)), [], pending.substitute
    base = x * 2
    values = [base + number for number in range(50)]
    monkeypatch.setattr(pending, "substitute", lambda *args: visits.append(1) or substitute(*args))
    for number, value in enumerate(values):
        assert_same(onepass.evaluate(value), np.arange(4.0) * 2 + number)
    assert len(visits) == 1


def test_a_write_to_a_lazy_global_is_named():
    total = onepass.lazy(np.zeros(4))
    function = program("total[:] += x; None", "x", total=total)
    with pytest.raises(onepass.TraceError, match="writes to the lazy array total"):
        onepass.jit(function, strict=True)(np.ones(4))
    assert outcome(onepass.jit(function), [np.ones(4)]) is None
    assert_same(onepass.evaluate(total), np.ones(4))


def test_what_a_plain_call_does_not_need_is_imported_on_use():
    script = """
import sys, numpy as np, onepass
names = "report backends.gpu frontend.gradients frontend.graphs frontend.operators"
late = {f"onepass.{name}" for name in names.split()}
onepass.jit(lambda x: onepass.jit(np.exp)(x), strict=True)(np.ones(3))
assert not late & sys.modules.keys()
assert onepass.jit(lambda x: onepass.grad(lambda y: (y * y).sum())(x), strict=True)(np.ones(1)) == 2
assert all(hasattr(onepass, name) and name in dir(onepass) for name in onepass.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
