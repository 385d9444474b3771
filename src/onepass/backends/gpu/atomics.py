"""Combines a tile of values into bins that other lanes and other programs may be changing.

A commutative combiner takes an atomic instruction if there is one, a compare-and-swap if a bin is a word, and
otherwise a lock. For any other, the schedule sees to it that nothing collides.

Triton may give one lane to several threads. They agree on what an atomic returns, but would not on a load that races.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from onepass.backends.gpu import lanes
from onepass.backends.gpu.arithmetic import Function, triton_type
from onepass.backends.gpu.calls import combined
from onepass.formulas.value import Value
from onepass.ir.combiners import of_ufunc
from onepass.ir.nodes import Combiner, Law, Literal, Map
from onepass.lower.ssa import LOCKS

SMALLEST_WORD = 4
NEVER_FLUSHED = 2.0**-100
"""The atomic addition of float32 flushes subnormals. A term this large absorbs one, and cannot cancel down to one."""
_ON_INTEGERS = {
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    "add": "add",
    "maximum": "max",
    "fmax": "max",
    "minimum": "min",
    "fmin": "min",
}


def needs_locks(combiner: Combiner) -> bool:
    is_word = len(combiner.identity) == 1 and combiner.identity[0].dtype.itemsize >= SMALLEST_WORD
    return combiner.law is Law.COMMUTATIVE and not is_word


def _instruction_for(combiner: Combiner) -> str | None:
    [result] = combiner.result
    if not isinstance(result.kind, Map) or set(result.inputs) != {*combiner.left, *combiner.right}:
        return None
    name = _ON_INTEGERS.get(result.kind.operator.name)
    return name if name == "add" or result.dtype.kind != "f" else None


class Scatter:
    """The offsets, the values and the mask are tensors of one shape, with a buffer and an offset for each field."""

    def __init__(
        self,
        function: Function,
        combiner: Combiner,
        targets: Sequence[tuple[str, Value]],
        values: Sequence[Value],
        shape: Sequence[int],
    ) -> None:
        self._function, self._combiner, self._values, self._shape = function, combiner, values, list(shape)
        self._pointers = [f"{buffer} + {offset.text}" for buffer, offset in targets]
        self._buffer, self._offset = targets[0]

    def write(self, mask: Value, locks: str | None) -> None:
        if self._combiner.law is not Law.COMMUTATIVE:
            self._alone(mask, self._values)
        elif locks:
            self._under_locks(mask, locks)
        elif not (name := _instruction_for(self._combiner)):
            self._by_swapping(mask)
        else:
            [value] = self._values
            if value.dtype == np.float32:
                is_small = abs(value) < NEVER_FLUSHED
                self._by_swapping(mask & is_small)
                mask &= ~is_small
            self._function.emit(f'tl.atomic_{name}({self._pointers[0]}, {value.text}, {mask.text}, sem="relaxed")')

    def _alone(self, mask: Value, values: Sequence[Value]) -> None:
        function = self._function
        if self._combiner.result != self._combiner.right:
            function.barrier()
            pairs = zip(self._pointers, values, strict=True)
            old = [function.value(function.load(at, x.dtype, mask.text, volatile=True), x.dtype) for at, x in pairs]
            values = combined(function, self._combiner, old, values)
            function.barrier()
        for pointer, value in zip(self._pointers, values, strict=True):
            function.store(pointer, value, mask.text)

    def _by_swapping(self, mask: Value) -> None:
        function, dtype = self._function, self._values[0].dtype
        word = np.dtype(f"i{dtype.itemsize}")
        words = function.value(f"{self._buffer}.to(tl.pointer_type({triton_type(word)}), bitcast=True)", word).text
        read = f'tl.atomic_or({words} + {self._offset.text}, 0, {mask.text}, sem="relaxed")'
        old = mask.select(function.value(read, word), 0)

        def wanted(value: Value) -> Value:
            return combined(function, self._combiner, [old.view(dtype)], [value])[0].view(word)

        with self._rounds(mask & ~wanted(self._values[0]).equal(old)) as (waiting, [value]):
            # A swap has no mask, so a lane with nothing to do swaps some bin for itself.
            offset, new = mask.select(self._offset, 0), waiting.select(wanted(value), old)
            swap = f'tl.atomic_cas({words} + {offset.text}, {old.text}, {new.text}, sem="relaxed")'
            seen = function.value(swap, word)
            function.assign([waiting, old], [waiting & ~seen.equal(old) & ~new.equal(old), seen])

    def _under_locks(self, mask: Value, locks: str) -> None:
        """No lane holds a lock while it waits for another, so there is no deadlock."""
        function, lock = self._function, f"{locks} + {(self._offset & LOCKS - 1).text}"
        with self._rounds(mask) as (waiting, values):
            was_held = function.value(f'tl.atomic_xchg({lock}, 1, {waiting.text}, sem="acquire")', lanes.LANE)
            holds = waiting & was_held.equal(0)
            self._alone(holds, values)
            function.barrier()
            function.emit(f'tl.atomic_xchg({lock}, 0, {holds.text}, sem="release")')
            function.assign([waiting], [waiting & ~holds])

    @contextmanager
    def _rounds(self, mask: Value) -> Iterator[tuple[Value, list[Value]]]:
        """A loop whose body clears `waiting` in the lanes that succeed: for each bin, at most one.

        After each round the lanes that wait for some one bin pool their values, so a popular bin takes few rounds.
        """
        function, combiner, everything = self._function, self._combiner, range(len(self._shape))
        waiting, *values = (function.value(x.text, x.dtype) for x in (mask, *self._values))
        lane = function.value(f"tl.reshape(tl.arange(0, {math.prod(self._shape)}), {self._shape})", lanes.LANE)
        going = function.anywhere(waiting)
        with function.block(f"while {going.text}:"):
            yield waiting, values
            [last] = lanes.reduce(function, of_ufunc("maximum", lanes.LANE), [waiting.select(lane, -1)], everything)
            function.assign([going], [last >= 0])
            leads = lane.equal(last)
            joins = waiting & self._offset.equal(lanes.pick(function, self._offset, leads, everything))
            neutral = [np.frombuffer(x.kind.bits, x.dtype)[0] for x in combiner.identity if isinstance(x.kind, Literal)]
            shares = [joins.select(*pair) for pair in zip(values, neutral, strict=True)]
            pooled = zip(lanes.reduce(function, combiner, shares, everything), values, strict=True)
            function.assign([waiting, *values], [leads | waiting & ~joins, *(leads.select(*pair) for pair in pooled)])
