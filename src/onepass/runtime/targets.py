"""What the runtime needs of each back end."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

from onepass.backends.cpu import codegen, machine, schedule
from onepass.backends.interpreter import interpret
from onepass.fusion.plan import Kernel, Layouts, Phase
from onepass.lower.lowering import Launch
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import Routine
from onepass.lower.text import routine_text
from onepass.options import Settings
from onepass.runtime import threads
from onepass.runtime.counters import counts

MOST_CACHED_ROUTINES = 1024

Runner = Callable[[Sequence[bytes]], Callable[..., Any]]
"""From a routine's arguments, eight bytes each, to a function of its arrays. It keeps the code alive."""


class Target(Protocol):
    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule: ...

    def seconds(self, kernel: Kernel) -> float:
        """A rough estimate of how long it runs."""

    def code(self, routine: Routine) -> str: ...

    def compile(self, launch: Launch, interruptible: bool) -> Runner: ...


class Cpu:
    def __init__(self, thread_count: int | None) -> None:
        self._threads = thread_count or threads.available_threads()
        self._processor = machine.host()

    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule:
        return schedule.schedule(kernel, phase, layouts, self._processor, self._threads)

    def seconds(self, kernel: Kernel) -> float:
        return schedule.seconds(kernel)

    def code(self, routine: Routine) -> str:
        return codegen.llvm_text(routine, self._processor)

    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        code = _machine_code(launch.routine, self._processor)
        job = threads.job(code.address(codegen.ENTRY), launch.chunks, launch.workers, b"", interruptible=interruptible)

        def runner(arguments: Sequence[bytes]) -> Callable[..., Any]:
            run = partial(threads.launcher(), job + b"".join(arguments))
            vars(run)["code"] = code
            return run

        return runner


class Interpreter(Cpu):
    """The CPU's schedules, so that a difference between the two is a fault of the code generator."""

    def code(self, routine: Routine) -> str:
        return routine_text(routine)

    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        return lambda arguments: partial(interpret, launch.routine, arguments, launch.chunks)


def target_for(settings: Settings) -> Target:
    return {"cpu": Cpu, "interpreter": Interpreter}[settings.backend](settings.threads)


@lru_cache(MOST_CACHED_ROUTINES)
def _machine_code(routine: Routine, processor: machine.Processor) -> machine.Code:
    counts["compiles"] += 1
    return machine.Code(codegen.llvm_text(routine, processor), processor)
