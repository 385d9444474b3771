"""Jitted code does what plain NumPy does.

A case is a function `case_<name>(jit)` that returns observations. It runs once with a jit that
does nothing, then twice (cold, then warm) with onepass's, and the observations must agree
in type, dtype, shape and value. NaN equals NaN; the sign of zero counts. See marks.py for the rest.
"""

import contextlib
import functools
import importlib
import multiprocessing
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pytest
from samples import Raised

import onepass

CASES = [
    pytest.param(case, id=name.removeprefix("case_"))
    for path in sorted(Path(__file__).parent.glob("numpy_cases_*.py"))
    for name, case in vars(importlib.import_module(path.stem)).items()
    if name.startswith("case_")
]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("case", CASES)
def test_jit_does_what_numpy_does(case):
    jit = onepass.jit if hasattr(case, "may_fall_back") else functools.partial(onepass.jit, strict=True)
    verdict, explanation = check_in_child(case, jit, seconds=120)
    assert verdict == "passed", f"{explanation}\n{case.__doc__}"


def identity(function):
    return function


def reusing(jit):
    """Give the warm run the cold run's jitted functions, wherever they capture nothing."""
    jitted = {}

    def reuse(function):
        if any(getattr(function, name, True) for name in ("__closure__", "__defaults__", "__kwdefaults__")):
            return jit(function)
        if id(function.__code__) not in jitted:
            jitted[id(function.__code__)] = jit(function)
        return jitted[id(function.__code__)]

    return reuse


def as_array(value):
    if hasattr(value, "detach"):
        return (value.double() if value.is_floating_point() else value).numpy(force=True)
    return np.asarray(value)


def matching(got, want, tolerance):
    """Elementwise: does `got` count as `want`?"""
    if want.dtype.kind == "c":
        if tolerance:
            return np.isclose(got, want, *tolerance, equal_nan=True)
        return matching(got.real, want.real, None) & matching(got.imag, want.imag, None)
    if want.dtype.kind != "f":
        return got == want
    if tolerance:
        return np.isclose(got.astype(np.longdouble), want.astype(np.longdouble), *tolerance, equal_nan=True)
    return (got == want) & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)


def differences(got, want, tolerance, where):
    """Yield (verdict, explanation) for each observation that differs."""
    if isinstance(got, Raised):
        if not isinstance(want, Raised) or got != want:
            yield "raised", f"{where}: {got.name}, expected {getattr(want, 'name', 'no exception')}"
    elif isinstance(want, Raised):
        yield "differs", f"{where}: no exception, expected {want.name}"
    elif type(got) is not type(want):
        yield "differs", f"{where}: type {type(got).__name__}, expected {type(want).__name__}"
    elif isinstance(want, dict):
        yield from differences(list(got.items()), list(want.items()), tolerance, f"{where}.items()")
    elif isinstance(want, (tuple, list)):
        if len(got) != len(want):
            yield "differs", f"{where}: length {len(got)}, expected {len(want)}"
        for index, pair in enumerate(zip(got, want, strict=False)):
            yield from differences(*pair, tolerance, f"{where}[{index}]")
    else:
        for name in ("dtype", "shape", "requires_grad"):
            if getattr(got, name, None) != getattr(want, name, None):
                yield "differs", f"{where}: {name} {getattr(got, name)}, expected {getattr(want, name)}"
                return
        got, want = as_array(got).ravel(), as_array(want).ravel()
        wrong = np.flatnonzero(~matching(got, want, tolerance))
        if wrong.size:
            at = wrong[0]
            count = f" at {at} ({wrong.size} of {want.size} differ)" if want.size > 1 else ""
            yield "differs", f"{where}: {got.item(at)!r}, expected {want.item(at)!r}{count}"


def describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def check(case, jit):
    warnings.simplefilter("ignore")
    try:
        want = getattr(case, "expected", None) or case(identity)
    except Exception as error:
        return "broken", f"the case fails without any jit: {describe(error)}"
    jit = reusing(jit)
    for run in ("cold", "warm"):
        try:
            got = case(jit)
        except Exception as error:
            return "raised", f"{run}: {describe(error)}"
        for difference in differences(got, want, getattr(case, "tolerance", None), run):
            return difference
    return "passed", ""


def check_in_child(case, jit, seconds):
    """A crash or a hang then fails this case alone."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        os.setpgid(0, 0)
        sender.send(check(case, jit))

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else ("hung", f"no answer in {seconds:g} s")
    except EOFError:
        child.join(5)
        return "crashed", f"exit code {child.exitcode}"
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)  # The child's own group: it and whatever it started.
        child.join()
