"""Options that hold within a `with` block, in one thread or task, and one for the whole process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

BACKENDS = ("cpu", "interpreter", "gpu-interpreter", "triton-interpreter")
FEWEST_BUFFERS = 4  # np.where reads three arrays and writes one.
DISABLED = os.environ.get("ONEPASS_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")
"""Whether everything runs as plain NumPy, so that a debugger sees real arrays."""


class Settings(NamedTuple):
    threads: int | None = None
    backend: str = "cpu"
    max_buffers: int = 64
    openmp: bool = False


current: ContextVar[Settings] = ContextVar("onepass.settings", default=Settings())  # noqa: B039


@contextmanager
def settings(
    *,
    threads: int | None = None,
    backend: str | None = None,
    max_buffers: int | None = None,
    openmp: bool | None = None,
) -> Iterator[None]:
    """Change how jitted functions run inside the block. An option that is left out keeps its value.

    threads: the most threads that a kernel uses. By default, one for each core that the process may use.
    backend: what runs on NumPy arrays. "cpu" is machine code, and "interpreter" runs the same kernels slowly in NumPy.
        "gpu-interpreter" does so with a GPU's kernels, and "triton-interpreter" runs the Triton generated for those.
    max_buffers: the most arrays that one kernel reads and writes.
    openmp: whether kernels run on the threads of the OpenMP library that PyTorch has loaded, if there is one.
    """
    for name, value, least in (("threads", threads, 1), ("max_buffers", max_buffers, FEWEST_BUFFERS)):
        if value is not None and (not isinstance(value, int) or value < least):
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    if backend is not None and backend not in BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(map(repr, BACKENDS))}, not {backend!r}")
    given = zip((threads, backend, max_buffers, openmp), current.get(), strict=True)
    token = current.set(Settings._make(outer if value is None else value for value, outer in given))
    try:
        yield
    finally:
        current.reset(token)
