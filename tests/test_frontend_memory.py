"""Aliasing, mutation, odd arrays, and how long temporaries live."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from agreement import LAYOUTS, agree, assert_same, library_calls, outcome, program, sample

import onepass
from onepass.frontend import Evaluation, record
from onepass.ir.nodes import Splice


def unaligned():
    array = np.zeros(8 * 12 + 1, np.uint8)[1:].view(np.float64)
    array[:] = sample(12)
    return array


def packed_field():
    records = np.zeros(12, [("tag", "u1"), ("value", "f8")])
    records["value"] = sample(12)
    return records["value"]


def read_only():
    array = sample(12)
    array.flags.writeable = False
    return array


ODD_ARRAYS = {
    "unaligned": unaligned,
    "packed": packed_field,
    "byte-swapped": lambda: sample(12).astype(np.dtype(float).newbyteorder()),
    "read-only": read_only,
    "broadcast": lambda: np.broadcast_to(np.float64(3), 12),
    "empty": lambda: np.zeros(0),
    "complex": lambda: sample(12) * (1 + 2j),
    "long double": lambda: sample(12, np.longdouble),
    "long long": lambda: sample(12, np.longlong),
    "durations": lambda: sample(12, "m8[s]"),
    "strings": lambda: np.array(list("abcdefghijkl")),
}
USES = ["x + x, x[::2], x.sum(), x.copy(), x.reshape(-1, 2).T * 2", "x[1:] += x[:-1]; x *= 2; x[::3], x + x"]


@pytest.mark.parametrize("source", USES)
@pytest.mark.parametrize("kind", ODD_ARRAYS)
def test_odd_arrays(kind, source):
    agree(program(source, "x"), lambda: [ODD_ARRAYS[kind]()])


@pytest.mark.parametrize("mode", ["r+", "r"])
@pytest.mark.parametrize("source", [*USES, "np.asarray(x), np.zeros_like(x), x[[1]], x.astype('f4'), x.argmax()"])
def test_memory_mapped_arrays(tmp_path, source, mode):
    def mapped():
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        sample(12).tofile(path)
        return [np.memmap(path, np.float64, mode)]

    agree(program(source, "x"), mapped)


def test_a_replay_notices_arguments_that_have_come_to_overlap():
    plain = program("x += 1; x * y")
    jitted = onepass.jit(plain)
    for cut in (lambda a: (a[:8], a[8:]), lambda a: (a[:8], a[4:12]), lambda a: (a[:8], a[8:]), lambda a: (a[:8],) * 2):
        ours, theirs = sample(16), sample(16)
        assert_same([jitted(*cut(ours)), ours], [plain(*cut(theirs)), theirs])


def test_columns_of_one_matrix_do_not_overlap():
    agree(program("x += y; y *= x; None"), lambda: tuple(sample((9, 2)).T))


def test_a_write_to_an_overlapping_argument_is_left_to_numpy():
    x = sample(9)
    with pytest.raises(onepass.TraceError, match="overlaps"):
        onepass.jit(program("x += y; None"), strict=True)(x[1:], x[:-1])
    assert_same(x, sample(9))


def test_a_write_to_an_array_that_overlaps_itself_is_left_to_numpy():
    agree(
        program("x[0] += 1; x * 1", "x"),
        lambda: [np.lib.stride_tricks.as_strided(sample(9), (3, 3), (8, 8))],
        strict=False,
    )


@pytest.mark.parametrize(
    "source",
    [
        "d = np.einsum('ii->i', x); d += 1; x * 1",
        "d = np.diagonal(x); x += 1; d * 1",
        "x += 1; x.view('i8')",
        "z = x * 1j; z.imag[0] = 0; z",
        "np.nan_to_num(x, copy=False)",
        "x.cumsum(0, None, x)",
        "np.median(x, overwrite_input=True)",
        "r = np.float64(x); x += 1; r",
        "r = np.exp([1.0, 2.0]); v = np.asarray(r); r[0] = 5; v * 1",
        "r = np.exp([1.0, 2.0, 3.0]); z = x * r; r[0] = 5; r += x[0]; z, r",
        "x.shape = (9,); x",
    ],
)
def test_memory_that_is_shared_out_of_sight(source):
    agree(program(source, "x"), lambda: [sample((3, 3))], strict=False)


def test_a_failed_replay_has_written_nothing():
    plain = program("x[0] = 0; np.add.at(x, y % 9, 1); x[y] * 2")
    jitted = onepass.jit(plain, strict=True)
    for index in (1, 2, 9, 3):
        ours, theirs, i = sample(9), sample(9), np.array([0, index])
        assert_same([outcome(jitted, (ours, i)), ours], [outcome(plain, (theirs, i)), theirs])


def test_slice_updates_stay_splices_over_the_input():
    [step] = record(program("x.T[1:][::2] += 1; x[0, None] = 2; None", "x"), [sample((5, 6))], {}).steps
    [update] = step.graph.updates
    assert isinstance(update.value.kind, Splice)
    assert update.value.inputs[0].inputs[0] is update.target


def test_a_loop_of_library_writes_copies_once():
    def f(x, i):
        for _ in range(5):
            np.add.at(x, i, 1)

    copies = onepass.jit(f, strict=True)
    x, i = np.zeros(1_000_000), np.arange(3)
    for _ in range(2):
        assert peak_bytes(copies, x, i) < 1.5 * x.nbytes
    assert x[0] == 10


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_small_write_does_not_go_on_copying_a_large_array(dtype):
    jitted, x = onepass.jit(program("x[y] = 1; None")), np.zeros(500_000, dtype)
    jitted(x, np.arange(3))
    assert peak_bytes(jitted, x, np.arange(3)) < x.nbytes / 10


def peak_bytes(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_library_outputs_are_freed_as_a_loop_goes():
    def f(x):
        total = x
        for _ in range(30):
            total = total + np.cumsum(x)
        return total

    x, jitted = np.ones(600_000), onepass.jit(f, strict=True)
    for _ in range(2):
        assert peak_bytes(jitted, x) < 12 * x.nbytes
    assert_same(jitted(x), f(x))


def test_a_loop_that_reads_its_error_does_not_recompute():
    def f(x):
        while x.max() > 1:
            x = x / 2 + 0.25
        return x

    steps = record(f, [sample(50) * 1000], {}).steps
    assert len(steps) > 10
    assert {len(step.graph.results) for step in steps[1:]} == {2}
    agree(f, lambda: [sample(50) * 1000])


def test_a_large_cheap_intermediate_is_not_stored():
    def f(x):
        difference = x[:, None] - x
        return (difference / float(difference.max())).sum(axis=1)

    assert record(f, [sample(100)], {}).temporary_bytes == 8


def test_a_long_trace_is_cut_into_graphs():
    def f(x):
        for _ in range(1100):
            x = x + 1
        return x

    steps = record(f, [sample(4)], {}).steps
    assert {type(step) for step in steps} == {Evaluation}
    assert 1 < len(steps) < 20


def test_a_call_keeps_no_array_alive():
    class Holder:
        def __init__(self):
            self.array = sample(9)

        def apply(self, parts):
            return np.sort(self.array * parts[0]) + 1

    holder, parts, jitted = Holder(), [sample(9)], onepass.jit(Holder.apply, strict=True)
    gc.disable()
    try:
        references = [weakref.ref(array) for array in (jitted(holder, parts), holder.array, parts[0])]
        del holder, parts
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def random_key(rng, shape):
    def item(extent):
        start, stop = (rng.choice([None, None, int(rng.integers(-extent - 1, extent + 2))]) for _ in range(2))
        return (
            int(rng.integers(-extent, extent))
            if extent and rng.random() < 0.2
            else slice(start, stop, rng.choice([None, None, 2, -1, -2]))
        )

    key = [item(extent) for extent in shape[: rng.integers(len(shape) + 1)]]
    if rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), None)
    return (*key, ...)


def random_program(rng, arrays):
    """Statements over views of x and y, run as they are chosen so that each fits the shapes."""
    names, lines = {"np": np, **dict(zip("xy", arrays, strict=True))}, []
    live = ["x", "y"]
    for number in range(10):
        a, b = rng.choice(live, 2)
        shape, new = names[a].shape, f"v{number}"
        choices = [
            f"{new} = {a}[{random_key(rng, shape)}]",
            f"{new} = {a}.transpose({rng.permutation(len(shape)).tolist()})",
            f"{new} = {a}.reshape({rng.choice(['-1', '-1, 2', '2, -1', '3, 1, -1'])})",
            f"{new} = np.asarray({a} {rng.choice(['+', '-'])} {b}.sum())",
            f"{new} = np.asarray({a} * 2).copy('K')",
            f"{new} = np.cumsum({a}, -1)",
            f"{a}[{random_key(rng, shape)}] {rng.choice(['=', '+='])} {b}.sum() % 7",
            f"{a} -= np.flip({a})",
            f"{a}[{a} % 3 == 0] = {number}",
            f"{a}.sort(0)",
            f"{a} += 1 if {b}.sum() % 2 else 2",
        ]
        line = choices[rng.integers(len(choices))]
        try:
            exec(line, names)
        except (ValueError, IndexError):
            continue
        lines.append(line)
        live += [new] * (new in names)
    return "; ".join([*lines, ", ".join(live)])


@pytest.mark.parametrize("seed", range(60))
def test_random_views_and_writes(seed):
    rng = np.random.default_rng(seed)
    layouts = rng.choice(list(LAYOUTS), 2)

    def arguments():
        return sample((4, 3, 6), "i8", layouts[0]), sample((6, 4), "i8", layouts[1], seed=1)

    with onepass.settings(backend="interpreter" if seed % 6 else "cpu"):
        agree(program(random_program(rng, arguments())), arguments)


def test_a_mid_chain_sort_is_the_only_library_call():
    assert library_calls(program("np.sort(x * 2) + y"), sample(9), sample(9)) == ["sort"]
