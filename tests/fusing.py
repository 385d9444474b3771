"""A fusion test is a program with its expected kernels beside it."""

import numpy as np

import onepass

TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-12}


def normal(*shape, dtype=np.float64, order="C"):
    return lambda rng: np.asarray(rng.standard_normal(shape), dtype, order=order)


def integers(low, high, *shape, dtype=np.int64):
    return lambda rng: rng.integers(low, high, shape, dtype=dtype)


def arguments(makers):
    rng = np.random.default_rng(0)
    return [make(rng) if callable(make) else make for make in makers]


def assert_agree(got, want):
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_agree(*pair)
        return
    assert type(got) is type(want)
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if tolerance := TOLERANCE.get(want.dtype.name):
        typical = np.abs(want[np.isfinite(want)]).astype(float).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)
    else:
        np.testing.assert_array_equal(got, want)


def fuses(*makers, kernels, temporary_bytes=0, library_calls=0, refusal=None, **options):
    """Check the report, and the answer of both back ends against NumPy's."""

    def decorate(program):
        def test():
            expected_arguments = arguments(makers)
            expected = program(*expected_arguments)
            with onepass.settings(**options):
                report = onepass.explain(program, *arguments(makers))
                for backend in ("cpu", "interpreter"):
                    given = arguments(makers)
                    with onepass.settings(backend=backend):
                        assert_agree(onepass.jit(program, strict=True)(*given), expected)
                    assert_agree(given, expected_arguments)
            assert (len(report.kernels), len(report.library_calls)) == (kernels, library_calls), report
            assert report.temporary_bytes == temporary_bytes, report
            assert refusal is None or any(refusal in found.reason for found in report.refusals), report
            assert all(found.where.file == program.__code__.co_filename for found in report.refusals)

        test.__doc__ = program.__doc__
        test.case = program, makers, options
        return test

    return decorate
