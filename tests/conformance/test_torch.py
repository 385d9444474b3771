"""Compiled code does what eager PyTorch does. test_numpy.py says what a case is."""

import functools

import pytest
import torch
import torch_cases
from compiling import fresh_dynamo  # noqa: F401
from test_numpy import check

CASES = {name.removeprefix("case_"): case for name, case in vars(torch_cases).items() if name.startswith("case_")}


@pytest.mark.parametrize("name", CASES)
def test_compiled_code_does_what_pytorch_does(name):
    verdict, explanation = check(
        CASES[name], functools.partial(torch.compile, backend="onepass", options={"strict": True})
    )
    assert verdict == "passed", f"{explanation}\n{CASES[name].__doc__}"
