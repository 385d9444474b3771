"""Random programs give NumPy's answer, the fuzzer notices when they do not, and what it once found stays right."""

import pytest
from formula_loops import PROCESSORS
from fuzzing import judge
from fuzzing.campaign import Sandbox
from fuzzing.generator import Program
from fuzzing.shrink import shrink
from fuzzing.variants import check

from onepass.ir.operators import OPERATORS


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


def assert_pass(sandbox, seeds, *arguments, **options):
    reports = [report for seed in seeds if (report := sandbox.try_seed(seed, *arguments, **options))]
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.mark.parametrize("start", range(0, 300, 100))
def test_programs_in_the_interpreter(sandbox, start):
    assert_pass(sandbox, range(start, start + 100), 80, "interpreter")


@pytest.mark.parametrize("start", range(300, 400, 50))
def test_programs_as_machine_code(sandbox, start):
    assert_pass(sandbox, range(start, start + 50), 1300, "cpu")


@pytest.mark.parametrize("processor", sorted(PROCESSORS.keys() - {"host"}))
def test_programs_for_older_processors(sandbox, processor):
    assert_pass(sandbox, range(400, 420), 300, "cpu", processor)


def test_a_seed_always_gives_the_same_program():
    assert Program(5).source == Program(5).source != Program(6).source


@pytest.mark.parametrize(
    ("statement", "right", "wrong"),
    [
        ("v2 = a1 * 0", "multiply", "minimum"),
        ("v2 = -(a1 - a1)", "negative", "positive"),
        ("v2: ulps() = np.sin(a1 / 100)", "sin", "tanh"),
        ("v2: summed(a1) = np.mean(a1)", "divide", "multiply"),
    ],
)
def test_a_wrong_operator_is_noticed(monkeypatch, statement, right, wrong):
    source = f"def program(a1: array((40,), 'f4', 'wide')):\n    {statement}\n    return v2"
    check(source, backend="interpreter")
    monkeypatch.setitem(OPERATORS, right, OPERATORS[wrong])
    with pytest.raises(judge.Fault):
        check(source, backend="interpreter")


@pytest.mark.parametrize("start", ["3", "-1"])
def test_a_step_past_an_array_is_a_crash(sandbox, start):
    beyond = f"np.lib.stride_tricks.as_strided(array((3,), 'f8'), (2,), ({start} * 8,))"
    assert sandbox.fault(f"def program(a1: {beyond}):\n    return a1 + 1", 0, {}) == ("crashed or hung", "")


def test_shrinking_keeps_only_what_the_failure_needs():
    source = """
def program(a1: array((33, 17), 'f4', steps=[1, 2]), a2: array((17,), 'f4')):
    v3 = a1 * a2 + 1
    for step in range(5):
        v4 = np.cumsum(v3 - a2, 0)
    return v4.T, v3
"""

    def has_running_sum(candidate):
        try:
            return "cumsum" in candidate and not check(candidate, strict=False)
        except Exception:
            return False

    small = shrink(source.strip(), has_running_sum)
    assert small.count("\n") <= 2
    assert not {"a2", "steps", "33", "for"} & set(small.replace("(", " ").replace("=", " ").split())


FOUND = [
    # An array that is assigned to itself must still be writeable.
    "a1: array((3,), 'f8', readonly=call == 1)): a1[...] = a1; return a1",
    # NumPy goes through reversed arrays backwards, so the first of several writes may win.
    "a1: array((2, 2), 'f8'), k2: array((9,), 'i8', (0, 2)), a3: array((9,), 'f8', 'wide')): "
    "a1[k2[::-1], k2[::-1]] = a3[::-1]; return a1",
    "a1: array((2, 2), 'f8'), k2: np.broadcast_to(0, (2, 2)), a3: array((2, 2), 'f8', 'wide', steps=[-1, 1])): "
    "np.put_along_axis(a1, k2, a3, 0); return a1",
    # A broadcast mask has no say in the memory order of a sum.
    "a1: np.broadcast_to(array((2,), 'f8'), (1, 2, 2)), k2: array((2,), '?')): return a1.sum(0, where=k2)",
    # A histogram of several dimensions is not contiguous.
    "a1: array((9,), 'f8')): v2 = np.histogram2d(a1, a1, 3)[0]; v2.ravel()[0] = -1; return v2",
    # Complex scalars ignore a NaN in the imaginary part, where the real parts settle a comparison.
    "a1: array((2,), 'c16')): a1[0] = complex(2, np.nan); return a1[0] > 1j, np.greater(a1[0], 1j)",
    # Real arrays have these attributes too.
    "a1: array((3,), 'f8')): a1.real = 2; return a1",
    "a1: array((3,), 'f8')): a1.imag = 2; return a1",
]


@pytest.mark.parametrize("program", FOUND)
def test_what_the_fuzzer_found(program):
    check(f"def program({program}")
