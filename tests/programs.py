"""Random NumPy programs, as source text with their arguments.

Every value is a small whole number, so sums are exact in any order and answers must match bit for bit.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

import onepass
from onepass.frontend.operators import plain

AROUND_VECTORS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
AROUND_BLOCKS = [255, 256, 257, 511, 513, 1023, 1024, 1025, 2047, 2048, 2049, 4095, 4097, 8193]
LONGEST_PYTHON_LOOP = 300
DTYPES = ["float32", "float64", "float32", "float64", "int64", "int32", "int16", "int8", "uint8", "uint64"]


def segmented_maximum(left, right):
    """It does not commute."""
    return np.where(right[1], right[0], np.maximum(left[0], right[0])), left[1] | right[1]


def leaky_bucket(level, x):
    return np.minimum(np.maximum(level + x, 2) - 2, 6), level


SCOPE = {"np": np, "onepass": plain, "segmented_maximum": segmented_maximum, "leaky_bucket": leaky_bucket}


@dataclass
class Argument:
    shape: tuple
    dtype: str
    order: list
    steps: list
    low: int
    high: int

    def make(self, rng):
        """The array, and the larger one that it is a view of."""
        padded = [self.shape[axis] * abs(self.steps[axis]) + (self.steps[axis] != 1) for axis in self.order]
        base = np.asarray(rng.integers(self.low, self.high, padded)).astype(self.dtype)
        view = base.transpose([self.order.index(axis) for axis in range(base.ndim)])
        stepped = view[(..., *(slice(None, None, step) for step in self.steps))]
        return stepped[(..., *(slice(extent) for extent in self.shape))], base


class Program:
    def __init__(self, seed, largest):
        self.seed, self.largest, self.rng = seed, largest, random.Random(seed)
        self.arguments, self.lines, self.values = {}, [], {}
        self.filtered = []  # Their lengths depend on the data, so they are only returned.
        self.dtype = self.rng.choice(DTYPES)
        self._argument(self._shape())
        for _ in range(self.rng.randint(1, 10)):
            candidates = [name for name, value in self.values.items() if value.ndim and name[0] != "i"]
            name = self.rng.choice(candidates[-3:])
            steps = [self._map, self._map, self._view, self._write, self._reduce, self._move]
            self.rng.choice([*steps, *steps, self._scan, self._filter, self._scatter, self._histogram])(name)
        results = [*self.values][-1:] + self.rng.sample([*self.values], min(2, len(self.values))) + self.filtered
        body = "".join(f"    {line}\n" for line in self.lines)
        self.source = f"def program({', '.join(self.arguments)}):\n{body}    return {', '.join(results)}\n"

    def run(self, jit):
        """The results, and all the memory around the arguments. Without a compiler, the operators are plain too."""
        scope, rng = dict(SCOPE), np.random.default_rng(self.seed)
        exec(self.source, scope)
        arrays, bases = zip(*(argument.make(rng) for argument in self.arguments.values()), strict=True)
        if (function := jit(scope["program"])) is not scope["program"]:
            scope["onepass"] = onepass
        return [*function(*arrays), *bases]

    def _shape(self):
        extents = AROUND_VECTORS + AROUND_BLOCKS + [self.rng.randrange(1, self.largest) for _ in range(6)]
        while True:
            shape = tuple(self.rng.choice(extents) for _ in range(self.rng.randint(1, 3)))
            if self.largest // 200 < math.prod(shape) <= self.largest:
                return shape

    def _argument(self, shape, dtype=None, low=0, high=5, prefix="a"):
        order = list(range(len(shape)))
        if self.rng.random() < 0.3:
            self.rng.shuffle(order)
        steps = [self.rng.choice([1] * 8 + [-1, 2, -3, 5]) for _ in shape]
        name = f"{prefix}{len(self.values)}"
        self.arguments[name] = Argument(shape, dtype or self.dtype, order, steps, low, high)
        self.values[name], _ = self.arguments[name].make(np.random.default_rng(0))
        return name

    def _let(self, expression):
        value = np.asarray(eval(expression, dict(SCOPE), self.values))
        if value.size <= 4 * self.largest and value.ndim < 6:
            name = f"v{len(self.values)}"
            self.values[name] = value
            self.lines.append(f"{name} = {expression}")

    def _partner(self, shape):
        """Something that broadcasts to this shape."""
        fitting = [
            name
            for name, value in self.values.items()
            if name[0] != "i"
            and value.dtype == self.dtype
            and value.ndim <= len(shape)
            and all(ours in (1, theirs) for ours, theirs in zip(value.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.rng.random() < 0.6:
            return self.rng.choice(fitting)
        if self.rng.random() < 0.3:
            return str(self.rng.randint(1, 3))
        return self._argument(tuple(1 if self.rng.random() < 0.2 else extent for extent in shape))

    def _slices(self, shape):
        def one(extent):
            start, stop = self.rng.choice(["", "", 1, extent // 2]), self.rng.choice(["", "", -1, extent // 2 + 1])
            return self.rng.choice([f"{start}:{stop}"] * 4 + [f"{start}:{stop}:2", "::-1", f"{extent // 3}"])

        return ", ".join(map(one, shape))

    def _map(self, x):
        shape = self.values[x].shape
        y = self._partner(shape)
        forms = [
            f"{x} + {y}",
            f"{x} * {y} % 7",
            f"np.maximum({x}, {y})",
            f"np.where({x} > {y}, {x}, {y})",
            f"({x} + {x}) // 3 % 5",
            f"{x} + np.arange({shape[-1]}).astype('{self.dtype}') % 3",
            f"{x}[..., None] + np.ones({self.rng.choice([2, 3, 9])}, '{self.dtype}')",
        ]
        self._let(self.rng.choice(forms))

    def _view(self, x):
        value, shape = self.values[x], []
        for _ in range(self.rng.randint(0, 2)):
            rest = max(value.size, 1) // math.prod(shape)
            shape.append(self.rng.choice([extent for extent in range(1, min(rest, 300) + 1) if rest % extent == 0]))
        order = self.rng.sample(range(value.ndim), value.ndim)
        forms = [f"{x}.transpose({order})", f"{x}.reshape({[*shape, -1]})"]
        self._let(self.rng.choice([*forms, self._nonempty_slice(x)]))

    def _nonempty_slice(self, x):
        expression = f"{x}[{self._slices(self.values[x].shape)}]"
        return expression if eval(expression, self.values.copy()).size else f"{x}[...]"

    def _write(self, x):
        target = self._nonempty_slice(x)
        y = self._partner(np.shape(eval(target, self.values.copy())))
        self.lines.append(self.rng.choice([f"{target} = {y}", f"{target} += {y}", f"{x}[{x} > 3] = 1"]))

    def _reduce(self, x):
        rank = self.values[x].ndim
        axes = tuple(self.rng.sample(range(rank), self.rng.randint(1, rank)))
        keep = self.rng.random() < 0.6
        total = self.rng.choice(
            [
                f"({x} % 3).sum({axes}, keepdims={keep}) % 7",
                f"({x} % 3).sum({axes}, keepdims={keep}) % 7",
                f"{x}.{self.rng.choice(['min', 'max'])}({axes}, keepdims={keep})",
                f"({x} > 3).{self.rng.choice(['any', 'all'])}({axes}, keepdims={keep})",
                f"{x}.{self.rng.choice(['argmin', 'argmax'])}({self.rng.choice([None, *axes])}, keepdims={keep}) % 7",
            ]
        )
        self._let(f"({total}).astype('{self.dtype}')")
        if keep:
            self._let(f"{x} + {[*self.values][-1]}")

    def _move(self, x):
        shape = self.values[x].shape
        axis = self.rng.randrange(len(shape))
        if self.rng.random() < 0.5:
            self._let(f"np.concatenate([{x} + {self._partner(shape)}, {x}], {axis})")
        else:
            count = self.rng.choice(AROUND_VECTORS)
            i = self._argument((count,), self.rng.choice(["int64", "int32"]), -shape[axis], shape[axis], prefix="i")
            self._let(f"{x}[{':, ' * axis}{i}]")

    def _scan(self, x):
        shape = self.values[x].shape
        axis = self.rng.randrange(len(shape))
        forms = [
            f"({x} % 3).cumsum({self.rng.choice([axis, axis, None])}) % 7",
            f"np.maximum.accumulate({x}, {axis})",
            f"np.logical_xor.accumulate({x} > 2, {axis})",
        ]
        if shape[axis] < LONGEST_PYTHON_LOOP:
            pair, reverse = f"segmented_maximum, (0, False), ({x} % 5, {x} == 1), {axis}", self.rng.random() < 0.5
            fold = f"onepass.fold(leaky_bucket, np.{self.dtype}(3), {x} % 5, {axis})[{self.rng.randint(0, 1)}]"
            forms += [f"onepass.scan({pair}, {reverse})[0]", f"onepass.reduce({pair})[0]", fold]
        self._let(f"({self.rng.choice(forms)}).astype('{self.dtype}')")

    def _filter(self, x):
        mask = f"{x} + {self._partner(self.values[x].shape)} > {self.rng.choice([-1, 2, 4, 99])}"
        form = self.rng.randrange(4)
        if form == 0:
            self._let(f"(({x}[{mask}] % 3).sum() % 7).astype('{self.dtype}')")
        elif form == 1:
            self.lines.append(self.rng.choice([f"{x}[{mask}] += 1", f"{x}[{mask}] = {x}[{mask}] % 3"]))
        else:
            rows = f"{x}[({mask})[:{', 0' * (self.values[x].ndim - 1)}]]"
            self.filtered.append(self.rng.choice([f"{x}[{mask}] + 1", f"np.flatnonzero({mask})", rows]))

    def _scatter(self, x):
        shape = self.values[x].shape
        axis, count = self.rng.randrange(len(shape)), self.rng.choice(AROUND_VECTORS + AROUND_BLOCKS)
        count = min(count, max(self.largest * shape[axis] // math.prod(shape), 1))
        i = self._argument((count,), self.rng.choice(["int64", "int32"]), -shape[axis], shape[axis], prefix="i")
        y, key = self._partner((*shape[:axis], count, *shape[axis + 1 :])), f"{':, ' * axis}{i}"
        forms = [f"{x}[{key}] = {y}", f"{x}[{key}] += {y}", f"np.maximum.at({x}, np.s_[{key}], {y})"]
        self.lines.append(self.rng.choice([*forms, f"np.add.at({x}, np.s_[{key}], {y} % 2); {x} %= 7"]))

    def _histogram(self, x):
        bins, index = self.rng.choice([5, 64, 3000]), f"({x}.ravel() % 5).astype(int)"
        forms = [
            f"np.bincount({index}, minlength={bins})",
            f"np.bincount({index}, {x}.ravel() % 3, {bins})",
            f"np.histogram({x}, {bins}, (0, 4))[0]",
            f"np.add.reduceat({x} % 3, np.arange(0, {self.values[x].shape[0]}, {bins}))",
        ]
        self._let(f"({self.rng.choice(forms)} % 7).astype('{self.dtype}')")
