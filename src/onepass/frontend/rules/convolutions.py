"""np.convolve and np.correlate: contractions over windowed views."""

from typing import Any

import numpy as np

from onepass.frontend.arrays.array import Lazy
from onepass.frontend.arrays.dispatch import rule
from onepass.frontend.errors import Declined
from onepass.frontend.rules.labelled import Form, factor_node, form_of, operands
from onepass.frontend.rules.terms import BOOL, apply
from onepass.ir import build
from onepass.ir.factors import Factor, contracted
from onepass.ir.index import every_position
from onepass.ir.nodes import Node


@rule(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Lazy:
    form, vectors = _vectors(a, v)
    signal, kernel = sorted(vectors, key=lambda x: -x.size)
    return form.holding(_correlation(signal, _reversed(kernel), *_overhangs(mode, kernel.size)))


@rule(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Lazy:
    form, (x, y) = _vectors(a, v)
    before, after = _overhangs(mode, min(x.size, y.size))
    if x.size < y.size:  # NumPy swaps them and reverses the result, which is to reverse both.
        return form.holding(_correlation(_reversed(y), _reversed(x), after, before))
    return form.holding(_correlation(x, y, before, after))


def _vectors(a: Any, v: Any) -> tuple[Form, list[Node]]:
    arrays = operands(a, v)
    if any(x.ndim != 1 for x in arrays):
        raise Declined("an operand is not a vector")
    form = form_of(np.correlate, arrays)
    return form, [factor_node(x, form.dtype) for x in arrays]


def _overhangs(mode: Any, width: int) -> tuple[int, int]:
    """How far the kernel goes past each end of the signal."""
    if type(mode) is not str or mode not in ("valid", "same", "full"):
        raise Declined(f"mode={mode!r} is not compiled")
    return {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1, width - 1)}[mode]


def _reversed(vector: Node) -> Node:
    return build.select(vector, [range(vector.size)[::-1]])


def _correlation(signal: Node, kernel: Node, before: int, after: int) -> Node:
    parts = [_row_sums(_windows(signal, kernel.size), Factor(kernel, "k"))]
    if before:
        parts.insert(0, _end(signal, kernel, range(-before, kernel.size - 1)))
    if after:
        parts.append(_end(signal, kernel, range(signal.size - kernel.size + 1, signal.size + after)))
    return build.concatenate(parts, 0) if parts[1:] else parts[0]


def _end(signal: Node, kernel: Node, span: range) -> Node:
    """For a stretch that runs off the signal. The kernel is zero there too, or an infinity in it would give NaN."""
    inside = range(max(span.start, 0), min(span.stop, signal.size))

    def padded_windows(part: Node) -> Node:
        zeros = build.broadcast(build.literal(0, part.dtype), (len(span),))
        place = range(inside.start - span.start, inside.stop - span.start)
        return _windows(build.splice(zeros, [place], part), kernel.size)

    is_inside = padded_windows(build.broadcast(build.literal(True, BOOL), (len(inside),)))
    taps = apply("where", is_inside, kernel, build.literal(0, kernel.dtype))
    return _row_sums(padded_windows(build.select(signal, [inside])), Factor(taps, "ik"))


def _windows(vector: Node, width: int) -> Node:
    shape = (vector.size - width + 1, width)
    start, tap = every_position(shape)
    return build.view(vector, shape, (start + tap,))


def _row_sums(windows: Node, taps: Factor) -> Node:
    return contracted(Factor(windows, "ik"), taps, "i").arranged("i")
