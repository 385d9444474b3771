"""Assignment by index when values arrive in any order. The last must win, so the values first compete by position.

Only the bins that some value names are ever touched, so a few values cost little however many bins there are.
"""

from collections.abc import Sequence
from enum import Enum, auto

from onepass.fusion.stage import Stage
from onepass.ir.combiners import assignment, of_ufunc
from onepass.lower import ssa
from onepass.lower.bins import Bins
from onepass.lower.member import Host
from onepass.lower.scatters import Scattering


class Round(Enum):
    """Each is a launch of its own."""

    CLEAR = auto()
    BID = auto()
    STORE = auto()


class Contest(Scattering):
    def __init__(self, phase: Host, stages: Sequence[Stage], bins: Bins, winners: Bins, turn: Round) -> None:
        super().__init__(phase, stages, bins)
        self._winners, self._round = winners, turn

    def step(self) -> None:
        writer, stage, fields = self.writer, self.stage, len(self._bins.arrays)
        indices = [self.phase.compute(index, stage) for index in stage.operands[fields:]]
        addresses, masks = self.locate(self._winners, indices)
        position = writer.constant(0) if self._round is Round.CLEAR else self.space.value(stage.sequence)
        combiner = assignment(writer.index) if self._round is Round.CLEAR else of_ufunc("maximum", writer.index)
        values = [position]
        if self._round is Round.STORE:
            masks += (writer.apply("equal", writer.load(writer.index, addresses[0], masks), position),)
            addresses, combiner, values = self.locate(self._bins, indices)[0], self.combiner, self.operands()[:fields]
        writer.add(ssa.Scatter(addresses, combiner, tuple(values), masks, tuple(self.space.tile_axes(stage.axes))))
