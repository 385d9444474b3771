"""What a trace assumed and did, as a Python function that does it again.

Guards read the outside world and test it. Steps compute. A trace has no effects until its end, so every guard can
run before the first step. The source holds only templates of ours and numbered names: all else is a bound constant.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Verdict(Enum):
    """What a replay returns when it has no result. It has changed nothing."""

    MISS = auto()
    """A guard failed."""
    STALE = auto()
    """A library call gave an array of another shape than it did in the trace."""
    PLAIN = auto()
    """The plain function must run."""


Replay: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Ref(NamedTuple):
    """A variable of the replay, and the value that it has in this call."""

    name: str
    value: Any


class _Step(NamedTuple):
    line: str
    variables: tuple[str, ...]


class Tape:
    def __init__(self) -> None:
        self.replayable = True
        self.has_expectations = False
        self._constants: list[Any] = []
        self._guards: list[str] = []
        self._steps: list[_Step] = []
        self._variables = 0
        self._calls_library = False

    def constant(self, value: Any) -> Ref:
        self._constants.append(value)
        return Ref(f"k{len(self._constants) - 1}", value)

    def read(self, template: str, value: Any, *operands: Ref) -> Ref:
        """An outside value, which the template fetches without side effects."""
        ref = self._variable("g", value)
        self._guards.append(f"{ref.name} = {_filled(template, operands)}")
        return ref

    def read_items(self, sequence: Ref) -> list[Ref]:
        """The items of an outside sequence, whose length becomes a guard."""
        items = [self._variable("g", item) for item in sequence.value]
        self._guards.append(f"[{_names(items)}] = {sequence.name}")
        return items

    def require(self, template: str, *operands: Ref) -> None:
        self._guards.append(f"if not ({_filled(template, operands)}): return MISS")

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

    def pack(self, items: Sequence[Ref]) -> Ref:
        ref = self._variable("v", tuple([item.value for item in items]))
        self._step(f"{ref.name} = ({_names(items)})", ref, *items)
        return ref

    def expect_alike(self, output: Ref) -> None:
        """Later steps rely on the length of this sequence, or on the layout of this array."""
        if not self.replayable:
            return
        self.has_expectations = True
        if isinstance(output.value, np.ndarray | np.generic):
            test = _filled(_SAME_LAYOUT, [output, *self._layout(output.value)])
        else:
            kind = self.constant(type(output.value))
            test = _filled(f"type({{0}}) is {{1}} and len({{0}}) == {len(output.value)}", [output, kind])
        self._step(f"if not ({test}): return STALE", output)

    def spoil(self) -> None:
        """Python has seen an array's values, so another call may take another path."""
        self.replayable = False
        self._steps.clear()

    def replay(self, result: Ref) -> Replay:
        """A function that repeats the steps if the guards hold."""
        lines, seen = [f"return {result.name}"], {result.name}
        for line, variables in reversed(self._steps):
            if dead := [name for name in dict.fromkeys(variables) if name[0] == "v" and name not in seen]:
                seen.update(dead)
                lines.append(f"del {', '.join(dead)}")
            lines.append(line)
        if self._calls_library:
            lines = [*(f"    {line}" for line in lines), 'with errstate(all="ignore"):']
        return self._function(lines[::-1])

    def refusal(self) -> Replay:
        """A function that asks for the plain function if the guards hold."""
        return self._function(["return PLAIN"])

    def _function(self, body: Sequence[str]) -> Replay:
        constants = ", ".join([f"k{number}" for number in range(len(self._constants))])
        guards, steps = ("\n            ".join(lines) for lines in (self._guards, body))
        return _compiled(_SOURCE.format(constants=constants, guards=guards, steps=steps))(*self._constants)

    def _variable(self, prefix: str, value: Any) -> Ref:
        self._variables += 1
        return Ref(f"{prefix}{self._variables}", value)

    def _step(self, line: str, *refs: Ref) -> None:
        if self.replayable:
            self._steps.append(_Step(line, tuple([ref.name for ref in refs])))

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
def bind({constants}):
    def replay(args, kwargs):
        try:
            {guards}
        except Exception:
            return MISS
        try:
            {steps}
        except Exception:
            return PLAIN
    return replay
"""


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
    namespace: dict[str, Any] = {**Verdict.__members__, "errstate": np.errstate}
    exec(compile(source, "<onepass replay>", "exec"), namespace)
    bind: Callable[..., Replay] = namespace["bind"]
    return bind
