"""Random programs, as source text. Each parameter is annotated with the recipe for its argument: see `arrays`."""

import ast
import math
import random
import re
import warnings
from itertools import combinations, starmap

import numpy as np

from fuzzing.arrays import Arguments
from fuzzing.forms import ERRORS, FORMS, KERNELS
from fuzzing.holes import AROUND_BLOCKS, AROUND_VECTORS, Holes
from fuzzing.judge import namespace

REAL_DTYPES = ["f4", "f8", "f4", "f8", "i8", "i4", "i2", "i1", "u1", "u8"]
DTYPES = [*REAL_DTYPES, "f4", "f8", "f8", "?", "u2", "u4", "f2", "c8", "c16"]
LITERALS = ["0", "1", "2", "3", "(-1)", "7", "300", "0.5", "2.0", "(-0.0)", "0.1", "True", "np.inf", "np.nan", "2j"]
LOOP_STEPS = [2, 3, 5, 11, 14, 30, 70]


class Program:
    """Its first array has at most `largest` elements. A `tame` one has only the forms of `KERNELS`, on small whole
    numbers of one real dtype, in ordinary memory, with no loops, branches or errors.

    Each program draws on a few families of forms and a few dtypes, which finds more than an even mix of all. `only`
    names the families.
    """

    def __init__(self, seed, largest=300, *, tame=False, only=None):
        self.rng = rng = random.Random(seed)
        self.seed, self.largest, self.tame = seed, largest, tame
        self.all_dtypes = REAL_DTYPES if tame else DTYPES
        self.dtypes = rng.sample(self.all_dtypes, 1 if tame else rng.choice([1, 1, 2, 4]))
        self.contents = "whole" if tame else rng.choice(["whole", "signed", "wide", "special", "special"])
        families = KERNELS if tame else FORMS
        names = only or ["maps", *rng.sample(list(families), rng.randint(2, 5))]
        self.families = [families[name] for name in names]
        self.branching = 0.3 if self._rarely(0.1) else 0.06
        self.most_elements = 4 * largest
        self.edges, self.ends = {}, {}  # By the number of vertices: how many edges, and the arrays of their ends.
        self.values, self._recipes, self._lines, self._count = {}, {}, [], 0
        self._samples = Arguments(seed, 0)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            self.argument(self._shape())
            self._block(rng.randint(1, 24 if self._rarely(0.1) else 8), depth=0)
        names = self.operands()
        results = names[-1:] + rng.sample(names, min(rng.randint(0, 3), len(names)))
        parameters = ", ".join(f"{name}: {recipe}" for name, recipe in self._recipes.items())
        self.source = "\n    ".join([f"def program({parameters}):", *self._lines, f"return {', '.join(results)}"])

    def name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def evaluate(self, expression):
        return eval(expression, namespace(), self.values)

    def operands(self):
        return [name for name in self.values if name[0] in "av"]

    def argument(self, shape, dtype=None, contents=None):
        """A new parameter. One with a dtype of its own is there for one purpose, and is not used as an operand."""
        chosen = dtype or ">" * self._rarely(0.005) + self.rng.choice(self.dtypes)
        recipe = self._array(shape, chosen, contents)
        twins = [name for name in self._recipes if name[0] == "a" and self._samples.values[name].shape == shape]
        if self._rarely(0.15) and twins and not dtype:
            twin = self.rng.choice(twins)
            alias = self.rng.choice([twin, twin, f"{twin}[...]", f"np.flip({twin})"]) if shape else twin
            recipe = self.rng.choice([alias, f"{alias} if call == 2 else {recipe}"])
        elif self._rarely(0.04):
            recipe = f"{self._array(shape, chosen, contents)} if call == 1 else {recipe}"
        return self._parameter("k" if dtype else "a", recipe)

    def scalar(self):
        if self.tame:
            return str(self.rng.randint(1, 3))
        known = [name for name in self.values if name[0] == "s"]
        if known and self._rarely(0.5):
            return self.rng.choice(known)
        if self._rarely(0.5):
            return self.rng.choice(LITERALS[: self.rng.choice([4, 11, None])])
        kind = self.rng.choice(["float", "float", "int", "int", "bool", "complex", *map(repr, self.dtypes * 2)])
        return self._parameter("s", f"scalar({kind}, {self.contents!r})")

    def array_of(self, shape):
        fitting = [name for name in self.operands() if np.shape(self.values[name]) == shape]
        return self.rng.choice(fitting) if fitting and self.rng.random() < 0.6 else self.argument(shape)

    def partner(self, shape):
        """Something that broadcasts to this shape."""
        fitting = [name for name in self.operands() if _broadcasts(np.shape(self.values[name]), shape)]
        if fitting and self.rng.random() < 0.5:
            return self.rng.choice(fitting)
        return self.scalar() if self.rng.random() < 0.4 else self.argument(self.narrowed(shape))

    def narrowed(self, shape):
        kept = shape[self.rng.randint(0, len(shape)) :] if self.rng.random() < 0.2 else shape
        return tuple(1 if self.rng.random() < 0.2 else extent for extent in kept)

    def _rarely(self, chance):
        return not self.tame and self.rng.random() < chance

    def _shape(self):
        extents = AROUND_VECTORS + AROUND_BLOCKS + [self.rng.randrange(1, self.largest) for _ in range(6)]
        extents += [0] * 8 * self._rarely(0.05)
        rank = self.rng.choice([1, 1, 1, 2, 2, 2, 2, 3, 3, 4])
        while True:
            shape = tuple(self.rng.choices(extents, k=rank))
            if self.largest // 200 <= math.prod(extent or 1 for extent in shape) <= self.largest:
                return shape

    def _array(self, shape, dtype, contents):
        is_broadcast = self._rarely(0.04)
        stored = self.narrowed(shape) if is_broadcast else shape
        options = [repr(stored), repr(dtype), repr(contents or self.contents)]
        if len(stored) > 1 and self.rng.random() < 0.3:
            options.append(f"order={self.rng.sample(range(len(stored)), len(stored))}")
        if set(steps := [self.rng.choice([1] * 10 + [-1, 2, -3, 5]) for _ in stored]) - {1}:
            options.append(f"steps={steps}")
        options += ["unaligned=True"] * self._rarely(0.05) + ["readonly=True"] * self._rarely(0.03)
        options += ["steady=True"] * (bool(contents) and self.rng.random() < 0.3)
        recipe = f"array({', '.join(options)})"
        return f"np.broadcast_to({recipe}, {shape})" if is_broadcast else recipe + ".copy('K')" * self._rarely(0.1)

    def _parameter(self, prefix, recipe):
        name = self.name(prefix)
        self.values[name], self._recipes[name] = self._samples.add(name, recipe), recipe
        return name

    def _subject(self):
        arrays = [name for name in self.operands() if np.ndim(self.values[name])]
        return self.rng.choice(arrays if self.rng.random() < 0.2 else arrays[-3:])

    def _block(self, length, depth):
        for _ in range(length):
            if depth < 2 and self._rarely(self.branching / (1 + 2 * depth)):
                self._compound(depth)
            elif self._rarely(0.01):
                self._statement(self.rng.choice(ERRORS), may_raise=True)
            else:
                family = self.rng.choice(self.families)
                any(self._statement(self.rng.choice(family), self._rarely(0.01)) for _ in range(4))

    def _compound(self, depth):
        """A loop or a branch. Its last value of the same shape and dtype replaces one from before it."""
        x, start, outer = self._subject(), len(self._lines), set(self.values)
        is_loop = "step" not in outer and self.rng.random() < 0.6
        try:
            condition = Holes(self, x).fill("$condition")
            bool(self.evaluate(condition))
        except Exception:
            condition = "True"
        if is_loop:
            self.values["step"] = 0
        self._block(self.rng.randint(1, 3), depth + 1)
        inner = [name for name in self.values if name not in outer and name not in self._recipes]
        alike = [name for name in inner if _kind(self.values[name]) == _kind(self.values[x])]
        body = self._lines[start:] + [self.rng.choice([f"{x} = {name}", f"{x}[...] = {name}"]) for name in alike[-1:]]
        body += [f"if {condition}: break"] * (is_loop and self._rarely(0.15))
        header = f"for step in range({self.rng.choice(LOOP_STEPS)}):" if is_loop else f"if {condition}:"
        self._lines[start:] = [header, *(f"    {line}" for line in body or ["pass"])]
        for name in {"step"}.intersection(inner) if is_loop else inner:
            del self.values[name]

    def _statement(self, form, may_raise=False):
        """Add a form if NumPy can run it, and say whether it was added."""
        before, lines = (dict(self.values), dict(self._recipes)), []
        try:
            bound, _, text = Holes(self, self._subject()).fill(form).rpartition(" => ")
            lines = text.split("; ")
            if len(lines) == 1 and isinstance(ast.parse(text).body[0], ast.Expr):
                name = self.name("v")
                if (value := self.evaluate(text)) is not None:
                    self.values[name], lines = value, [f"{name}{f': {bound}' * bool(bound)} = {text}"]
            else:
                exec(text, namespace(), self.values)
            is_kept = all(self._is_usable(self.values[name]) for name in self.operands() if name not in before[0])
            is_kept &= not self._has_unfused_product(text)
        except Exception:
            is_kept = may_raise and bool(lines) and not bound and "onepass." not in form
            self.values = {name: value for name, value in self.values.items() if name in before[0] | self._recipes}
        if is_kept:
            self._lines += lines
        else:
            self.values, self._recipes = before
        return is_kept

    def _has_unfused_product(self, text):
        """NumPy rounds complex products differently in a reversed complex64 array, or where its output overlaps."""
        values = [self.values.get(name) for name in re.findall(r"\w+", text)]
        arrays = [x for x in values if isinstance(x, np.ndarray) and x.dtype.kind == "c"]
        is_reversed = any("::-" in text or min(x.strides, default=0) < 0 for x in arrays if x.itemsize == 8)
        overlaps = re.search(r"\*=|out=", text) and any(starmap(np.may_share_memory, combinations(arrays, 2)))
        return bool((is_reversed or overlaps) and re.search(r"\*|multiply|square|outer|kron|polyval|cross", text))

    def _is_usable(self, value):
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufc":
            return False
        return value.ndim < 6 and value.size <= self.most_elements and (value.size or self._rarely(0.3))


def _broadcasts(shape, to):
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _kind(value):
    return type(value), np.shape(value), getattr(value, "dtype", None)
