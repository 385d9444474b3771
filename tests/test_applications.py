"""The programs of benchmarks/applications.py give NumPy's answers."""

import applications_cases as cases
import pytest

import onepass


@pytest.mark.parametrize("name", cases.PROGRAMS)
def test_an_application_compiles_and_agrees_with_numpy(name):
    jitted, args = onepass.jit(cases.PROGRAMS[name], strict=True), cases.arguments(name, "small")
    for _ in ("traced", "replayed"):
        cases.check(name, jitted, args)
