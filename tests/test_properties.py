"""Random programs that are all kernels give NumPy's answer, at sizes around vectors, tiles and chunks."""

import pytest
from fuzzing.variants import check_tame


@pytest.mark.parametrize("seed", range(300))
def test_small_programs_agree_on_every_back_end(seed):
    for backend in ("interpreter", "cpu"):
        check_tame(seed, largest=2500, backend=backend, max_buffers=4 if seed % 5 == 0 else None)


@pytest.mark.parametrize("seed", range(1000, 1150))
def test_programs_of_many_chunks_agree(seed):
    check_tame(seed, largest=600_000)


@pytest.mark.parametrize("seed", range(2000, 2080))
def test_the_forms_for_large_arrays_agree_on_small_ones(seed):
    check_tame(seed, largest=20_000, lowered=True, threads=3)


@pytest.mark.parametrize("seed", range(60))
def test_message_passing_agrees(seed):
    check_tame(
        seed, largest=400, only=["graphs"], lowered=True, threads=3, backend="cpu" if seed % 4 else "interpreter"
    )
