"""Forms that only large arrays take, brought within reach of small ones by lowering the sizes that choose them."""

from functools import partial

import pytest
from message_passing import MessagePassing
from programs import Program
from test_properties import check

from onepass.backends.cpu import schedule
from onepass.fusion import context, legality
from onepass.lower import space
from onepass.passes import edges as grouping
from onepass.runtime import edges, program, sorting, targets

LOWERED = {
    schedule: {"STREAMING_BYTES": 0, "CACHED_BYTES": 0, "CHUNK_SECONDS": 2e-8, "COLUMN_ROWS": 4, "FEW_BINS": 4},
    space: {"SHORTEST_ALIGNED_ROW": 0},
    legality: {"LARGE": 100},
    targets: {"Budget": partial(context.Budget, long_row=64)},
    grouping: {"FEWEST_EDGES": 2, "FEWEST_ROWS": 2},
    edges: {"HUB_SHARE": 4, "HUB_PIECES": 1},
    sorting: {"KEYS_FOR_A_THREAD": 16},
}


@pytest.fixture(autouse=True)
def lowered(monkeypatch):
    for module, values in LOWERED.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    program._template.cache_clear()
    yield
    program._template.cache_clear()


@pytest.mark.parametrize("seed", range(2000, 2080))
def test_random_programs(seed):
    check(Program(seed, largest=20_000), threads=3)


@pytest.mark.parametrize("seed", range(60))
def test_random_message_passing(seed):
    check(MessagePassing(seed), threads=3, backend="interpreter" if seed % 4 == 0 else "cpu")
