"""A trace that is not one call: it is entered for each piece of work, from any thread, and is never replayed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from onepass.frontend.errors import Abandoned
from onepass.frontend.tracing.recording import Recorder
from onepass.frontend.tracing.trace import Trace, active
from onepass.ir.graph import SourceLine


class OpenTrace(Trace):
    def __init__(self, definition: SourceLine, strict: bool = True, recorder: Recorder | None = None) -> None:
        super().__init__(definition, strict, recorder)
        self.tape.spoil()
        self.lock = threading.RLock()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """If the work inside is abandoned, the trace is still good for the next."""
        with self.lock, np.errstate(all="ignore"):
            token = active.set(self)
            try:
                yield
            except Abandoned:
                if self.fault:
                    raise self.fault from None
                raise
            finally:
                self.fallback = self.fault = None
                active.reset(token)
