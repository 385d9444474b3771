"""The index algebra, against Python's own integers."""

import itertools
import random

import pytest

from onepass.ir.index import Axis, Index, Quotient, every_position, flatten, row_major_strides, unflatten


def evaluate(index, point):
    total = index.offset
    for atom, factor in index.terms:
        if isinstance(atom, Axis):
            total += factor * point[atom.number]
        else:
            total += factor * divmod(evaluate(atom.dividend, point), atom.divisor)[not isinstance(atom, Quotient)]
    return total


def random_expression(rng, depth):
    """A function that works on indices and on integers alike."""
    if not depth:
        number = rng.randrange(3)
        return lambda axes: axes[number]
    left, right = random_expression(rng, depth - 1), random_expression(rng, rng.randrange(depth))
    factor, divisor = rng.choice([-6, -1, 2, 3, 4, 6, 12]), rng.choice([1, 2, 3, 4, 6, 12, 24])
    return rng.choice(
        [
            lambda axes: left(axes) * factor + right(axes),
            lambda axes: left(axes) + factor,
            lambda axes: left(axes) // divisor,
            lambda axes: left(axes) % divisor,
            lambda axes: left(axes) // divisor * divisor + right(axes) % divisor,
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_simplifying_keeps_values_and_bounds_hold(seed):
    rng = random.Random(seed)
    for _ in range(100):
        shape, expression = [rng.choice([1, 2, 3, 4, 6, 7]) for _ in range(3)], random_expression(rng, 5)
        index = expression(every_position(shape))
        least, greatest = index.bounds
        for point in itertools.product(*map(range, shape)):
            assert least <= evaluate(index, point) == expression(point) <= greatest


@pytest.mark.parametrize("shape", [(360,), (20, 18), (3, 4, 30), (5, 2, 6, 6)])
def test_a_reshape_of_dense_memory_needs_no_division(shape):
    flat = flatten(every_position((8, 45)), (45, 1))
    assert flatten(unflatten(flat, shape), row_major_strides(shape)) == flat


def test_an_index_prints_as_python():
    i, j = every_position((10, 7))
    assert str((i * 7 + j) // 2 + Index(offset=-3)) == "(i0 * 7 + i1) // 2 - 3"
