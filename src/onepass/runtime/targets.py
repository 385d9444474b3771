"""The back ends, as the runtime sees them."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from onepass.backends.cpu import chunks, codegen, machine, schedule
from onepass.backends.interpreter import interpret
from onepass.fusion.plan import Kernel, Layouts, Phase
from onepass.lower.launch import Launch
from onepass.lower.schedule import Schedule
from onepass.lower.ssa import Routine
from onepass.lower.text import routine_text
from onepass.options import Settings
from onepass.runtime import buffers, cuda, sorting, threads
from onepass.runtime.counters import counts
from onepass.runtime.device import HOST, Device, Run, Runner, Target

MOST_CACHED_ROUTINES = 1024


class _OnHost:
    allocator = staticmethod(buffers.allocator)
    is_set = bool

    def on_device(self, run: Run) -> Run:
        return run


class _Interpreted:
    """Another target's schedules, so that a difference between the two is a fault of the code generator."""

    def code(self, routine: Routine) -> str:
        return routine_text(routine)

    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        return lambda arguments: partial(interpret, launch.routine, arguments, launch.chunks)


class Cpu(_OnHost):
    def __init__(self, settings: Settings) -> None:
        self._threads = settings.threads or threads.available_threads()
        self._processor, self.grouper = machine.host(), sorting.ForThreads(self._threads, settings.openmp)
        self.budget = schedule.budget(settings.max_buffers, self._processor)
        self._job = partial(threads.job, openmp=settings.openmp)

    def schedule(self, kernel: Kernel, phase: Phase, layouts: Layouts) -> Schedule:
        return schedule.schedule(kernel, phase, layouts, self._processor, self._threads)

    def seconds(self, kernel: Kernel) -> float:
        return chunks.seconds(kernel)

    def code(self, routine: Routine) -> str:
        return codegen.llvm_text(routine, self._processor)

    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        code = _machine_code(launch.routine, self._processor)
        job = self._job(code.address(codegen.ENTRY), launch.chunks, launch.workers, b"", interruptible=interruptible)

        def runner(arguments: Sequence[bytes]) -> Callable[..., Any]:
            run = partial(threads.launcher(), job + b"".join(arguments))
            vars(run)["code"] = code
            return run

        return runner


class _Gpu:
    grouper = sorting.ForWarps()

    def __init__(self, settings: Settings) -> None:
        from onepass.backends.gpu import codegen, schedule  # On use, since most processes have no GPU.

        self.schedule, self.seconds, self._source = schedule.schedule, schedule.seconds, codegen.triton_source
        self.budget = schedule.budget(settings.max_buffers)

    def code(self, routine: Routine) -> str:
        return str(self._source(routine))


class Cuda(_Gpu):
    is_set = bool  # CuPy copies the flag on the current stream, and waits for it.

    def __init__(self, settings: Settings, number: int) -> None:
        super().__init__(settings)
        self._gpu = cuda.gpu(number)
        self.allocator, self.on_device = self._gpu.allocator, self._gpu.on_device

    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        return self._gpu.runner(launch)


class TritonInterpreter(_Gpu, _OnHost):
    def compile(self, launch: Launch, interruptible: bool) -> Runner:
        emulate = cuda.required("onepass.backends.gpu.emulator").emulate
        return lambda arguments: partial(emulate, self._source(launch.routine), arguments, launch.chunks)


class Interpreter(_Interpreted, Cpu):
    pass


class GpuInterpreter(_Interpreted, _Gpu, _OnHost):
    pass


_ON_HOST: dict[str, Callable[[Settings], Target]] = {
    "cpu": Cpu,
    "interpreter": Interpreter,
    "gpu-interpreter": GpuInterpreter,
    "triton-interpreter": TritonInterpreter,
}


def target_for(settings: Settings, device: Device = HOST) -> Target:
    return _ON_HOST[settings.backend](settings) if device.cuda is None else Cuda(settings, device.cuda)


@lru_cache(MOST_CACHED_ROUTINES)
def _machine_code(routine: Routine, processor: machine.Processor) -> machine.Code:
    counts["compiles"] += 1
    return machine.Code(codegen.llvm_text(routine, processor), processor)
