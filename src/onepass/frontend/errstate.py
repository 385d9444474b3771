"""NumPy's floating-point error modes. Kernels report nothing, so only "ignore" and "warn" can be compiled."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

# np.geterr() costs a large part of a replayed call. The object behind it changes whenever a mode does.
_variable = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]
state: Callable[[], object] = _variable.get if _variable else object


def are_quiet(modes: Iterable[Any]) -> bool:
    return all(mode in ("ignore", "warn", None) for mode in modes)


def is_quiet() -> bool:
    return are_quiet(np.geterr().values())
