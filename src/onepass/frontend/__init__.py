"""From the user's NumPy code to graphs: lazy arrays, in a trace that has no effects until it is complete."""

from onepass.frontend.decorator import jit
from onepass.frontend.errors import Fallback, TraceError
from onepass.frontend.tracer import record
from onepass.frontend.tracing.recording import Evaluation, LibraryCall, Recording

__all__ = ["Evaluation", "Fallback", "LibraryCall", "Recording", "TraceError", "jit", "record"]
