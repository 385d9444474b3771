"""Operations across the lanes of one vector: reduce, scan, compress and scatter."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from onepass.backends.cpu import masked
from onepass.backends.cpu.arithmetic import llvm_type, type_suffix, typed
from onepass.backends.cpu.builder import Function, Pointer
from onepass.formulas.value import Value
from onepass.ir.combiners import combine, of_ufunc
from onepass.ir.nodes import Combiner

WORD = np.dtype(np.int64)
UNROLLED_LANES = 4


def combined(combiner: Combiner, left: Sequence[Value], right: Sequence[Value]) -> list[Value]:
    constant = partial(left[0].emitter.constant, lanes=left[0].lanes)
    return combine(combiner, left, right, lambda operator, operands: operator.formula(*operands), constant)


def part(function: Function, value: Value, start: int, count: int) -> Value:
    return value if count == value.lanes else function.shuffle(value, value, range(start, start + count))


def reduce(function: Function, combiner: Combiner, fields: Sequence[Value], lanes: int) -> Sequence[Value]:
    """Halve until `lanes` are left."""
    while (half := fields[0].lanes // 2) >= lanes:
        fields = combined(combiner, *([part(function, x, first, half) for x in fields] for first in (0, half)))
    return fields


def reduce_each(function: Function, combiner: Combiner, rows: Sequence[Sequence[Value]]) -> Sequence[Value]:
    """The totals of several rows, side by side. Each is halved as by `reduce`, but two halves share a vector."""
    count = 1 << (len(rows) - 1).bit_length()
    rows, run = [*rows, *[rows[-1]] * (count - len(rows))], rows[0][0].lanes
    while len(rows) > 1 or run > 1:
        lanes, half = range(rows[0][0].lanes * min(len(rows), 2)), run // 2
        sides = [[x for x in lanes if bool(x & half) == is_upper] for is_upper in (False, True)[: 1 + bool(half)]]
        pairs = zip(rows[::2], rows[1::2] or rows, strict=True)
        halves = [[[*map(partial(_picked, function, side), *pair)] for side in sides] for pair in pairs]
        rows, run = [combined(combiner, *both) if half else both[0] for both in halves], max(half, 1)
    return rows[0]


def _picked(function: Function, lanes: Sequence[int], first: Value, second: Value) -> Value:
    return function.shuffle(first, second, lanes)


def scan(function: Function, combiner: Combiner, fields: Sequence[Value]) -> Sequence[Value]:
    """Sklansky's: in blocks of twice the span, the upper half takes in the last total of the lower."""
    lanes, span = range(fields[0].lanes), 1
    while span < len(lanes):
        earlier = [function.shuffle(x, x, [(lane | span) // span * span - 1 for lane in lanes]) for x in fields]
        is_upper = function.vector([lane & span != 0 for lane in lanes], bool)
        fields = [is_upper.select(*pair) for pair in zip(combined(combiner, earlier, fields), fields, strict=True)]
        span *= 2
    return fields


def count(function: Function, mask: Value) -> Value:
    if mask.lanes == 1:
        return mask.astype(WORD)
    width = min(mask.lanes, 64)
    words = (_as_word(function, part(function, mask, first, width)) for first in range(0, mask.lanes, width))
    first, *rest = (word.apply("count_ones") for word in words)
    return sum(rest, first)


def _as_word(function: Function, mask: Value) -> Value:
    """One bit for each lane."""
    bits = function.define(f"bitcast {typed(mask)} to i{mask.lanes}")
    return function.value(f"{'zext' if mask.lanes < 64 else 'bitcast'} i{mask.lanes} {bits} to i64", WORD, 1)


def compress(function: Function, start: Pointer, value: Value, mask: Value) -> None:
    value = _stored(value)
    if value.lanes == 1:
        masked.store(function, start, None, mask, value)
    elif width := _compressed_lanes(function, value):
        for first in range(0, value.lanes, width):
            piece, kept = part(function, value, first, width), part(function, mask, first, width)
            start = _compress_register(function, start, piece, kept)
    else:
        [places] = scan(function, of_ufunc("add", np.dtype(np.int16)), [mask.astype(np.int16)])
        masked.store(function, start, places.astype(WORD) - 1, mask, value)


def _compressed_lanes(function: Function, value: Value) -> int:
    """How many one instruction can compress, or 0."""
    size = value.dtype.itemsize
    if function.processor.has("avx512vl"):
        return min(value.lanes, 8 if size == 8 else 16)
    return 32 // size if function.processor.has("avx2") and size >= 4 and value.lanes * size >= 32 else 0


def _compress_register(function: Function, start: Pointer, value: Value, mask: Value) -> Pointer:
    """And then a masked store: some processors are very slow to compress straight into memory."""
    bits, lanes, number = value.view(f"u{value.dtype.itemsize}"), value.lanes, count(function, mask)
    if function.processor.has("avx512vl"):
        wide = bits.astype(np.promote_types(bits.dtype, np.uint32))
        name = f"llvm.x86.avx512.mask.compress.{type_suffix(wide.dtype, lanes)}"
        packed = function.call(name, wide.dtype, lanes, wide, wide, mask).astype(bits.dtype)
    else:
        packed = _compress_by_table(function, bits, mask)
    filled = function.vector(range(lanes), np.int32) < function.splat(number.astype(np.int32), lanes)
    masked.store(function, start, None, filled, packed)
    return function.advance(start, number, value.dtype)


def _compress_by_table(function: Function, value: Value, mask: Value) -> Value:
    """AVX2 permutes eight words of 32 bits. A table lists the words to take for each mask."""
    lanes, word = value.lanes, np.dtype(np.uint32)
    active = np.arange(1 << lanes)[:, None] >> np.arange(8) * lanes // 8 & 1
    table = function.table(f"compress{lanes}", np.argsort(1 - active, kind="stable").astype(np.uint8).tobytes())
    picks = function.load(function.advance(table, _as_word(function, mask), WORD), np.uint8, 8).astype(word)
    words = function.value(f"bitcast {typed(value)} to {llvm_type(word, 8)}", word, 8)
    packed = function.call("llvm.x86.avx2.permd", word, 8, words, picks)
    return function.value(f"bitcast {typed(packed)} to {llvm_type(value.dtype, lanes)}", value.dtype, lanes)


def scatter(
    function: Function,
    combiner: Combiner,
    targets: Sequence[tuple[Pointer, Value]],
    values: Sequence[Value],
    mask: Value,
) -> None:
    """One lane after another, with no branch: an inactive lane is pointed at its own value on the stack."""
    lanes, tables = mask.lanes, []
    for (start, offsets), value in zip(targets, values, strict=True):
        own, size = masked.spilled(function, _stored(value)), value.dtype.itemsize
        wanted = function.splat(function.address_of(start), lanes) + offsets * size
        harmless = function.splat(function.address_of(own), lanes) + function.vector(range(0, lanes * size, size), WORD)
        tables.append((masked.spilled(function, mask.select(wanted, harmless)), own, value.dtype))
    step = min(lanes, UNROLLED_LANES)
    with function.count(function.constant(0, WORD), function.constant(lanes, WORD), step) as first:
        for lane in (first + number for number in range(step)):
            places = [function.load_pointer(function.advance(table, lane, WORD)) for table, _, _ in tables]
            sources = [function.advance(own, lane, dtype) for _, own, dtype in tables]
            old, new = (
                [_load(function, at, value) for at, value in zip(side, values, strict=True)]
                for side in (places, sources)
            )
            for place, field in zip(places, combined(combiner, old, new), strict=True):
                function.store(place, _stored(field))


def _stored(value: Value) -> Value:
    return value.astype(np.uint8) if value.dtype.kind == "b" else value


def _load(function: Function, pointer: Pointer, like: Value) -> Value:
    return function.load(pointer, np.uint8 if like.dtype.kind == "b" else like.dtype).astype(like.dtype)
