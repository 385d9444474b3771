"""A few ordinary NumPy programs, run with and without onepass."""

import timeit
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import onepass

Array: TypeAlias = NDArray[Any]


def softmax(x: Array) -> Any:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Any:
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(h))


def heat_step(u: Array) -> Any:
    new = u.copy()
    new[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return new


def gravity(position: Array, mass: Array) -> Any:
    offset = position[None, :, :] - position[:, None, :]
    r2 = (offset * offset).sum(axis=-1) + 0.01
    return (offset * (mass / (r2 * np.sqrt(r2)))[:, :, None]).sum(axis=1)


def run() -> bool:
    """Print each program's times, and a report on the first. True if every answer was NumPy's."""
    random = np.random.default_rng(0)
    programs: dict[Callable[..., Array], tuple[Array, ...]] = {
        softmax: (random.standard_normal((4000, 2000), np.float32),),
        haversine: tuple(random.uniform(-1.5, 1.5, (4, 2_000_000))),
        heat_step: (random.random((2000, 2000)),),
        gravity: (random.standard_normal((1500, 3)), random.uniform(0.5, 1.5, 1500)),
    }
    print(f"{'program':12}{'NumPy':>12}{'onepass':>12}{'speed-up':>10}  answer")
    agreed = [_compare(program, arguments) for program, arguments in programs.items()]
    print("\nonepass.explain(softmax, x):\n")
    print(onepass.explain(softmax, *programs[softmax]))
    print("\nFor a report on your own program: onepass explain script.py --html report.html")
    return all(agreed)


def _compare(program: Callable[..., Array], arguments: tuple[Array, ...]) -> bool:
    compiled = onepass.jit(program, strict=True)
    agrees = _agrees(compiled(*arguments), program(*arguments))
    plain, fused = _milliseconds(program, arguments), _milliseconds(compiled, arguments)
    verdict = "matches" if agrees else "DIFFERS"
    print(f"{program.__name__:12}{plain:9.1f} ms{fused:9.1f} ms{plain / fused:9.1f}x  {verdict}", flush=True)
    return agrees


def _agrees(got: Array, want: Array) -> bool:
    """Sums may be reassociated, so the last few bits may differ."""
    tolerance = 100 * np.finfo(want.dtype).eps
    alike = (got.dtype, got.shape) == (want.dtype, want.shape)
    return alike and bool(np.allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).mean()))


def _milliseconds(function: Callable[..., Array], arguments: tuple[Array, ...]) -> float:
    return 1e3 * min(timeit.repeat(lambda: function(*arguments), number=1, repeat=5))
