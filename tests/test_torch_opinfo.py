"""One of PyTorch's own samples for each of a seeded choice of operators. opinfo.py runs them all."""

import random

import opinfo
import pytest
import torch
from compiling import fresh_dynamo  # noqa: F401

from onepass.pytorch.aten.table import ROWS

INDEXING = "gather index_add index_put index_select scatter_add scatter_reduce.amax scatter_reduce.mean masked_select"
IN_TABLE = {getattr(key, "overloadpacket", key).__name__ for key in ROWS}
NAMED = sorted(name for name, op in opinfo.OPERATORS.items() if op.aten_name in IN_TABLE)
CHOSEN = sorted({*INDEXING.split(), *random.Random(0).sample(NAMED, 70)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CHOSEN)
def test_a_sample_gives_eager_values_and_gradients(name):
    op = opinfo.OPERATORS[name]
    for dtype in (torch.float32, random.Random(name).choice(opinfo.DTYPES[1:])):
        for sample in opinfo.samples_of(op, dtype, most=1):
            opinfo.compare(op, sample, dtype)
