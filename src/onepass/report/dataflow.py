"""Which step writes each array, and which read it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from onepass.frontend.tracing.recording import Stored
from onepass.report.findings import ArrayReport


@dataclass(slots=True)
class _Version:
    array: Stored
    writer: int | None
    readers: list[int] = field(default_factory=list)


class Dataflow:
    """It is told of each access, in running order."""

    def __init__(self) -> None:
        self._versions: list[_Version] = []
        self._latest: dict[Hashable, _Version] = {}

    def read(self, step: int, key: Hashable, array: Stored) -> None:
        if key not in self._latest:
            self.write(None, key, array)
        self._latest[key].readers.append(step)

    def write(self, step: int | None, key: Hashable, array: Stored) -> None:
        self._latest[key] = _Version(array, step)
        self._versions.append(self._latest[key])

    def arrays(self) -> tuple[ArrayReport, ...]:
        return tuple(map(_report, self._versions))


def _report(version: _Version) -> ArrayReport:
    name, dtype, shape = version.array
    kind = f"{dtype.name}{list(shape) if shape else ''}"
    readers = tuple(dict.fromkeys(version.readers))
    return ArrayReport(name, kind, math.prod(shape) * dtype.itemsize, version.writer, readers)
