"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from onepass import system


def usable_cores() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([affinity, *cgroup_cores()])


def usable_memory() -> int:
    return min(limit for limit in (*system.memory_limits(), *cgroup_memory()) if limit > 0)


@cache
def cgroup_cores(root: Path = Path("/")) -> tuple[int, ...]:
    """Each quota that applies to this process, rounded up to whole cores."""
    quotas = (_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _cgroups(root, "cpu"))
    return tuple(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)


def cgroup_memory(root: Path = Path("/")) -> tuple[int, ...]:
    groups = _cgroups(root, "memory")
    return tuple(limit for group in groups for limit in _numbers(group, "memory.max", "memory.limit_in_bytes"))


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's groups and their ancestors, in version 1 or in version 2, which names none."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (group, *group.parents))


def _numbers(folder: Path, *files: str) -> list[int]:
    """No limit is spelt "max" or "-1", and neither is a number here."""
    return [int(word) for file in files for word in _text(folder / file).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
