"""The assorted programs and the sweep's grid in benchmarks/ give NumPy's answers."""

import assorted
import inputs
import measuring
import pytest
import sweep
import sweep_cases

import onepass

INTERFACES = [name for name in sweep_cases.TABLES if name != "torch"]
ONE_FORM_OF_EACH = {(case.interface, case.name): case for name in INTERFACES for case in sweep_cases.cases(name, [200])}


@pytest.mark.parametrize("name", inputs.GROUPS["assorted"])
def test_an_assorted_program_compiles_and_agrees_with_numpy(name):
    program, args = getattr(assorted, name), inputs.make(name, scale=1e-4)
    got, want = measuring.arrays(onepass.jit(program, strict=True)(*args)), measuring.arrays(program(*args))
    assert [part.dtype for part in got] == [part.dtype for part in want]
    assert measuring.all_agree(got, want, 1e-4)


@pytest.mark.parametrize("case", ONE_FORM_OF_EACH.values(), ids=str)
def test_a_case_of_the_sweep_agrees_with_numpy(case):
    args = case.arguments()
    ours, baseline = sweep.contenders(case, args, strict=True)
    assert measuring.all_agree(measuring.arrays(ours()), measuring.arrays(baseline()), 1e-4)
