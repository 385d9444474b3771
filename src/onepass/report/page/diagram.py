"""Lays out the steps in running order, with a row of arrays between each and the next.

An array that a more distant step reads gets a lane at the side. Across the page, x is measured from the middle.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onepass.report.findings import ArrayReport, Entry, Findings

STEP_WIDTH, STEP_HEIGHT = 300, 54
ARRAY_WIDTH, ARRAY_HEIGHT, ARRAY_GAP = 217, 40, 8
WIDEST_ROW, MOST_IN_ROW = 450, 3
GAP = 30
LANE_WIDTH, ROOM_FOR_LANES = 13, 80
CORNER = 7


class Box(NamedTuple):
    x: float
    """Of its middle."""
    top: float
    width: float
    height: float

    @property
    def bottom(self) -> float:
        return self.top + self.height


@dataclass(frozen=True, slots=True, eq=False)
class Bundle:
    """Arrays that are drawn as one. Steps are known by their entries' numbers, and 0 stands for the caller."""

    writer: int
    readers: frozenset[int]
    arrays: tuple[ArrayReport, ...]

    @property
    def row(self) -> int:
        """The step that it is drawn after."""
        return self.writer or min(self.readers) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


class Link(NamedTuple):
    path: str
    """In SVG's notation."""
    writer: int
    reader: int | None
    """None if it leads from a step to an array."""
    is_carried: bool = False
    """Whether it leads back, to a loop's next step."""


@dataclass(slots=True)
class Diagram:
    steps: list[tuple[Entry, Box]] = field(default_factory=list)
    arrays: list[tuple[Bundle, Box]] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    width: float = 0
    height: float = 0


def diagram(report: Findings) -> Diagram:
    drawing, rows, top = Diagram(), _rows(report), 2.0
    for number, entry in enumerate([None, *report.entries]):
        if entry:
            drawing.steps.append((entry, Box(0, top, STEP_WIDTH, STEP_HEIGHT)))
            top += STEP_HEIGHT + GAP
        if row := rows[number]:
            pitch = min(ARRAY_WIDTH + ARRAY_GAP, WIDEST_ROW / len(row))
            for place, bundle in enumerate(row):
                x = pitch * (place - (len(row) - 1) / 2)
                drawing.arrays.append((bundle, Box(x, top, pitch - ARRAY_GAP, ARRAY_HEIGHT)))
            top += ARRAY_HEIGHT + GAP
    steps = {entry.number: box for entry, box in drawing.steps}
    edge = max([STEP_WIDTH / 2, *(abs(box.x) + box.width / 2 for _, box in drawing.arrays)])
    lanes = _lanes(drawing.arrays)
    count = max(map(abs, lanes.values()), default=0)
    pitch = min(LANE_WIDTH, ROOM_FOR_LANES / max(count, 1))
    for bundle, box in drawing.arrays:
        drawing.links += _short_links(bundle, box, steps)
        if lane := lanes.get(bundle):
            x = (edge + LANE_WIDTH + pitch * (abs(lane) - 1)) * (1 if lane > 0 else -1)
            drawing.links += _long_links(bundle, box, steps, x, abs(lane) / (count + 1))
    drawing.width, drawing.height = 2 * (edge + (LANE_WIDTH + pitch * count if count else 2)), top - GAP / 4
    return drawing


def _rows(report: Findings) -> dict[int, list[Bundle]]:
    numbers = {place: entry.number for entry in report.entries for place in entry.runs}
    versions = defaultdict(list)  # A loop writes one in each of its steps.
    for array in report.arrays:
        versions[0 if array.writer is None else numbers[array.writer], array.name].append(array)
    rows = defaultdict(list)
    for (writer, _), arrays in versions.items():
        readers = frozenset(numbers[step] for array in arrays for step in array.readers)
        bundle = Bundle(writer, readers, tuple(array for array in arrays if array.writer == arrays[0].writer))
        rows[bundle.row].append(bundle)
    for row in rows.values():
        while len(row) > MOST_IN_ROW:
            pairs = (
                pair for pair in itertools.combinations(row[: 4 * MOST_IN_ROW], 2) if pair[0].writer == pair[1].writer
            )
            a, b = min(pairs, key=lambda pair: (pair[0].readers != pair[1].readers, pair[0].nbytes + pair[1].nbytes))
            row[row.index(a)] = Bundle(a.writer, a.readers | b.readers, a.arrays + b.arrays)
            row.remove(b)
    return rows


def _distant_readers(bundle: Bundle) -> list[int]:
    return sorted(bundle.readers - {bundle.row + 1})


def _lanes(arrays: Sequence[tuple[Bundle, Box]]) -> dict[Bundle, int]:
    """Counted outwards from 1, and negative on the left. Short journeys take the inner ones, so that few cross."""
    journeys = []
    for bundle, box in arrays:
        if readers := _distant_readers(bundle):  # Step n is at level 2n, and the row after it at 2n + 1.
            levels = [2 * bundle.row + 1, *(2 * reader for reader in readers)]
            journeys.append((bundle, box, set(range(min(levels), max(levels) + 1))))
    lanes: dict[Bundle, int] = {}
    taken: dict[int, set[int]] = defaultdict(set)
    for bundle, box, span in sorted(journeys, key=lambda journey: len(journey[2])):
        sides = [side for side in (-1, 1) if side * box.x >= 0]
        lanes[bundle] = next(n * side for n in itertools.count(1) for side in sides if span.isdisjoint(taken[n * side]))
        taken[lanes[bundle]] |= span
    return lanes


def _short_links(bundle: Bundle, box: Box, steps: dict[int, Box]) -> Iterator[Link]:
    at_step = box.x * STEP_WIDTH / WIDEST_ROW
    if bundle.writer:
        yield Link(_curve(at_step, steps[bundle.writer].bottom, box.x, box.top), bundle.writer, None)
    if (reader := bundle.row + 1) in bundle.readers:
        yield Link(_curve(box.x, box.bottom, at_step, steps[reader].top), bundle.writer, reader)


def _long_links(bundle: Bundle, box: Box, steps: dict[int, Box], lane: float, depth: float) -> Iterator[Link]:
    """`depth` is between 0 and 1, and keeps the links of different lanes apart."""
    side = 1 if lane > 0 else -1
    start, turn = box.x + side * box.width / 4, box.bottom + CORNER + (1 - depth) * GAP / 3
    for reader in _distant_readers(bundle):
        is_carried = reader <= bundle.row
        y = steps[reader].top + STEP_HEIGHT * (0.2 + 0.6 * (1 - depth if is_carried else depth))
        across, down, end = side * CORNER, -CORNER if is_carried else CORNER, side * STEP_WIDTH / 2
        path = (
            f"M{start:.1f} {box.bottom:.1f} V{turn - CORNER:.1f} q0 {CORNER} {across} {CORNER} "
            f"H{lane - across:.1f} q{across} 0 {across} {down} "
            f"V{y - down:.1f} q0 {down} {-across} {down} H{end:.1f} m{side * 5} -4 l{side * -5} 4 l{side * 5} 4"
        )
        yield Link(path, bundle.writer, reader, is_carried)


def _curve(x0: float, y0: float, x1: float, y1: float) -> str:
    """Downwards, with an arrowhead."""
    middle = (y0 + y1 - 6) / 2
    return f"M{x0:.1f} {y0:.1f} C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1 - 6:.1f} v6 m-4 -5 l4 5 l4 -5"
