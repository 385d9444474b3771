"""Whether tracing a function pays. One that keeps losing time runs plain for long enough to make the loss small."""

from collections import Counter
from typing import Any

import numpy as np

FREE_LOSSES = 6
_AFFORDABLE_SECONDS = 1e-6
_AFFORDABLE_SHARE = 0.02


def size_class(args: tuple[Any, ...]) -> int:
    """Losses on small arrays say nothing about large ones."""
    size = 0
    for argument in args:
        if type(argument) is np.ndarray:
            size += argument.size
    return size.bit_length()


class Ledger:
    def __init__(self) -> None:
        self._losses: Counter[int] = Counter()
        self._rests: dict[int, int] = {}
        self._stale_replays = 0
        self._distrust = 0

    def is_resting(self, size: int) -> bool:
        """Whether this call, which no replay fits, should run plain."""
        calls = self._rests.get(size)
        if calls:
            self._rests[size] = calls - 1
        return bool(calls)

    def traced(self, size: int, seconds: float, numpy_seconds: float, library_seconds: float) -> None:
        """A traced call took `seconds`, where NumPy would have taken the sum of the other two."""
        loss = seconds - numpy_seconds - library_seconds
        if loss <= 0:
            self._losses[size] = 0
            return
        self._losses[size] += 1
        if self._losses[size] >= FREE_LOSSES:
            affordable = max(_AFFORDABLE_SECONDS, _AFFORDABLE_SHARE * (numpy_seconds + library_seconds))
            self._rests[size] = int(loss / affordable)

    def replay_was_stale(self) -> None:
        self._stale_replays += 1
        self._distrust = 4**self._stale_replays

    def trusts_shapes(self) -> bool:
        """Whether to bet once more that library calls give the shapes that they gave in a trace."""
        self._distrust = max(self._distrust - 1, 0)
        return not self._distrust
