"""Runs the chunks of a compiled phase on a pool of threads.

A phase is `void phase(ptr buffers, ptr parameters, i64 chunk, i64 worker)`. `buffers` holds the arrays' data pointers.
`worker` is less than the job's thread count, and differs among the chunks of one launch that run at the same time.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from onepass import system
from onepass.runtime import limits, native, threads_code

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def available_threads() -> int:
    """One for each core that the process may use, unless OMP_NUM_THREADS asks for fewer."""
    cores = limits.usable_cores()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked) or cores) if asked.isdecimal() else cores


def job(
    address: int, chunks: int, threads: int, parameters: bytes, *, interruptible: bool = True, openmp: bool = False
) -> bytes:
    """What `launch` needs to run a phase. The parameters come last, so more may be appended.

    An interruptible job lets signal handlers run between chunks, and skips the remaining chunks if one raises.
    With `openmp`, several threads are those of the process's OpenMP library, and cannot be interrupted.
    """
    if not 0 <= chunks <= threads_code.MOST_CHUNKS:
        raise ValueError(f"a job has at most {threads_code.MOST_CHUNKS} chunks, not {chunks}")
    threads = max(1, min(threads, chunks, threads_code.MOST_THREADS))
    team = _team_starter() if openmp and threads > 1 else 0
    return struct.pack("5q", address, chunks, threads, interruptible, team) + parameters


def _team_starter() -> int:
    """The address of GOMP_parallel, or 0. LLVM's and Intel's libraries have it too."""
    torch = sys.modules.get("torch._C")  # Some builds of PyTorch keep their OpenMP library to themselves.
    scope = ctypes.CDLL(torch.__file__) if torch else ctypes.pythonapi  # The whole process, except on Windows.
    return ctypes.cast(getattr(scope, "GOMP_parallel", 0), ctypes.c_void_p).value or 0


@cache
def launcher() -> Callable[..., None]:
    """The builtin `launch(job, *arrays)`, which returns when every chunk is done and its stores are visible.

    It starts the workers that it lacks, so a job needs no preparation, even in a forked child.
    """
    code = native.permanent_code(threads_code.routines(), threads_code.POOL_BYTES)
    pool = code.address(native.STATE)

    def reset() -> None:
        ctypes.memset(pool, 0, threads_code.POOL_BYTES)
        native.word_at(pool + threads_code.MAIN_THREAD).value = ctypes.c_long(threading.main_thread().ident or 0).value
        native.word_at(pool + threads_code.ARRAY_TYPE).value = id(np.ndarray)

    reset()
    system.at_fork(after_in_child=reset)
    definition = _MethodDefinition(b"launch", code.address("launch"), _METH_FASTCALL)
    native.keep_forever(definition)
    new_builtin = native.python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    launch: Callable[..., None] = new_builtin(ctypes.addressof(definition), None, None)
    return launch
