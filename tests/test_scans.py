"""Running totals give NumPy's values, dtypes, layouts and errors."""

import numpy as np
import pytest
from agreement import LAYOUTS, agree, library_calls, program, sample

SCANS = [
    "np.cumsum(x)",
    "x.cumsum(0), x.cumsum(1), x.cumsum(-1)",
    "np.cumprod(x % 2 + 1, 1)",
    "np.cumsum(x, 1, np.float32), np.cumsum(x, 0, np.int8)",
    "np.maximum.accumulate(x), np.fmin.accumulate(x - y, -1)",
    "np.logical_or.accumulate(x > 8, 1), np.bitwise_xor.accumulate(x.astype(int), 2)",
    "np.nancumsum(np.where(x > 7, np.nan, x), 1), np.nancumprod(np.where(x > 2, np.nan, x), 0)",
    "np.cumsum(x[::-1, :, ::-1], 2)[..., ::-1]",
    "np.cumsum(x, 1, out=y)",
    "np.cumsum(x, 2, out=x)",
    "np.cumsum(x + 1j * y, 1)",
]
if hasattr(np, "cumulative_sum"):
    SCANS.append("np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x[0, 0] % 2)")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", SCANS)
def test_scans_are_compiled(source, layout):
    def arguments():
        return sample((5, 7, 37), layout=layout), sample((5, 7, 37), seed=1)

    agree(program(source), arguments)
    assert library_calls(program(source), *arguments()) == []


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "u8", "f2", "f4", "c8"])
def test_every_dtype(dtype):
    agree(program("x.cumsum(), np.maximum.accumulate(x), x[:9].cumprod()", "x"), lambda: [sample(301, dtype)])


@pytest.mark.parametrize(
    "source",
    [
        "x.cumsum(2)",
        "x[:0].cumsum(0)",
        "x[0, 0].cumsum()",
        "np.add.accumulate(x, None)",
        "np.subtract.accumulate(x)",
        "np.cumsum(x, out=y)",
        "np.cumsum(x / 2, 0, out=y.astype(int))",
    ],
)
def test_errors_and_rare_forms(source):
    agree(program(source), lambda: (sample((4, 5)), sample((4, 5))))


def test_special_values():
    x = np.array([-0.0, -0.0, 1, np.inf, 2, np.nan, 3])
    agree(program("1 / x.cumsum(), np.maximum.accumulate(x), np.fmax.accumulate(x[::-1])", "x"), lambda: [x])
