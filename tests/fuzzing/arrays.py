"""The arguments of a program: random values, in memory that lies against pages which may not be touched."""

import ctypes
import math
import mmap
import zlib

import numpy as np

CANARY = 0xA5
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(size, at_end, gap=0):
    """`size` bytes at one end of some pages that lie between two guard pages, and the rest of those pages."""
    page = mmap.PAGESIZE
    length = (size + gap) // page * page + page
    pages = np.frombuffer(mmap.mmap(-1, length + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    for offset in (0, page + length):
        if _mprotect(pages.ctypes.data + offset, page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    inside = pages[page:-page]
    inside.fill(CANARY)
    start = length - size - gap if at_end else gap
    return inside[start : start + size], (inside[:start], inside[start + size :])


def fenced_allocator(shape, dtype, order):
    """Stands in for the runtime's allocator, so that results and temporaries end at a guard page too."""
    size, slowest_first = math.prod(shape) * np.dtype(dtype).itemsize, [shape[d] for d in order]
    return lambda: fenced(size, True)[0].view(dtype).reshape(slowest_first).transpose(np.argsort(order))


def special_values(dtype):
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        near = [info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1, info.bits, info.bits - 1, 0, 1]
        return np.array(near + [-1] * (dtype.kind == "i"), dtype)
    info = np.finfo(dtype)
    sizes = [0, 0, 0.5, 1, 1.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, info.eps]
    sizes = np.array([*sizes, 1 / info.eps, np.sqrt(info.max), np.pi / 2, np.log(info.max)], dtype)
    return np.concatenate([sizes, -sizes])


def draw(rng, count, dtype, values):
    """`values` is "whole", "signed", "wide", "special", or a range as (start, stop)."""
    if dtype.kind == "c":
        return draw(rng, 2 * count, np.dtype(f"f{dtype.itemsize // 2}"), values).view(dtype)
    if dtype.kind == "b":
        return rng.random(count) < rng.choice([0.5, 0.5, 0.5, 0.03, 0.97])
    if values == "wide":
        is_float = dtype.kind == "f"
        return (
            (3 * rng.standard_normal(count)).astype(dtype)
            if is_float
            else rng.integers(-(2**63), 2**63, count).astype(dtype)
        )
    if values == "special":
        usual, odd = draw(rng, count, dtype, rng.choice(["signed", "wide"])), rng.choice(special_values(dtype), count)
        return np.where(rng.random(count) < rng.choice([0.02, 0.3, 0.9]), odd, usual)
    return rng.integers(*{"whole": (0, 5), "signed": (-4, 5)}.get(values, values), count).astype(dtype)


class Arguments:
    """Evaluates the annotations of a program's parameters. Each call has other values, against the other guard page."""

    def __init__(self, seed, call, recipes=()):
        self.seed, self.call = seed, call
        self.values, self.spans, self.margins = {}, [], []
        for name, recipe in recipes:
            self.add(name, recipe)

    def add(self, name, recipe):
        self._rng = lambda call: np.random.default_rng([self.seed, call, zlib.crc32(name.encode())])
        scope = {"np": np, "array": self.array, "scalar": self.scalar, "call": self.call}
        self.values[name] = eval(recipe, scope, self.values)
        return self.values[name]

    def array(
        self, shape, dtype, values="whole", *, order=None, steps=None, unaligned=False, readonly=False, steady=False
    ):
        """`order` lists the dimensions from slowest to fastest. A `steady` array has the same values in every call."""
        dtype, steps, strides = np.dtype(dtype), steps or [1] * len(shape), [0] * len(shape)
        stride = dtype.itemsize
        for d in reversed(order or range(len(shape))):
            strides[d] = stride * steps[d]
            stride *= max(shape[d], 1) * abs(steps[d]) + (steps[d] != 1)
        reaches = [step * (extent - 1) for step, extent in zip(strides, shape, strict=True)] if all(shape) else []
        memory, margins = fenced(sum(map(abs, reaches)) + dtype.itemsize, self.call % 2 == 0, gap=int(unaligned))
        span = memory.view(dtype)
        span[:] = draw(self._rng(0 if steady else self.call), span.size, dtype.newbyteorder("="), values)
        self.spans.append(span)
        self.margins += margins
        array = np.ndarray(shape, dtype, memory, -sum(reach for reach in reaches if reach < 0), strides)
        array.flags.writeable = not readonly
        return array

    def scalar(self, kind, values="whole"):
        """`kind` is one of Python's types of number, or a dtype."""
        [value] = draw(self._rng(self.call), 1, np.dtype(kind), values)
        return value.item() if isinstance(kind, type) else value

    def arrays(self):
        """The arguments that are arrays, and all the memory between their elements."""
        return [*(value for value in self.values.values() if isinstance(value, np.ndarray)), *self.spans]

    def margins_are_intact(self):
        return all((margin == CANARY).all() for margin in self.margins)
