"""Random programs give NumPy's answer, in the interpreter and as machine code."""

from functools import partial

import numpy as np
import pytest
from programs import Program

import onepass

strict = partial(onepass.jit, strict=True)


def check(program, **options):
    expected = program.run(lambda function: function)
    with onepass.settings(**options):
        found = program.run(strict)
    for got, want in zip(found, expected, strict=True):
        assert type(got) is type(want), program.source
        np.testing.assert_array_equal(got, want, program.source, strict=True)


@pytest.mark.parametrize("seed", range(300))
def test_small_programs_agree_on_every_back_end(seed):
    program = Program(seed, largest=2500)
    for backend in ("interpreter", "cpu"):
        check(program, backend=backend, max_buffers=4 if seed % 5 == 0 else None)


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_programs_of_many_chunks_agree(seed):
    check(Program(seed, largest=600_000))
