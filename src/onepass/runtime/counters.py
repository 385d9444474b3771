"""How much work the caches have failed to save."""

from collections import Counter
from typing import NamedTuple

counts: Counter[str] = Counter()


class CacheInfo(NamedTuple):
    traces: int
    plans: int
    compiles: int


def cache_info() -> CacheInfo:
    """How many calls were traced, graphs planned and kernels compiled in this process."""
    return CacheInfo(*(counts[name] for name in CacheInfo._fields))
