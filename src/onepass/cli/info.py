"""`onepass info`: what onepass finds on this machine."""

import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version

from onepass import disk_cache, options
from onepass.backends.cpu import machine
from onepass.report.wording import counted, size
from onepass.runtime import cuda, limits, threads
from onepass.runtime.device import GpuUnavailable

PACKAGES = ("onepass", "numpy", "llvmlite", "scipy", "triton", "torch", "dask")
VECTOR_FEATURES = ("avx", "f16c", "fma", "neon", "sse4", "sve")


def run() -> int:
    processor, entries = machine.host(), disk_cache.entries()
    features = [x[1:] for x in processor.features.split(",") if x[:1] == "+" and x[1:].startswith(VECTOR_FEATURES)]
    cached = f"{counted(len(entries), 'file')}, {size(sum(entries.values()))}"
    rows = [
        ("Versions", ", ".join([*_versions(), f"Python {platform.python_version()}"])),
        ("CPU", f"{processor.name} ({platform.machine()}), with {8 * processor.vector_bytes}-bit vectors"),
        ("Features", " ".join(sorted(features)) or "none"),
        ("Threads", f"{threads.available_threads()}, on {counted(limits.usable_cores(), 'usable core')}"),
        ("Memory", size(limits.usable_memory())),
        *(("GPU", gpu) for gpu in _gpus()),
        ("Cache", f"{disk_cache.folder()} ({cached})"),
    ]
    if machine.REQUESTED_LEVEL:
        rows.append(("Level", f"ONEPASS_CPU is set, so code uses only what {machine.REQUESTED_LEVEL} has"))
    if options.DISABLED:
        rows.append(("Disabled", "ONEPASS_DISABLE is set, so everything runs as plain NumPy"))
    for name, value in rows:
        print(f"{name:10}{value}")
    return 0


def _versions() -> Iterator[str]:
    for package in PACKAGES:
        try:
            yield f"{package} {version(package)}"
        except PackageNotFoundError:
            continue


def _gpus() -> list[str]:
    try:
        count = cuda.required("cupy").cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:  # No CuPy, or no driver.
        return [f"none ({str(error).strip()})"]
    return [_gpu(number) for number in range(count)] or ["none"]


def _gpu(number: int) -> str:
    try:
        memory = cuda.gpu(number).memory()
    except GpuUnavailable as error:
        return str(error)
    device = cuda.required("cupy").cuda.runtime.getDeviceProperties(number)
    return (
        f"{number}: {device['name'].decode()}, compute capability {device['major']}.{device['minor']}, {size(memory)}"
    )
