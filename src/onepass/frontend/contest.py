"""Whether a replay pays. One that loses time gives way to the plain function."""

import math
import time
import timeit
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from onepass.frontend import events
from onepass.frontend.ledger import affordable_loss
from onepass.frontend.tracing.tape import Ref, Replay, Verdict
from onepass.frontend.tracing.trace import Trace
from onepass.ir.memo import cached_property

_TURNS = "RRRPPPRRPPRRPP"  # Replayed or plain. They come in runs, since each finds the other's memory in the cache.
_CLEAR_RATIO = 2
_LEAST_SECONDS_PER_OPERATION = 2e-7
_LEAST_SECONDS_PER_INSTRUCTION = 1e-11
_LEAST_SECONDS_PER_BYTE = 5e-12
_LARGEST_PROBE = 1 << 26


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
        is_clear_win = self._wins_unopposed(replayed) or (timings >= 2 and plain > _CLEAR_RATIO * replayed)
        if not is_clear_win and self._turn < len(_TURNS):
            return
        if is_clear_win or replayed <= plain + affordable_loss(plain):
            self._settle(self, self._replay)
        else:
            self._settle(self, self._tape.quick_refusal(self._layouts) if self._layouts else self._guards)
            events.fell_back(self._function, "NumPy was measured to be faster on arrays of this size")


@cache
def _seconds_per_byte(size_class: int) -> float:
    """NumPy's pace on this machine, in operations that move about so many bytes."""
    x = np.ones((1 << size_class) // 32 + 1024)
    return min(timeit.repeat(lambda: x + 1, number=1, repeat=3)) / (2 * x.nbytes)
