"""Runs programs in a process of their own, so that a crash or a hang is one seed's failure, and reports each fault."""

import faulthandler
import multiprocessing
import signal
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from fuzzing.generator import Program
from fuzzing.judge import Fault
from fuzzing.shrink import shrink
from fuzzing.variants import check

MOST_CPU_SECONDS = 60
BROKEN = "the fuzzer itself failed"


def options_for(seed, backend, processor="host"):
    """Some seeds get a tight budget of buffers, the default `jit`, lowered thresholds or more guard pages."""
    options = {"backend": backend, "processor": processor} if processor != "host" else {"backend": backend}
    options |= {"max_buffers": 4} if seed % 7 == 0 else {}
    options |= {"strict": False} if seed % 23 == 0 else {}
    options |= {"lowered": True, "threads": 3} if seed % 3 == 0 else {}
    return options | ({"fenced": True} if seed % 2 and backend == "cpu" else {})


class Sandbox:
    """One worker process, which is replaced when it dies."""

    def __init__(self):
        self._context, self._pool = multiprocessing.get_context("forkserver"), None
        self._context.set_forkserver_preload(["onepass", __name__])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def fault(self, source, seed, options):
        """The kind of fault and its details, or None."""
        return self._run(_fault, source, seed, options, if_dead=("crashed or hung", ""))

    def report(self, source, seed, options, fault):
        """A test that fails as this program does, and is as small as it can be made."""

        def still_fails(candidate):
            return (self.fault(candidate, seed, options) or [None])[0] == fault[0]

        with warnings.catch_warnings(action="ignore"):
            source = shrink(source, still_fails)
        kind, details = self.fault(source, seed, options) or fault
        arguments = "".join(f", {name}={value!r}" for name, value in options.items())
        comments = "".join(f"    # {line}\n" for line in f"{kind}: {details}"[:1500].splitlines())
        body = f'    source = """\n{source}\n"""\n    check(source, {seed}{arguments})\n'
        return f"def test_seed_{seed}():\n{comments}{body}"

    def try_seed(self, seed, largest, backend, processor="host", **kind):
        """A report, or None if the seed's program passes. There is no program if NumPy crashes in making it."""
        source, options = self._run(_source, seed, largest, kind, if_dead=None), options_for(seed, backend, processor)
        fault = source and self.fault(source, seed, options)
        return fault and self.report(source, seed, options, fault)

    def _run(self, function, *arguments, if_dead):
        self._pool = self._pool or ProcessPoolExecutor(1, self._context, faulthandler.enable)
        try:
            return self._pool.submit(_with_time_limit, function, *arguments).result()
        except BrokenProcessPool:
            self.__exit__()
            return if_dead


def _with_time_limit(function, *arguments):
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)  # Its signal ends the process, even within a kernel.
    return function(*arguments)


def _source(seed, largest, kind):
    return Program(seed, largest, **kind).source


def _fault(source, seed, options):
    try:
        check(source, seed, **options)
    except Fault as fault:
        return fault.args
    except Exception:
        return BROKEN, traceback.format_exc(limit=-3)
    return None
