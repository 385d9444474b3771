"""A scan of a function's code for what stand-in globals and proxies cannot catch."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from onepass.frontend.errors import Fallback
from onepass.ir.graph import SourceLine

_OPCODES = {
    "STORE_GLOBAL": "it assigns to a global",
    "DELETE_GLOBAL": "it deletes a global",
    "LOAD_BUILD_CLASS": "it defines a class",
    "IMPORT_NAME": "it imports a module",
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "it has a match statement"),
}
# Ways around a proxy, and the methods of real scalars that write files.
_ATTRIBUTES = frozenset(["__class__", "__dict__", "__globals__", "__subclasses__", "gi_frame", "tofile", "dump"])


@lru_cache(maxsize=1024)
def obstacle(code: CodeType, filename: str) -> Fallback | None:
    """Why this code cannot be traced, if it cannot. Code objects from different files may be equal."""
    found = next(_obstacles(code, frozenset(code.co_freevars)), None)
    return found and Fallback(found[0], SourceLine(filename, found[1]))


def _obstacles(code: CodeType, outer: frozenset[str]) -> Iterator[tuple[str, int]]:
    """`outer` names the variables that belong to a function outside the trace."""
    line = code.co_firstlineno
    for instruction, following in pairwise(dis.get_instructions(code)):
        name, argument = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        if name in _OPCODES:
            yield _OPCODES[name], line
        elif name in ("STORE_DEREF", "DELETE_DEREF") and argument in outer:
            yield f"it assigns to the nonlocal {argument}", line
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and argument in _ATTRIBUTES:
            yield f"it uses .{argument}", line
        elif name == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            # A handler would miss the errors that laziness puts off, and see the ones that end a trace.
            yield "it has a try statement", (following.positions and following.positions.lineno) or line
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _obstacles(constant, outer.intersection(constant.co_freevars))
