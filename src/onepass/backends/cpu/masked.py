"""Loads and stores of one vector in which only some lanes are active.

Where the processor has no such instruction LLVM would unroll one branch for each lane, which is slow to compile.
Instead, inactive lanes are pointed at the stack, so that none needs a branch; a long vector takes a loop.
"""

from collections.abc import Callable, Iterator

import numpy as np

from onepass.backends.cpu.arithmetic import llvm_type, type_suffix, typed
from onepass.backends.cpu.builder import Function, Pointer
from onepass.formulas.value import Value
from onepass.ir.nodes import DType

MOST_UNROLLED_LANES, MOST_UNROLLED_CONSECUTIVE = 32, 8


def load(function: Function, start: Pointer, offsets: Value | None, mask: Value, dtype: DType) -> Value:
    """start[offsets], or the elements that follow `start` if there are no offsets. Inactive lanes are zero."""
    zero = function.constant(0, dtype, mask.lanes)
    if _is_native(function, dtype, offsets, mask):
        name = _intrinsic("load" if offsets is None else "gather", zero)
        arguments = [_pointers(function, start, offsets, dtype), "i32 1", typed(mask), typed(zero)]
        return function.value(function.call_text(name, llvm_type(dtype, mask.lanes), arguments), dtype, mask.lanes)
    if _is_unrolled(offsets, mask):
        nothing = spilled(function, function.constant(0, dtype))
        places = _places(function, start, offsets, mask, dtype, nothing)
        for lane, place in enumerate(places):
            zero = function.with_lane(zero, lane, function.load(place, dtype))
        return zero
    lanes = spilled(function, zero)
    _for_active_lanes(function, start, offsets, mask, lanes, dtype, lambda far, near: (far, near))
    return function.load(lanes, dtype, mask.lanes)


def store(function: Function, start: Pointer, offsets: Value | None, mask: Value, value: Value) -> None:
    if _is_native(function, value.dtype, offsets, mask):
        name = _intrinsic("store" if offsets is None else "scatter", value)
        arguments = [typed(value), _pointers(function, start, offsets, value.dtype), "i32 1", typed(mask)]
        function.emit(function.call_text(name, "void", arguments))
    elif _is_unrolled(offsets, mask):
        nowhere = function.allocate(llvm_type(value.dtype))
        for lane, place in enumerate(_places(function, start, offsets, mask, value.dtype, nowhere)):
            function.store(place, function.shuffle(value, value, [lane]))
    else:
        lanes = spilled(function, value)
        _for_active_lanes(function, start, offsets, mask, lanes, value.dtype, lambda far, near: (near, far))


def _is_native(function: Function, dtype: DType, offsets: Value | None, mask: Value) -> bool:
    if mask.lanes == 1:
        return False
    if function.processor.has("avx512bw"):
        return offsets is None or dtype.itemsize >= 4
    return offsets is None and dtype.itemsize >= 4 and function.processor.has("avx2")


def _is_unrolled(offsets: Value | None, mask: Value) -> bool:
    return 1 < mask.lanes <= (MOST_UNROLLED_CONSECUTIVE if offsets is None else MOST_UNROLLED_LANES)


def _places(
    function: Function, start: Pointer, offsets: Value | None, mask: Value, dtype: DType, harmless: Pointer
) -> Iterator[Pointer]:
    for lane in range(mask.lanes):
        place = function.advance(start, lane if offsets is None else function.shuffle(offsets, offsets, [lane]), dtype)
        is_active = function.shuffle(mask, mask, [lane])
        yield Pointer(function.define(f"select {typed(is_active)}, ptr {place.text}, ptr {harmless.text}"))


def _intrinsic(kind: str, value: Value) -> str:
    pointer = "p0" if kind in ("load", "store") else f"v{value.lanes}p0"
    return f"llvm.masked.{kind}.{type_suffix(value.dtype, value.lanes)}.{pointer}"


def _pointers(function: Function, start: Pointer, offsets: Value | None, dtype: DType) -> str:
    if offsets is None:
        return f"ptr {start.text}"
    return f"<{offsets.lanes} x ptr> {function.advance(start, offsets, dtype).text}"


def spilled(function: Function, value: Value) -> Pointer:
    room = function.allocate(llvm_type(value.dtype, value.lanes))
    function.store(room, value)
    return room


def _for_active_lanes(
    function: Function,
    start: Pointer,
    offsets: Value | None,
    mask: Value,
    lanes: Pointer,
    dtype: DType,
    direction: Callable[[Pointer, Pointer], tuple[Pointer, Pointer]],
) -> None:
    """Copy elements between memory and a vector on the stack. `direction` puts the source first."""

    def copy(far: Pointer, near: Pointer) -> None:
        source, target = direction(far, near)
        function.store(target, function.load(source, dtype))

    if mask.lanes == 1:
        function.branch(mask, lambda: copy(start, lanes))
        return
    flags = spilled(function, mask.astype(np.uint8))
    table = None if offsets is None else spilled(function, offsets)
    with function.count(function.constant(0, np.int64), function.constant(mask.lanes, np.int64)) as lane:
        offset = lane if table is None else function.load(function.advance(table, lane, np.int64), np.int64)
        is_active = function.load(function.advance(flags, lane, np.uint8), np.uint8).astype(bool)
        with function.when(is_active):
            copy(function.advance(start, offset, dtype), function.advance(lanes, lane, dtype))
