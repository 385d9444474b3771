"""What a trace assumed and did, as a Python function that does it again.

Guards read the outside world and test it. Steps compute. A trace has no effects until its end, so every guard can
run before the first step. The source holds only templates of ours and numbered names: all else is a bound constant.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Verdict(Enum):
    """What a replay returns when it has no result. It has changed nothing."""

    MISS = auto()
    """A guard failed."""
    STALE = auto()
    """A library call gave another shape than in the trace, a branch went the other way, or an assumption failed."""
    PLAIN = auto()
    """The plain function must run."""


MOST_STEPS = 12_000
"""A longer trace is not kept, so that a loop of any length runs in bounded memory."""

Replay: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Ref(NamedTuple):
    """A variable of the replay, and the value that it has in this call."""

    name: str
    value: Any


class ScalarBits(bytes):
    """The bits of a constant that is a variable of the replay. It equals no other, since it may differ next time."""

    source: Ref
    __hash__ = object.__hash__

    @classmethod
    def of(cls, scalar: Ref) -> "ScalarBits":
        bits = cls(scalar.value.tobytes())
        bits.source = scalar
        return bits

    def __eq__(self, other: object) -> bool:
        return self is other


class _Step(NamedTuple):
    line: str
    variables: tuple[str, ...]


class Tape:
    def __init__(self) -> None:
        self.replayable = True
        self.has_expectations = False
        self.has_branches = False
        """Whether Python has acted on an array's value, so that a replay may well go stale."""
        self.has_assumptions = False
        """Whether a failed check may only mean that the function needs a more careful trace."""
        self.retraces_errors = False
        """Whether a replay that raises is followed by a trace, since the plain function might not raise."""
        self.hints: list[Ref] = []
        """Values that may decide the cost of a call: the settings, and arguments such as counts and flags."""
        self._constants: list[Any] = []
        self._constant_names: dict[int, str] = {}
        self._guards: dict[str, None] = {}
        """Each comes once, so that a loop does not add to them."""
        self._known: dict[str, str] = {}
        """The variable for each expression that has been read. A tape outlives its call, and so keeps no values."""
        self._known_items: dict[str, list[str]] = {}
        self._steps: list[_Step] = []
        self._variables = 0
        self._calls_library = False
        self._commit: int | None = None
        self._undo: list[Callable[[], Any]] = []
        self._reads: dict[str, tuple[str, list[str]]] = {}

    def constant(self, value: Any) -> Ref:
        if (name := self._constant_names.get(id(value))) is None:
            name = self._constant_names[id(value)] = f"k{len(self._constants)}"
            self._constants.append(value)
        return Ref(name, value)

    def read(self, template: str, value: Any, *operands: Ref) -> Ref:
        """An outside value, which the template fetches without side effects."""
        if (expression := _filled(template, operands)) not in self._known:
            name = self._known[expression] = self._variable("g", value).name
            self._guards[f"{name} = {expression}"] = None
            self._reads[name] = template, [operand.name for operand in operands]
        return Ref(self._known[expression], value)

    def read_items(self, sequence: Ref) -> list[Ref]:
        """The items of an outside sequence, whose length becomes a guard."""
        if sequence.name in self._known_items:
            return [Ref(*item) for item in zip(self._known_items[sequence.name], sequence.value, strict=True)]
        items = [self._variable("g", item) for item in sequence.value]
        self._known_items[sequence.name] = [item.name for item in items]
        self._guards[f"[{_names(items)}] = {sequence.name}"] = None
        template = "{}[%d]" if isinstance(sequence.value, tuple | list) else "[*{}][%d]"
        self._reads |= {item.name: (template % number, [sequence.name]) for number, item in enumerate(items)}
        return items

    def require(self, template: str, *operands: Ref) -> None:
        self._guards[f"if not ({_filled(template, operands)}): return MISS"] = None

    def require_equal(self, ref: Ref) -> None:
        value = ref.value
        same = "{0} == {1}"
        if isinstance(value, np.generic):
            same = "{0}.dtype == {1}.dtype and {0}.tobytes() == {1}.tobytes()"
        elif isinstance(value, complex | range | tuple) or (isinstance(value, float) and not abs(value) > 0):
            same = "repr({0}) == repr({1})"  # Equality would confuse 0.0 with -0.0, and NaN with nothing.
        self.require(f"{{0}} is {{1}} or type({{0}}) is type({{1}}) and {same}", ref, self.constant(value))

    def require_distinct(self, objects: Sequence[Ref]) -> None:
        if len(objects) == 2:
            self.require("{} is not {}", *objects)
        elif len(objects) > 2:
            self.require(f"len({{{{{'id({}), ' * len(objects)}}}}}) == {len(objects)}", *objects)

    def require_layout(self, array: Ref) -> None:
        self.require(_SAME_LAYOUT, array, *self._layout(array.value))

    def operand(self, value: Any) -> Ref:
        """A constant for steps, which is not kept if they never run again."""
        return self.constant(value) if self.replayable else Ref("None", value)

    def call(self, function: Callable[..., Any], *operands: Ref) -> Ref:
        ref = self._variable("v", function(*[operand.value for operand in operands]))
        self._step(f"{ref.name} = {self.operand(function).name}({_names(operands)})", ref, *operands)
        return ref

    def record(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], value: Any) -> Ref:
        """A library call that has been made already. Refs may lie in the lists, tuples and slices of its arguments."""
        ref = self._variable("v", value)
        if self.replayable:
            self._calls_library = True
            used = [ref]
            arguments = [self._spell(argument, used) for argument in args]
            arguments += [f"**{{{self.constant(key).name}: {self._spell(item, used)}}}" for key, item in kwargs.items()]
            self._step(f"{ref.name} = {self.constant(function).name}({', '.join(arguments)})", *used)
        return ref

    def unpack(self, sequence: Ref) -> list[Ref]:
        items = [self._variable("v", item) for item in sequence.value]
        self._step(f"[{_names(items)}] = {sequence.name}", sequence, *items)
        return items

    def call_and_unpack(self, function: Ref, *operands: Ref) -> list[Ref]:
        items = [self._variable("v", item) for item in function.value(*[operand.value for operand in operands])]
        self._step(f"[{_names(items)}] = {function.name}({_names(operands)})", function, *operands, *items)
        return items

    def pack(self, items: Sequence[Ref]) -> Ref:
        ref = self._variable("v", tuple([item.value for item in items]))
        self._step(f"{ref.name} = ({_names(items)})", ref, *items)
        return ref

    def expect_alike(self, output: Ref) -> None:
        """Later steps rely on the length of this sequence, or on the layout of this array."""
        if not self.replayable:
            return
        self.has_expectations = True
        if not isinstance(output.value, list | tuple):
            test = _filled(_SAME_LAYOUT, [output, *self._layout(output.value)])
        else:
            kind = self.constant(type(output.value))
            test = _filled(f"type({{0}}) is {{1}} and len({{0}}) == {len(output.value)}", [output, kind])
        self._step(f"if not ({test}): return undone(undo, STALE)", output)

    def expect_equal(self, output: Ref) -> None:
        self.has_expectations = True
        self._step(f"if {output.name} != {self.operand(output.value).name}: return undone(undo, STALE)", output)

    def checkpoint(self, save: Callable[[Any], Callable[[], Any]], state: Ref) -> None:
        """Steps are about to change outside state. `save` gives a function that puts it back if the call fails."""
        self._undo.append(save(state.value))
        self._step(f"undo += ({self.operand(save).name}({state.name}),)", state)

    def undo(self) -> None:
        _undone(self._undo, None)

    def commit(self) -> None:
        """The call has had effects, so an error in a later step must not make it run again."""
        self._commit = len(self._steps)

    def spoil(self) -> None:
        """Python has seen an array's values, so another call may take another path."""
        self.replayable = False
        self._steps.clear()

    def replay(self, result: Ref) -> Replay:
        """A function that repeats the steps if the guards hold."""
        blocks, seen = [], {result.name}
        for line, variables in reversed(self._steps):
            dead = [name for name in dict.fromkeys(variables) if name[0] == "v" and name not in seen]
            seen.update(dead)
            blocks.append(f"{line}; del {', '.join(dead)}" if dead else line)
        blocks.reverse()
        steps, effects = blocks[: self._commit] or ["pass"], blocks[self._commit :]
        if self._calls_library:
            steps = ['with errstate(all="ignore"):', *(f"    {line}" for line in steps)]
        return self._function(self._guards, steps, [*effects, f"return {result.name}"])

    def refusal(self) -> Replay:
        """A function that asks for the plain function if the guards hold."""
        return self._function(self._guards, ["pass"], ["return PLAIN"])

    def quick_refusal(self, layouts: Mapping[str, tuple[Any, Any]]) -> Replay:
        """The same, but it tests only the hints and these arrays' shapes and dtypes. Plain calls cannot go stale."""
        tests = [
            f"isinstance(x := {self._path(name)}, ndarray) and x.shape == {self.constant(shape).name}"
            f" and x.dtype == {self.constant(dtype).name}"
            for name, (shape, dtype) in layouts.items()
        ]
        for name, value in self.hints:
            same, kind = self.constant(value).name, self.constant(type(value)).name
            tests.append(f"((x := {self._path(name)}) is {same} or type(x) is {kind} and x == {same})")
        return self._function([f"return PLAIN if {' and '.join(tests)} else MISS"], ["pass"], [])

    def _path(self, name: str) -> str:
        template, operands = self._reads.get(name, (name, []))
        return template.format(*map(self._path, operands))

    def _function(self, guards: Iterable[str], steps: Sequence[str], effects: Sequence[str]) -> Replay:
        constants = ", ".join([f"k{number}" for number in range(len(self._constants))])
        inner, outer = "\n" + 12 * " ", "\n" + 8 * " "
        failure = "STALE" if self.has_assumptions or self.retraces_errors else "PLAIN"
        source = _SOURCE.format(constants, inner.join(guards), inner.join(steps), failure, outer.join(effects))
        return _compiled(source)(*self._constants)

    def _variable(self, prefix: str, value: Any) -> Ref:
        self._variables += 1
        return Ref(f"{prefix}{self._variables}", value)

    def _step(self, line: str, *refs: Ref) -> None:
        if self.replayable:
            self._steps.append(_Step(line, tuple([ref.name for ref in refs])))
            if len(self._steps) > MOST_STEPS:
                self.spoil()

    def _spell(self, value: Any, used: list[Ref]) -> str:
        if type(value) is Ref:
            used.append(value)
            return value.name
        if not _holds_ref(value):
            return self.constant(value).name
        items = "".join([f"{self._spell(item, used)}, " for item in _parts(value)])
        return f"[{items}]" if type(value) is list else f"slice({items})" if type(value) is slice else f"({items})"

    def _layout(self, array: Any) -> list[Ref]:
        return [self.constant(fact) for fact in (type(array), array.dtype, array.shape, array.strides)]


