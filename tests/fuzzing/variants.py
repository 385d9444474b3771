"""Checks a program with the compiler altered, to reach code that this machine and small arrays would not."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from formula_loops import PROCESSORS

from fuzzing import judge
from fuzzing.arrays import fenced_allocator
from fuzzing.generator import Program
from onepass.backends.cpu import chunks, machine, schedule, tiling
from onepass.fusion import context, loops
from onepass.lower import space
from onepass.passes import edges as grouping
from onepass.runtime import program, sorting, targets

LOWERED = {
    schedule: {
        "STREAMING_BYTES": 0,
        "CACHED_BYTES": 0,
        "FEW_BINS": 4,
        "Budget": partial(context.Budget, long_row=64),
    },
    chunks: {"CHUNK_SECONDS": 1e-8, "COLUMN_ROWS": 4},
    tiling: {"LARGE": 100},
    space: {"SHORTEST_ALIGNED_ROW": 0, "LARGE": 100},
    loops: {"LARGE": 100},
    grouping: {"FEWEST_EDGES": 2, "FEWEST_ROWS": 2},
    sorting: {"KEYS_FOR_A_THREAD": 16, "HUB_SHARE": 4, "HUB_PIECES": 1, "EDGES_FOR_A_WARP": 2},
}
"""The sizes that choose the forms for large arrays."""


def check(source, seed=0, *, processor="host", lowered=False, fenced=False, **options):
    """`judge.check`, for one of `PROCESSORS`. If `fenced`, results and temporaries end at guard pages too."""
    changes = dict(LOWERED) if lowered else {}
    if processor != "host":
        changes[machine] = {"host": lambda: PROCESSORS[processor]}
    if fenced:
        changes[targets._OnHost] = {"allocator": staticmethod(fenced_allocator)}
    with ExitStack() as stack:
        for owner, values in changes.items():
            stack.enter_context(patch.multiple(owner, **values))
        if changes:  # Plans are not keyed on any of these.
            program._template.cache_clear()
            stack.callback(program._template.cache_clear)
        judge.check(source, seed, **options)


def check_tame(seed, largest, only=None, **options):
    """Check the seed's tame program, in this process."""
    source = Program(seed, largest, tame=True, only=only).source
    print(source)  # pytest shows this after a failure.
    check(source, seed, **options)
