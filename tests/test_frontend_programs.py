"""Ordinary Python, which must give the same results and leave the same state whichever way a call goes."""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import types

import numpy as np
import pytest
from agreement import outcome, program, sample

import onepass


@dataclasses.dataclass(order=True)
class Item:
    rank: int
    data: object = None


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a):
        self.a = a

    def __repr__(self):
        return f"Slotted({self.a!r}, {getattr(self, 'b', None)!r})"

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return [self.a, 1, 2][index]

    @classmethod
    def of(cls, a):
        return cls(a * 2)

    @functools.singledispatchmethod
    def dispatch(self, a):
        return a


class Cached:
    made = 0

    def __init__(self, a):
        self.a = a

    def __repr__(self):
        return repr(vars(self))

    @functools.cached_property
    def double(self):
        return self.a * 2

    def __iter__(self):
        yield self.a
        yield self.a + 1

    def __lt__(self, other):
        return len(self.a) < len(other.a)

    def __rmul__(self, other):
        return "reflected"


class Deferring(Cached):
    __array_ufunc__ = None


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@logged
def power(x, n=3, *rest, **named):
    return x if n == 0 else x * power(x, n - 1)


@functools.lru_cache
def cached(n):
    return n * 2


def appends(x, seen=[]):  # noqa: B006
    seen.append(1)
    return x * (len(seen) > 0)


PROGRAMS = """
sorted([Item(2, x), Item(1, -x)])[0].data
Item(1) == Item(1), Item(1) != Item(2), Item(1) in [Item(1)], s.item == Item(1, 2)
dataclasses.replace(s.item, data=x * 2)
dataclasses.asdict(Item(1, x))
repr(Item(1, x)), str(s.item), f'{s.item}'
s.item.rank += 1; s.item
s.slotted.b = x + 1; hasattr(s.slotted, 'b'), s.slotted.b
hasattr(s.slotted, 'b'), getattr(s.slotted, 'b', 0), len(s.slotted), bool(s.slotted)
s.slotted.c = 1; 0
list(s.slotted), 1 in [*s.slotted][1:]
Slotted.of(x), s.slotted.of(x)
s.slotted.dispatch(x)
s.cached.double + x
[*s.cached], max(s.cached, Cached(x[:2])) is s.cached
x * Deferring(x), 2 * s.cached
x * s.cached
del s.item; 0
Cached.made += 1; Cached.made -= 1; Cached.made
power(x), power(x, n=1, other=2), power.__name__, power.__doc__
cached(len(x)) * x, appends(x)
s.items.sort(key=lambda v: -v); s.items.pop() * x
s.item.rank += 1; s.items *= s.item.rank; s.table['items'] = s.items; s.item.data = s.items; 0
alias = s.items; alias *= s.item.rank; s.item.rank += 1; 0
s.items += [len(s.items)]; s.items.reverse(); s.items.index(1)
s.table.setdefault('n', []).append(x.sum()); len(s.table['n'])
s.table.update(z=x * 2); s.table.pop('a', None)
s.table['a'], s.table['b'] = s.table['b'], s.table['a']; list(s.table.items())
s.table[len(s.table)] = s.items; s.items.append(0); s.table.copy()
s.table['w'] *= 2; s.table['w'] is s.weights, s.weights + 1
s.set.add(len(s.set)); sorted(s.set)
s.queue.append(x * 2); len(s.queue)
s.counts['a'] += 1; s.counts['a'] * x
{1, 2} | {len(x)}, frozenset([1])
{float(v) for v in x}, {v.item(): i for i, v in enumerate(x)}
sorted(x)[:2], min(x), max(x, key=abs), sum(x), list(reversed(x))[0], any(x > 3)
'%.2f %d %s' % (x.mean(), x.sum(), x[0]), '{:>8.1f}'.format(x.max()), f'{x!r} {x[0]!r} {x.sum():e}'
str([x.sum()]), str({'a': x[:2]}), ', '.join(map(str, x))
json.dumps({'total': x.sum()})
s.logger.warning('total %s', x.sum()); x * 2
s.logger.debug('total %s', x.sum()); x * 2
functools.reduce(operator.add, [x, x, x]), functools.partial(np.add, x)(1), operator.attrgetter('weights')(s)
list(itertools.accumulate([x, x * 2])), [a * b for a, b in itertools.product([x, 1], repeat=2)]
next(s.iterator) * x
copy.copy(x), copy.deepcopy([x]), copy.copy(s.item)
dict(zip('ab', (x, -x))), [*map(np.negative, [x])], list(filter(None, [0, 1]))
isinstance(s.items, list), isinstance(s.item, Item), type(s.item).__name__, isinstance(x, collections.abc.Sized)
isinstance(s.item, collections.abc.Hashable), isinstance(x.sum(), float), callable(power), type(power).__name__
id(x) == id(x), vars(s.item), dir(s.item)[:1]
x.sum() in [1, 2], [0, 1, 2][x.argmin() % 3], list(range(x.argmax())), round(x.mean(), 1), math.floor(x[0])
(lambda *a, **k: (a, k))(*x[:2], **s.table)
s.missing
s.table['missing']
s.items.append(1); 1 / 0
x[0] = 5; s.items.remove(99)
s.new = s.weights; s.weights = x; s.new[0] = 7; s.new
s.f = power; s.f(x, 1), s.f is power
s.item.data = s.item; s.item.data.rank = 5; s.item.data = None; s.item.rank
a = Item(1); a.data = [a]; a.data[0].rank
s.cached.__init__(x); s.cached.a is x
s.cached.__iter__ = None; len([*s.cached])
s.slotted.of == s.slotted.of, s.cached.__iter__ == s.cached.__iter__, {s.cached: 1}[s.cached]
np.array(s.items) * 2, np.asarray(s.slotted[1]), np.sum(s.items), np.array([s.weights, x])
np.float64(s.items), np.float32([x[0], 1]), bytes(2), np.dtype(x.dtype).name, np.finfo(x.dtype).eps
v = np.float64(s.items); v += 1; w = v * x[:3]; v += 1; w, v
print(s.items, s.table, x.dtype, None, s.slotted); print(); 0
s.items.append(x.sum()); print(s.items); s.items.pop()
s.rng.shuffle(s.items); s.rng.integers(9), s.rng.choice(s.items), s.rng.random(2)
s.rng.random(2), s.rng.random(out=x), s.rng.bit_generator.state
s.rng.random(8, 'f8', x); x
s.draw(size=2), s.rng.normal(size=2), s.draw == s.rng.normal
"""


