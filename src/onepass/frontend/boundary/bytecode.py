"""A scan of a function's code for what stand-in globals and proxies cannot catch."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, starmap
from types import CodeType, FrameType
from typing import NamedTuple

from onepass.frontend.errors import Fallback
from onepass.ir.graph import SourceLine

_OPCODES = {
    "DELETE_GLOBAL": "it deletes a global",
    "LOAD_BUILD_CLASS": "it defines a class",
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "it has a match statement"),
}
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD")
# Ways around a proxy, and the methods of real scalars that write files.
_ATTRIBUTES = frozenset(["__class__", "__dict__", "__globals__", "__subclasses__", "gi_frame", "tofile", "dump"])
_CLOCKS = ("now", "today")  # np.datetime64 is otherwise as pure as any scalar type.
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Scan(NamedTuple):
    obstacle: Fallback | None
    """Why the code cannot be traced, if it cannot."""
    code: CodeType
    """What to run. It has no handlers, which would miss the errors that laziness puts off, and see a trace's own."""
    had_handlers: bool
    assigns_nonlocals: bool
    tests_identity: bool
    """Whether it has `in`, or `is` with anything but a constant."""


@lru_cache(maxsize=1024)
def scan(code: CodeType, filename: str) -> Scan:
    """Code objects from different files may be equal."""
    has_try = any(_tries(code)) and not code.co_flags & _RESUMABLE
    runnable = code.replace(co_exceptiontable=b"") if has_try else code
    found = next(_obstacles(runnable, frozenset(code.co_freevars)), None)
    obstacle = found and Fallback(found[0], SourceLine(filename, found[1]))
    return Scan(obstacle, runnable, has_try, _assigns(code, frozenset(code.co_freevars)), _tests_identity(code))


def is_reading_callee(frame: FrameType) -> bool:
    """Whether the frame is reading an attribute only to call it."""
    return frame.f_lasti in _callee_offsets(frame.f_code)


@lru_cache(maxsize=1024)
def _callee_offsets(code: CodeType) -> frozenset[int]:
    """In the source, a call is the next longer expression that starts where its callee does."""
    offsets: list[int] = []
    reads: dict[tuple[int | None, int], range] = {}
    for instruction, following in pairwise(_instructions(code)):
        span, name = instruction.positions, instruction.opname
        if span is None or span.col_offset is None or name in ("PUSH_NULL", "KW_NAMES", "PRECALL"):
            continue
        start = span.lineno, span.col_offset
        read = reads.pop(start, ())
        if name == "CALL":
            offsets += read
        elif name in _ATTRIBUTE_READS:
            reads[start] = range(instruction.offset, following.offset)
    return frozenset(offsets)


@lru_cache(maxsize=16)
def _instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def _tries(code: CodeType) -> Iterator[int]:
    """The lines of its except and finally clauses."""
    for instruction, following in pairwise(_instructions(code)):
        if instruction.opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            yield (following.positions and following.positions.lineno) or code.co_firstlineno


def _inner(code: CodeType, outer: frozenset[str]) -> Iterator[tuple[CodeType, frozenset[str]]]:
    return ((x, outer.intersection(x.co_freevars)) for x in code.co_consts if isinstance(x, CodeType))


def _assigns(code: CodeType, outer: frozenset[str]) -> bool:
    here = any(x.opname == "STORE_DEREF" and x.argval in outer for x in _instructions(code))
    return here or any(starmap(_assigns, _inner(code, outer)))


def _tests_identity(code: CodeType) -> bool:
    return any(
        test.opname == "CONTAINS_OP" or (test.opname == "IS_OP" and operand.opname != "LOAD_CONST")
        for operand, test in pairwise(_instructions(code))
    ) or any(_tests_identity(inner) for inner, _ in _inner(code, frozenset()))


def _obstacles(code: CodeType, outer: frozenset[str]) -> Iterator[tuple[str, int]]:
    """`outer` names the variables that belong to a function outside the trace."""
    line = code.co_firstlineno
    for instruction in _instructions(code):
        name, argument = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        if name in _OPCODES:
            yield _OPCODES[name], line
        elif name == "DELETE_DEREF" and argument in outer:
            yield f"it deletes the nonlocal {argument}", line
        elif name in _ATTRIBUTE_READS and argument in _ATTRIBUTES:
            yield f"it uses .{argument}", line
        elif name == "LOAD_CONST" and type(argument) is str and argument in _CLOCKS and "datetime64" in code.co_names:
            yield "it reads the clock", line
    if code.co_exceptiontable:
        yield from (("it has a try statement in a generator or an inner function", line) for line in _tries(code))
    for inner in _inner(code, outer):
        yield from _obstacles(*inner)
