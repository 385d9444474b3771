"""The runtime's own machine code is written in routines: functions of 64-bit words, which are numbers or addresses."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from onepass.backends.cpu.arithmetic import BOOL, typed
from onepass.backends.cpu.builder import Function, module_text
from onepass.backends.cpu.machine import Code, host
from onepass.formulas.value import Value

WORD = np.dtype(np.int64)
Word: TypeAlias = Value | int
STATE = "state"


class Routine(Function):
    """Returns 0 unless it says otherwise. Reads acquire, writes release, and updates are sequentially consistent."""

    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__(name, ", ".join(f"i64 %{parameter}" for parameter in parameters), "i64")
        self.arguments = tuple(self.argument(parameter, WORD) for parameter in parameters)
        self.address = Value(self, WORD, 1, f"ptrtoint (ptr @{name} to i64)")
        self.state = Value(self, WORD, 1, f"ptrtoint (ptr @{STATE} to i64)")

    def word(self, word: Word) -> Value:
        return self.constant(word, WORD) if isinstance(word, int) else word

    def stack(self, words: Word) -> Value:
        """The address of room on the stack."""
        room = self.define(f"alloca i64, {typed(self.word(words))}")
        return self.value(f"ptrtoint ptr {room} to i64", WORD, 1)

    def read(self, address: Word) -> Value:
        return self.value(f"load atomic i64, ptr {self._pointer(address)} acquire, align 8", WORD, 1)

    def write(self, address: Word, word: Word) -> None:
        self.emit(f"store atomic {typed(self.word(word))}, ptr {self._pointer(address)} release, align 8")

    def update(self, address: Word, operation: str, word: Word) -> Value:
        """Apply "xchg", "add" or the like atomically, and give what was there before."""
        return self.value(
            f"atomicrmw {operation} ptr {self._pointer(address)}, {typed(self.word(word))} seq_cst", WORD, 1
        )

    def replace(self, address: Word, old: Word, new: Word) -> Value:
        """Compare and swap. True if it swapped."""
        words = f"{typed(self.word(old))}, {typed(self.word(new))}"
        outcome = self.define(f"cmpxchg ptr {self._pointer(address)}, {words} seq_cst seq_cst")
        return self.value(f"extractvalue {{i64, i1}} {outcome}, 1", BOOL, 1)

    def invoke(self, callee: str | Value, *arguments: Word) -> Value:
        """Call an address, or name a function of Python or the C library. Of a C int, only the low half is defined."""
        words = [self.word(argument) for argument in arguments]
        if isinstance(callee, str):
            return self.call(callee, WORD, 1, *words)
        return self.value(f"call i64 {self._pointer(callee)}({', '.join(map(typed, words))})", WORD, 1)

    def return_(self, word: Word = 0) -> None:
        self.emit(f"ret {typed(self.word(word))}")
        self.lines.append(f"{next(self._labels)}:")

    @contextmanager
    def forever(self) -> Iterator[None]:
        with self.while_(lambda: self.constant(True, BOOL)):
            yield

    def _pointer(self, address: Word) -> str:
        return self.define(f"inttoptr {typed(self.word(address))} to ptr")


def c_int(word: Value) -> Value:
    return word.astype(np.int32).astype(WORD)


def c_long(word: Value) -> Value:
    """Half a word on Windows."""
    return word.astype(ctypes.c_long).astype(WORD)


def nonzero(word: Value) -> Value:
    return word.astype(BOOL)


def python_function(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of Python's C API. The attributes of ctypes.pythonapi are shared, so their types are left alone."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def keep_forever(*objects: object) -> None:
    """Native threads and the last arrays outlive the modules that the interpreter tears down."""
    for kept in objects:
        python_function("Py_IncRef", None, ctypes.py_object)(kept)


def word_at(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


def permanent_code(routines: Sequence[Routine], state_bytes: int) -> Code:
    """The symbol STATE is zeroed bytes that start a cache line. Whatever differs between processes belongs there."""
    for routine in routines:
        routine.emit("ret i64 0")
    state = f"@{STATE} = global [{state_bytes} x i8] zeroinitializer, align 128\n"
    code = Code(state + module_text(routines), host(), level=0)  # A first call waits for this, and none of it is hot.
    keep_forever(code)
    return code