def state():
    weights, rng, logger = sample(8, seed=1), np.random.default_rng(0), logging.Logger("program", logging.INFO)
    logger.addHandler(logging.StreamHandler(log := io.StringIO()))
    shown = {
        "item": Item(1, 2),
        "slotted": Slotted(sample(8)),
        "cached": Cached(sample(8)),
        "items": [3, 1, 2],
        "table": {"a": 1, "b": 2.0, "w": weights},
        "weights": weights,
        "set": {0},
        "queue": collections.deque(),
        "counts": collections.Counter(),
        "iterator": itertools.count(),
    }
    return types.SimpleNamespace(**shown, logger=logger, rng=rng, draw=rng.normal), log


def history(function):
    (s, log), seen = state(), []
    with contextlib.redirect_stdout(log):
        for seed in range(4):
            x = sample(8, seed=seed)
            result = outcome(function, (x, s))
            shown = {name: value for name, value in vars(s).items() if name not in ("rng", "draw")}
            seen.append(repr([result, x, shown, s.rng.random()]))
    return seen, log.getvalue()


@pytest.mark.parametrize("source", PROGRAMS.strip().splitlines())
def test_a_program_cannot_tell_that_it_is_jitted(source):
    function = program(source, "x, s")
    function.__globals__.update(globals())
    assert history(onepass.jit(function)) == history(function)


def test_a_replay_that_loses_to_numpy_is_dropped(monkeypatch):
    clock, plain = itertools.count(), []

    def slow_replays():
        """Each reading is later, and a replay's two are further apart than a plain call's."""
        return next(clock) * 1e-3 - len(plain) * 0.9e-3

    def f(x):
        return x.any()

    jitted, x = onepass.jit(f), sample(1000)
    jitted(x)
    [[contest]] = jitted._replays.values()
    monkeypatch.setattr("onepass.frontend.contest.time", types.SimpleNamespace(perf_counter=slow_replays))
    contest._function = jitted.function = lambda x: plain.append(1) or f(x)
    assert all(jitted(x) for _ in range(30))
    assert len(plain) == 23


def test_sizes_that_come_round_again_are_replayed():
    jitted = onepass.jit(lambda x: x * 2, strict=True)
    for expected in (40, 0):
        before = onepass.cache_info().traces
        for size in range(10, 50):
            jitted(sample(size))
        assert onepass.cache_info().traces - before == expected
