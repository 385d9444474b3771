"""A trace that can be entered again after its call has returned, as the pullback of `vjp` needs."""

from collections.abc import Callable, Iterable
from typing import Any

from onepass.frontend.arrays.array import realize, whole
from onepass.frontend.errors import Abandoned, TraceError
from onepass.frontend.tracing.memory import Memory
from onepass.frontend.tracing.open import OpenTrace
from onepass.frontend.trees import leaves, rebuilt
from onepass.runtime.device import copy_with_strides


class Resumable(OpenTrace):
    continuation: Callable[[Any], Any] | None = None
    """A function of lazy arrays, which the call has left behind."""
    cause: Exception | None = None
    """The exception that ended the trace."""

    def raised(self, error: Exception) -> None:
        self.cause = error

    def finish(self, results: Iterable[Memory]) -> None:
        """The caller may write to its own arrays and to the results, so the continuation reads copies of them."""
        results = list(results)
        reachable = {*map(id, self.borrowed.arrays), *(id(memory.stored) for memory in results)}
        shared = {node: x for node, x in self.storage.arrays.items() if id(x) in reachable and self.continuation}
        copies = {node: self.tape.call(copy_with_strides, array) for node, array in shared.items()}
        super().finish(results)
        self.storage.arrays.update(copies)

    def resume(self, cotangent: Any, /) -> Any:
        """The cotangents of the primals, as a tuple, for this one of the result."""
        assert self.continuation
        with self.entered():
            history = self.history()
            assert history
            try:
                with history.forgetting():
                    results = self.continuation(rebuilt(cotangent, [self._enter(x) for _, x in leaves(cotangent)]))
                    return rebuilt(results, [array.value for array in realize([x for _, x in leaves(results)])])
            except Abandoned:
                assert self.fallback
                raise self.fault or TraceError(self.fallback.reason, self.fallback.where) from None

    def _enter(self, value: Any) -> Any:
        return whole(self.adopt(self.tape.operand(value))) if type(value) is self.place.array_type else value
