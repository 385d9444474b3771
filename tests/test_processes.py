"""Jitted functions among threads, processes, pickles, signals and limits."""

import faulthandler
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import cloudpickle
import numpy as np
import pytest
from subprocesses import in_fork, run_alone

import onepass
from onepass.backends.cpu.machine import Code, host
from onepass.runtime import limits

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and affinity")
X = np.arange(60_000.0).reshape(200, 300)


def plain(x):
    return (2 * x + 1).sum(axis=1)


@onepass.jit(strict=True)
def decorated(x):
    return (2 * x + 1).sum(axis=1)


class Model:
    def __init__(self):
        self.gain = 2

    @onepass.jit(strict=True)
    def method(self, x):
        return (self.gain * x + 1).sum(axis=1)


def check(function):
    np.testing.assert_array_equal(function(X), plain(X))


def check_new_program(number):
    """Each number has a kernel of its own."""

    def program(x):
        y = x
        for bit in f"{number:b}":
            y = y + x if bit == "1" else y - x
        return y

    np.testing.assert_array_equal(onepass.jit(program, strict=True)(X), program(X))


def test_threads_may_trace_compile_and_replay_at_once():
    def work(number):
        x = X[: 20 + number % 13 * 15] + number
        np.testing.assert_array_equal(decorated(x), plain(x))
        check_new_program(number // 20)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(200)))
    finally:
        sys.setswitchinterval(interval)


FUNCTIONS = [decorated, Model().method, onepass.jit(plain, strict=True)]


@pytest.mark.parametrize("module", [pickle, cloudpickle])
@pytest.mark.parametrize("function", FUNCTIONS, ids=["decorated", "method", "wrapped"])
def test_a_function_that_has_run_can_be_pickled(module, function):
    check(function)
    check(pickle.loads(module.dumps(function)))


def check_pickle(data):
    check(pickle.loads(data))


def test_spawned_processes_run_what_they_are_sent():
    gain = 2

    class Local(Model):
        @onepass.jit(strict=True)
        def method(self, x):
            return (self.gain * x + 1).sum(axis=1)

    by_value = [onepass.jit(lambda x: (gain * x + 1).sum(axis=1), strict=True), Local().method]
    for function in by_value:
        check(function)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(check, FUNCTIONS))
        list(pool.map(check_pickle, map(cloudpickle.dumps, by_value)))


def test_cloudpickle_sends_a_scripts_decorated_function_by_value(monkeypatch):
    script = {"__name__": "__main__", "onepass": onepass}
    exec("@onepass.jit(strict=True)\ndef in_script(x):\n    return (2 * x + 1).sum(axis=1)", script)
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "in_script", script["in_script"], raising=False)
        data = cloudpickle.dumps(script["in_script"])
    check_pickle(data)


def fork_while_compiling():
    def child():
        faulthandler.dump_traceback_later(20, exit=True)
        check(decorated)
        check_new_program(1000)

    def compile_forever():
        sys.setprofile(lambda *_: time.sleep(0))  # Let a fork happen at any call.
        for number in itertools.count(2000):
            check_new_program(number)

    check(decorated)
    threading.Thread(target=compile_forever, daemon=True).start()
    assert all(in_fork(child) for _ in range(60))


def interrupt():
    """Minutes of work, in a few megabytes."""
    function = onepass.jit(lambda x: np.sin(x[:, None] * x).sum(axis=1), strict=True)
    function(X.ravel()[:1000])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        function(np.linspace(0, 1, 400_000))
    assert time.monotonic() - start < 20
    check(decorated)


def check_workers(expected):
    before = len(os.listdir("/proc/self/task"))
    onepass.jit(lambda x: np.sin(x).sum(), strict=True)(np.ones(2_000_000))
    assert len(os.listdir("/proc/self/task")) - before == expected


def obey_limits():
    def under(limit, workers):
        limit()
        check_workers(workers)

    os.environ.pop("OMP_NUM_THREADS", None)
    cores = sorted(os.sched_getaffinity(0))
    for limit, workers in [
        (lambda: os.sched_setaffinity(0, cores[:2]), min(2, limits.usable_cores()) - 1),
        (lambda: os.sched_setaffinity(0, cores[:1]), 0),
        (lambda: os.environ.update(OMP_NUM_THREADS="1"), 0),
        (lambda: setattr(limits, "cgroup_cores", lambda: (1,)), 0),
    ]:
        assert in_fork(partial(under, limit, workers))


@pytest.mark.parametrize("scenario", [fork_while_compiling, interrupt, pytest.param(obey_limits, marks=linux_only)])
def test_forks_signals_and_limits(scenario):
    run_alone(scenario)


def test_a_function_does_not_keep_its_arguments_and_is_not_kept():
    function, x = onepass.jit(lambda x: x + 1, strict=True), X.copy()
    argument, result = weakref.ref(x), weakref.ref(function(x))
    del x
    gc.collect()
    assert argument() is None and result() is None
    function = weakref.ref(function)
    gc.collect()
    assert function() is None


def executable_bytes():
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@linux_only
def test_machine_code_is_unmapped_with_its_last_reference():
    codes = [Code("define void @f() { ret void }", host()) for _ in range(100)]
    loaded = executable_bytes()
    del codes
    assert loaded - executable_bytes() >= 100 * 4096
