"""What a call on Dask arrays would do, for reports."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dask.array as da

from onepass.frontend import events
from onepass.frontend.chunked import calls
from onepass.frontend.chunked.arguments import current_call, swap
from onepass.frontend.chunked.chunking import UNKNOWN
from onepass.frontend.chunked.handle import Call
from onepass.frontend.chunked.program import instantiate, places
from onepass.frontend.chunked.regions import Grid
from onepass.frontend.chunked.sweeps import SweepPlan
from onepass.frontend.chunked.translation import Swept
from onepass.frontend.errors import frame_outside
from onepass.frontend.tracing.recording import Evaluation, LibraryCall, Recording, Stored
from onepass.ir.graph import Origin, SourceLine, graph_of
from onepass.ir.nodes import Input, Iota

_ASSUMED_ROWS = 1000
_LIBRARIES = ("onepass", "numpy", "dask", "xarray")


def record(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], _: object = None) -> Recording:
    """The body runs on copies of the arguments. Nothing is timed, since that would compute the arrays."""
    return _run(function, *copy.deepcopy((args, kwargs)))[1]


def observed_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An ordinary call, which the observers are told of unless it is part of another."""
    if current_call.get():
        return function(*args, **kwargs)
    result, recording = _run(function, args, kwargs)
    events.recorded(function, recording)
    return result


def _run(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Recording]:
    recorder = _Recorder(function)
    with suppress(TypeError, ValueError):
        for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
            swap(value, lambda leaf, name=name: recorder.named(leaf, name))  # type: ignore[misc]
    result = calls.run(Call(recorder.trace, recorder), function, args, kwargs)
    return result, recorder.recording(result)


class _Recorder:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.trace = calls.trace_for(function)
        self.trace.translation.on_sweep = self._swept
        self._steps: list[Evaluation | LibraryCall] = []
        self._arrays: dict[str, Stored] = {}
        self._temporaries: dict[str, int] = {}
        self._library_bytes = 0

    def named(self, value: Any, name: str) -> Any:
        if isinstance(value, da.Array):
            shape = tuple(sum(_ASSUMED_ROWS if math.isnan(n) else n for n in sizes) for sizes in value.chunks)
            self._arrays.setdefault(value.name, Stored(name, value.dtype, shape))
        return value

    def recording(self, result: Any) -> Recording:
        def returned(value: Any) -> Any:
            self._temporaries.pop(value.name if isinstance(value, da.Array) else "", None)
            return value

        swap(result, returned)
        traffic = self.trace.costs.numpy_bytes
        if any(max(node.shape, default=0) >= UNKNOWN for node in self.trace.values.arrays):
            traffic = _assumed(traffic - traffic % UNKNOWN) + traffic % UNKNOWN
        numpy_bytes = traffic + self._library_bytes
        return Recording(self._steps, sum(self._temporaries.values()), numpy_bytes, None, arrays=self._arrays)

    def began(self, name: str) -> None:
        self.trace.values.origin = Origin(name, _user_line() or self.trace.definition)

    def left_to_dask(self, name: str, reason: str, operands: Sequence[Any], results: Sequence[Any]) -> None:
        where = _user_line() or self.trace.definition
        read = sum(self._bytes(x, "an array") for x in operands)
        written = sum(self._made(x, Origin(name, where)) for x in results)
        self._library_bytes += read + written
        inputs, outputs = (tuple(x.name for x in arrays) for arrays in (operands, results))
        self._steps.append(LibraryCall(name, where, f"left to Dask: {reason}", read, written, inputs, outputs))

    def _swept(self, swept: Swept) -> None:
        """The graph is that of one block that holds everything, so its bytes are those of all the tasks."""
        known, shape = self.trace.values.origins, swept.parcels[0][0].operands[0].shape
        plan = SweepPlan(swept.parcels, Grid(((),) * len(shape), shape), swept.reads.__contains__)
        geometry = [_assumed(number) for number in plan.geometry()[0].tolist()]
        nodes, inputs, results = instantiate(plan.program, list(places(plan.program, geometry)))
        steps = [step for step in zip(plan.program.steps, plan.nodes, nodes, strict=True) if step[2]]
        origins = {new: known[old] for _, old, new in steps if old in known and new.inputs}
        for result, (array, node) in zip(results, swept.results, strict=True):
            origin = origins[result] = known.get(node) or Origin("filter", self.trace.definition)
            self._made(array, origin)
        sources = [old for step, old, _ in steps if isinstance(step.kind, Input | Iota)]
        arrays = [swept.reads.get(x) if x else None for x in sources] + [None] * (len(inputs) - len(sources))
        keys = tuple("" if array is None else self.named(array, "an array").name for array in arrays)
        names = tuple(self._arrays[key].name if key else "the block's bounds" for key in keys)
        graph = replace(graph_of(results, inputs=inputs), origins=origins)
        outputs = tuple(array.name for array, _ in swept.results)
        self._steps.append(Evaluation(graph, names, False, keys, outputs, tasks=_tasks(swept)))

    def _made(self, array: Any, origin: Origin) -> int:
        size = self._temporaries[array.name] = self._bytes(array, f"{origin.name} (line {origin.where.line})")
        return size

    def _bytes(self, array: Any, name: str) -> int:
        _, dtype, shape = self._arrays[self.named(array, name).name]
        return math.prod(shape) * dtype.itemsize


def _tasks(swept: Swept) -> str:
    count = math.prod(swept.grid.blocks)
    parts = [f"one Dask task for each of {count:,} blocks" if count > 1 else "one Dask task"]
    if swept.overlaps:
        parts.append("reading from the blocks that each overlaps")
    if count > 1 and any(goal.combined is not None for parcel in swept.parcels for goal in parcel):
        parts.append("with totals combined in a tree")
    if max(swept.parcels[0][0].operands[0].shape, default=0) >= UNKNOWN:
        parts.append(f"taken here to have {_ASSUMED_ROWS:,} rows each")
    return ", ".join(parts)


def _assumed(number: int) -> int:
    """A number that counts rows, with a plausible length for each block whose own is unknown."""
    blocks, rest = divmod(number, UNKNOWN)
    return number if rest else blocks * _ASSUMED_ROWS


def _user_line() -> SourceLine | None:
    frame = frame_outside(_LIBRARIES)
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else None
