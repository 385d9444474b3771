"""What the holes of one form stand for. Each is filled when first used, and is the same throughout the form."""

import math
import re

import numpy as np

from fuzzing.forms import CONDITIONS, MESSAGES, WORDS

AROUND_VECTORS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
AROUND_BLOCKS = [255, 256, 257, 511, 513, 1023, 1024, 1025, 2047, 2048, 2049, 4095, 4097, 8193]
LONGEST_PYTHON_LOOP = 2100


class Holes:
    """`$x` is the array that the form is about. The hole `$name` is filled by the method `_name`."""

    def __init__(self, program, x):
        self.program, self.rng, self.value = program, program.rng, program.values[x]
        self.dimension = self.rng.randrange(self.value.ndim)
        self.extent = self.value.shape[self.dimension]
        self.filled = {"x": x}

    def fill(self, form):
        while choice := re.search(r"\{([^{}]*)\}", form):
            form = form[: choice.start()] + self.rng.choice(choice[1].split("|")) + form[choice.end() :]
        return re.sub(r"\$(lead|[a-z_]+2?)", lambda hole: self[hole[1]], form)

    def __getitem__(self, name):
        if name not in self.filled:
            method = f"_{name.removesuffix('2')}"
            self.filled[name] = str(self.rng.choice(WORDS[name].split()) if name in WORDS else getattr(self, method)())
        return self.filled[name]

    def evaluate(self, form):
        return self.program.evaluate(self.fill(form))

    # Operands

    def _y(self):
        return self.program.partner(self.value.shape)

    _z = _y

    def _b(self):
        """An array of the same shape."""
        return self.program.array_of(self.value.shape)

    def _fresh(self):
        return self.program.argument(self.value.shape)

    def _any(self):
        """A value of any shape, scalars included."""
        return self.rng.choice(self.program.operands())

    def _s(self):
        return self.program.scalar()

    def _small(self):
        return self.program.argument((self.rng.choice([3, 4, 9]),))

    def _table(self):
        return f"np.sort({self._small()})" if self.rng.random() < 0.6 else "np.array([-1, 0, 0.5, 2, 2, 3])"

    def _new(self):
        return self.program.name("v")

    def _m(self):
        """A mask of the same shape."""
        known = [name for name, value in self.program.values.items() if _is_mask(value, self.value.shape)]
        if self.rng.random() < 0.4:
            return self.rng.choice(known) if known else self.program.argument(self.value.shape, "?")
        return self.fill("($x {>|>|<=|!=} {$y|1|3})")

    def _mask(self):
        """One that may need broadcasting."""
        return self.program.argument(self.program.narrowed(self.value.shape), "?")

    def _along(self):
        return self.program.argument((self.extent,), "?")

    def _condition(self):
        return self.fill(self.rng.choice(CONDITIONS))

    # Operands on which an operation is exact, or defined

    def whole(self, operand):
        """Values of 0, 1, 2 or NaN, whose sums are the same in any order."""
        dtype = np.asarray(self.program.evaluate(operand)).dtype
        if dtype.kind in "biu":
            return operand if dtype.kind == "b" else f"({operand} % 3)"
        real = f"np.real({operand})" if dtype.kind == "c" else operand
        return f"(np.floor({real}) % 3)" + (".astype('f4')" if dtype.itemsize == 2 else "")

    def storable(self, operand):
        """Casting floats to integers is undefined for some values."""
        source = self.program.evaluate(operand)
        is_unsafe = self.value.dtype.kind in "iu" and isinstance(source, np.ndarray | np.inexact)
        return f"({operand} > 1)" if is_unsafe and source.dtype.kind in "fc" else operand

    def _w(self):
        return self.whole(self["x"])

    def _whole_b(self):
        return self.whole(self["b"])

    def _integers(self):
        return self.fill("$x.astype('i8')" if self.value.dtype.kind in "biu" else "($x > 1).astype('i4')")

    def _floats(self):
        return self.fill("$x.real.astype('f8')")

    def _start(self):
        return self.program.argument(tuple(np.delete(self.value.shape, self.dimension).tolist()), "f8")

    def _for_x(self):
        return self.storable(self._y())

    def _for_x_array(self):
        return self.storable(self._b())

    def _for_t(self):
        return self.storable(self.program.partner(np.shape(self.evaluate("$t"))))

    def _for_i(self):
        return self.storable(self.program.partner(self.evaluate("$x[$lead$i]").shape))

    def _for_fancy(self):
        return self.storable(self.program.partner(np.shape(self.evaluate("$x[$fancy]"))))

    def _whole_for_i(self):
        if self.value.dtype.itemsize == 2 and self.value.dtype.kind == "f":
            return "0"
        return self.whole(self["for_i"])

    # Dtypes, shapes and axes

    def _own(self):
        return repr(self.value.dtype.name)

    def _dtype(self):
        return repr(self.rng.choice(self.program.all_dtypes))

    def _safe(self):
        return repr(np.promote_types(self.value.dtype, self.rng.choice(self.program.all_dtypes)).name)

    def _shape(self):
        return self.value.shape

    def _last(self):
        return self.value.shape[-1]

    def _n(self):
        return self.extent

    def _axis(self):
        """The axis of `$n`, `$lead` and `$i`; `$axis2` is any."""
        dimension = self.rng.randrange(self.value.ndim) if "axis" in self.filled else self.dimension
        return dimension - self.rng.choice([0, 0, self.value.ndim])

    def _short(self):
        """An axis that a loop in Python can afford to walk."""
        if self.extent > LONGEST_PYTHON_LOOP:
            raise ValueError("the axis is too long")
        return self["axis"]

    def _axes(self):
        rank = self.value.ndim
        some = tuple(self.rng.sample(range(rank), self.rng.randint(1, rank)))
        return self.rng.choice([None, self["axis"], self["axis"], some, some])

    def _permutation(self):
        return self.rng.sample(range(self.value.ndim), self.value.ndim)

    def _reshaped(self):
        shape = []
        for _ in range(self.rng.randint(0, 2)):
            rest = max(self.value.size, 1) // math.prod(shape)
            shape.append(self.rng.choice([extent for extent in range(1, min(rest, 300) + 1) if rest % extent == 0]))
        return (*shape, -1)

    # Indices

    def _lead(self):
        return ":, " * self.dimension

    def _index_lead(self):
        return "slice(None), " * self.dimension

    def _row(self):
        return f"(step % {self.extent})" if "step" in self.program.values else self.rng.randrange(self.extent or 1)

    def slice(self, extent):
        """Not empty, unless the dimension is."""
        start, stop = self.rng.choice(["", "", 1, extent // 2]), self.rng.choice(["", "", -1, extent // 2 + 1])
        span = f"{start}:{stop}" if range(extent)[start or None : stop or None] else ":"
        return self.rng.choice([span] * 4 + [f"{span}:2", "::-1", str(extent // 3)])

    def _t(self):
        """A part of the array."""
        return f"{self['x']}[{', '.join(map(self.slice, self.value.shape))}]"

    def _key(self):
        odd = ["None", "...", "-1", "::-2", "5:2", "-2::-3", "1:99", ":1"]
        items = [self.rng.choice([self.slice(extent), self.rng.choice(odd)]) for extent in self.value.shape]
        return ", ".join(items[: self.rng.randint(1, len(items))] + self.rng.choice([[], [], ["..."], ["None"]]))

    def indices(self, shape, low, high):
        narrow = ["i1" if low else "u1", "i2"] if high < 128 else []
        return self.program.argument(shape, self.rng.choice(["i8", "i8", "i4", *narrow]), (low, max(high, low + 1)))

    def _i(self):
        count = self.rng.choice(AROUND_VECTORS * 2 + AROUND_BLOCKS)
        most = max(1, self.program.most_elements * self.extent // max(self.value.size, 1))
        return self.indices((min(count, most),), -self.extent, self.extent)

    def _stray(self):
        return self.indices(
            (self.rng.choice([1, 3, 17]),), *self.rng.choice([(-self.extent - 1, 1), (0, self.extent + 1)])
        )

    def _places(self):
        return self.indices(self.value.shape, -self.extent, self.extent)

    def _bins(self):
        return self.indices(self.value.shape, 0, self.rng.choice([1, 3, 40, 3000]))

    def _fancy(self):
        block = self.rng.choice([(3,), (17,), (2, 5), ()])

        def item(extent):
            if self.rng.random() < 0.4:
                return self.slice(extent)
            return self.indices(self.program.narrowed(block), -extent, extent)

        return ", ".join(map(item, self.value.shape))

    # Products

    def _factor(self, *shape):
        """Whole numbers from 0 to 2, in the dtype of `$w`."""
        return self.program.argument(shape, self.evaluate("$w").dtype.name, (0, 3))

    def _columns(self):
        """Often enough to cross the edge of a tile."""
        most = self.program.most_elements * self.value.shape[-1] // max(self.value.size, 1)
        return max(1, min(most, self.rng.choice([self.rng.choice(AROUND_VECTORS), self.rng.randint(1, 140)])))

    def _matrix(self):
        return self._factor(self.value.shape[-1], int(self["columns"]))

    def _per_column(self):
        return self._factor(int(self["columns"]))

    def _kernel(self):
        return self._factor(self.extent, self.rng.choice([1, 2, 7, self.extent]))

    def _taps(self):
        return self._factor(int(self["width"]))

    def _width(self):
        return self.rng.choice([1, 2, 3, 3, 4, 5, 9, 17])

    def _windows(self):
        """Along the last dimension but one, with padding and a stride. The last is the channel."""
        padded = "{$w|np.pad($w, [(0, 0)] * ($w.ndim - 2) + [(2, 1), (0, 0)])}"
        return self.fill(f"np.lib.stride_tricks.sliding_window_view({padded}, $width, -2)[..., ::{{1|1|2|3}}, :, :]")

    def _filters(self):
        return self._factor(self.value.shape[-1], int(self["width"]), int(self["columns"]))

    # Graphs, whose vertices are the rows

    def _edges(self):
        count, width = self.value.shape[0], math.prod(self.value.shape[1:])
        usual = self.rng.choice([count, count, 7, 67, 300, 2049, 5000])
        return self.program.edges.setdefault(count, max(1, min(usual, self.program.most_elements // max(width, 1))))

    def _src(self):
        """One end of each edge. Forms often share their graph, as layers do."""
        count = self.value.shape[0]
        known = [name for name in self.program.ends.setdefault(count, []) if name in self.program.values]
        if len(known) < 2 or self.rng.random() < 0.1:
            span = self.rng.choice([(0, count), (0, count), (-count, count), (0, 1 + count // 8)])
            self.program.ends[count].append(self.indices((int(self["edges"]),), *span))
            known = self.program.ends[count][-1:]
        a, b = self.rng.choice(known), self.rng.choice(known)
        return self.rng.choice([a] * 6 + [f"np.sort({a})", f"{a}[::-1]", f"(({a} + {b}) % {count})"])

    _dst = _src

    def _column(self):
        return (int(self["edges"]), *[1] * (self.value.ndim - 1))

    def _weights(self):
        return self.program.argument(self._column(), "i1", (0, 3))

    def _edge(self):
        return self._factor(int(self["edges"]), *self.value.shape[1:])

    def _message(self):
        return self.fill(self.rng.choice(MESSAGES))


def _is_mask(value, shape):
    return isinstance(value, np.ndarray) and (value.dtype, value.shape) == (bool, shape)
