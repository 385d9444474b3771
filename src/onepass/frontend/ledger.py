"""Whether tracing and replaying a function pay. What loses time gives way to the plain function."""

import math
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onepass.frontend import events
from onepass.frontend.tracing.tape import Ref, Replay, Verdict
from onepass.frontend.tracing.trace import Trace
from onepass.ir.memo import cached_property

FREE_LOSSES = 6
_TIMED_CALLS = 3
_AFFORDABLE_SECONDS = 1e-6
_AFFORDABLE_SHARE = 0.02
_TURNS = "RRRPPPRRPPRRPP"  # Replayed or plain. They come in runs, since each finds the other's memory in the cache.
_CLEAR_RATIO = 2
_MOST_VARYING = 64
_LEAST_SECONDS_PER_OPERATION = 2e-7
_LEAST_SECONDS_PER_INSTRUCTION = 1e-11
_LEAST_SECONDS_PER_BYTE = 5e-12
_LARGEST_PROBE = 1 << 26


def size_class(args: tuple[Any, ...]) -> int:
    """Losses on small arrays say nothing about large ones."""
    size = 0
    for argument in args:
        if type(argument) is np.ndarray or type(argument) is np.memmap:
            size += argument.size
    return size.bit_length()


@dataclass(slots=True)
class Account:
    """The calls of one size class that no replay fits."""

    rest: int = 0
    """How many more of them run plain."""
    _losses: int = 0
    _timings: int = 0
    _traced_seconds: float = 0.0
    _plain_seconds: float = math.inf
    _estimate: float = 0.0
    _known: float = 0.0
    _calibration: float = 0.25
    """NumPy's time over its estimate. Until that is measured, take the arrays to be in cache."""

    def traced(self, seconds: float, estimate: float, known: float) -> None:
        """A traced call took `seconds`. NumPy would have taken `known` seconds, plus about `estimate`."""
        is_loss = seconds > known + estimate * self._calibration
        self._losses = self._losses + 1 if is_loss else 0
        if self._losses >= FREE_LOSSES:
            self._traced_seconds, self._estimate, self._known = seconds, estimate, known
            self.rest, self._timings, self._plain_seconds = _TIMED_CALLS, _TIMED_CALLS, math.inf

    def run_plain(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The first calls of a rest are timed, and decide how long it is."""
        self.rest -= 1
        if self._timings <= 0:
            return function(*args, **kwargs)
        self._timings -= 1
        start = time.perf_counter()
        result = function(*args, **kwargs)
        self._plain_seconds = plain = min(self._plain_seconds, time.perf_counter() - start)
        if self._timings == 0:
            if self._estimate:
                self._calibration = max(plain - self._known, 0) / self._estimate
            self.rest = int((self._traced_seconds - plain) / max(_AFFORDABLE_SECONDS, _AFFORDABLE_SHARE * plain))
            self._losses = self._losses if self.rest > 0 else 0
            if self.rest > 0:
                events.fell_back(function, "it needs a trace on every call, which takes longer than NumPy does")
        return result


@cache
def _seconds_per_byte(size_class: int) -> float:
    """NumPy's pace on this machine, in operations that move about so many bytes."""
    x = np.ones((1 << size_class) // 32 + 1024)
    return min(timeit.repeat(lambda: x + 1, number=1, repeat=3)) / (2 * x.nbytes)


class Contest:
    """Stands in for a new replay, and times it against the plain function. Each call runs one of the two."""

    def __init__(
        self, trace: Trace, result: Ref, function: Callable[..., Any], settle: Callable[[Replay, Replay], None]
    ) -> None:
        """`settle` is given the contest and its winner."""
        self._tape, self._layouts, costs = trace.tape, trace.borrowed.largest, trace.costs
        self._replay, self._function, self._settle = trace.tape.replay(result), function, settle
        self._turn = 0
        self._best = {"R": math.inf, "P": math.inf}
        self._bytes, self._operations = costs.numpy_bytes, costs.operations
        arithmetic = costs.instructions * _LEAST_SECONDS_PER_INSTRUCTION
        self._fixed_seconds = costs.library_seconds + costs.operations * _LEAST_SECONDS_PER_OPERATION + arithmetic
        # No estimate knows where NumPy stops early or has a special loop. Fusion that saves most of the traffic is
        # safe from that, but not from a mask that leaves NumPy only a few elements to work on.
        saves_most = costs.numpy_seconds > _CLEAR_RATIO * costs.own_seconds + costs.library_seconds
        self._seems_clear = saves_most and costs.operations > 1 and not trace.has_selections

    @cached_property
    def _guards(self) -> Replay:
        return self._tape.refusal()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        turn = _TURNS[min(self._turn, len(_TURNS) - 1)]
        if turn == "P" and self._guards(args, kwargs) is Verdict.MISS:
            return Verdict.MISS
        start = time.perf_counter()
        result = self._replay(args, kwargs) if turn == "R" else self._function(*args, **kwargs)
        seconds = time.perf_counter() - start
        if type(result) is not Verdict:
            self._turn += 1
            self._best[turn] = min(self._best[turn], seconds)
            self._judge(self._best["R"], self._best["P"])
        return result

    def _wins_unopposed(self, replayed: float) -> bool:
        """Whether it beats NumPy's best case, in which every operation moves bytes as fast as an addition."""
        if not self._seems_clear:
            return False
        spare = replayed - self._fixed_seconds
        if spare <= self._bytes * _LEAST_SECONDS_PER_BYTE:
            return True
        size = min(self._bytes // self._operations, _LARGEST_PROBE)
        return self._turn == _TURNS.index("P") and spare <= self._bytes * _seconds_per_byte(size.bit_length())

    def _judge(self, replayed: float, plain: float) -> None:
        timings = _TURNS[: self._turn].count("P")  # The first is often slow, and so is never the only witness.
        if self._wins_unopposed(replayed) or (timings >= 2 and plain > _CLEAR_RATIO * replayed):
            self._settle(self, self._replay)
        elif self._turn >= len(_TURNS):
            is_slower = replayed > plain + max(_AFFORDABLE_SECONDS, _AFFORDABLE_SHARE * plain)
            refusal = self._tape.quick_refusal(self._layouts) if self._layouts else self._guards
            self._settle(self, refusal if is_slower else self._replay)
            if is_slower:
                events.fell_back(self._function, "NumPy was measured to be faster on arrays of this size")


class Numbers:
    """Which of the numbers that a function reads have changed from one trace to the next, by their names."""

    def __init__(self) -> None:
        self.may_vary = True
        self._previous: dict[str, Any] = {}
        self._current: dict[str, Any] = {}
        self._changing: set[str] = set()

    def begin(self) -> None:
        self._previous, self._current = self._current, {}

    def changes(self, name: str, number: Any) -> bool:
        is_first = name not in self._current
        self._current.setdefault(name, number)
        previous = self._previous.get(name, number)
        if is_first and type(previous) is type(number) and previous != number and len(self._changing) < _MOST_VARYING:
            self._changing.add(name)
        return self.may_vary and name in self._changing


class Ledger:
    def __init__(self) -> None:
        self.accounts: defaultdict[int, Account] = defaultdict(Account)
        self._stale_replays = 0
        self._distrust = 0
        self.may_assume = True
        """Until the data have proved an assumption wrong, such as that bincount needs no more than `minlength`."""
        self.numbers = Numbers()

    def replay_was_stale(self) -> None:
        self._stale_replays += 1
        self._distrust = 4**self._stale_replays

    def trusts_expectations(self) -> bool:
        """Whether to bet once more that shapes and branches come out as they did in a trace."""
        self._distrust = max(self._distrust - 1, 0)
        return not self._distrust