_SAME_LAYOUT = (
    "type({0}) is {1} and {0}.shape == {3} and {0}.strides == {4}"
    " and ({0}.dtype is {2} or {0}.dtype == {2} and {0}.dtype.type is {2}.type)"
)

_SOURCE = """
def bind({}):
    def replay(args, kwargs):
        try:
            {}
        except Exception:
            return MISS
        undo = ()
        try:
            {}
        except Exception:
            return undone(undo, {})
        {}
    return replay
"""


def _undone(undo: Sequence[Callable[[], Any]], verdict: Verdict | None) -> Verdict | None:
    for restore in reversed(undo):
        restore()
    return verdict


def _parts(value: Any) -> Sequence[Any]:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return value if isinstance(value, list | tuple) else ()


def _holds_ref(value: Any) -> bool:
    return type(value) is Ref or any(map(_holds_ref, _parts(value)))


def _names(refs: Sequence[Ref]) -> str:
    return "".join([f"{ref.name}, " for ref in refs])


def _filled(template: str, operands: Sequence[Ref]) -> str:
    return template.format(*[operand.name for operand in operands])


@lru_cache(maxsize=256)
def _compiled(source: str) -> Callable[..., Replay]:
    namespace: dict[str, Any] = {"errstate": np.errstate, "ndarray": np.ndarray, "undone": _undone}
    namespace |= Verdict.__members__
    exec(compile(source, "<onepass replay>", "exec"), namespace)
    bind: Callable[..., Replay] = namespace["bind"]
    return bind
