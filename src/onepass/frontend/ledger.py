"""What a jitted function learns from its traces: whether they pay, which numbers vary, and which bets it has lost."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onepass.frontend import events

FREE_LOSSES = 6
_TIMED_CALLS = 3
_AFFORDABLE_SECONDS = 1e-6
_AFFORDABLE_SHARE = 0.02
_MOST_VARYING = 64


def size_class(args: tuple[Any, ...]) -> int:
    """Losses on small arrays say nothing about large ones."""
    size = 0
    for argument in args:
        if type(argument) is np.ndarray or type(argument) is np.memmap:
            size += argument.size
    return size.bit_length()


def affordable_loss(plain_seconds: float) -> float:
    """By how much a jitted call may be slower than the plain one."""
    return max(_AFFORDABLE_SECONDS, _AFFORDABLE_SHARE * plain_seconds)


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
            self.rest = int((self._traced_seconds - plain) / affordable_loss(plain))
            self._losses = self._losses if self.rest > 0 else 0
            if self.rest > 0:
                events.fell_back(function, "it needs a trace on every call, which takes longer than NumPy does")
        return result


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
