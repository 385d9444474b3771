"""The two sweeps of a stable counting sort, as phases. Each chunk of the keys has a row of counters to itself."""

import numpy as np

from onepass.backends.cpu.builder import Function, Pointer, module_text

COUNT, PLACE = "count", "place"


def llvm_text() -> str:
    """Both take int32 (keys, counters, order), and the arguments (number of keys, keys in a chunk, rows)."""
    return module_text([_phase(COUNT), _phase(PLACE)])


def _phase(name: str) -> Function:
    function = Function(name, "ptr %buffers, ptr %arguments, i64 %chunk, i64 %worker")
    keys, counters, order = (function.load_pointer(function.advance(Pointer("%buffers"), n, np.intp)) for n in range(3))
    total, length, rows = (
        function.load(function.advance(Pointer("%arguments"), n, np.int64), np.int64) for n in range(3)
    )
    chunk = function.argument("chunk", np.int64)
    own = function.advance(counters, chunk * rows, np.int32)
    with function.count(chunk * length, ((chunk + 1) * length).apply("minimum", total)) as number:
        key = function.load(function.advance(keys, number, np.int32), np.int32).astype(np.int64)
        with function.when((key >= 0) & (key < rows)):
            counter = function.advance(own, key, np.int32)
            place = function.load(counter, np.int32)
            function.store(counter, place + 1)
            if name == PLACE:
                function.store(function.advance(order, place.astype(np.int64), np.int32), number.astype(np.int32))
    function.emit("ret void")
    return function
