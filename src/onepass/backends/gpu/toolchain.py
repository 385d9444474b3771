"""From Triton source to a cubin. It takes no GPU, no driver and no torch."""

import hashlib
import linecache
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime.jit import JITFunction

from onepass.backends.gpu.codegen import ENTRY, Source
from onepass.backends.gpu.schedule import WARP
from onepass.ir.nodes import DType

MOST_PARAMETER_BYTES = 32764
THREAD_REGISTERS, PROGRAM_REGISTERS = 255, 1 << 16
_EXACT = {"enable_fp_fusion": False, "enable_reflect_ftz": False, "sanitize_overflow": False}


@dataclass(frozen=True, slots=True)
class Binary:
    """Its entry takes the source's parameters, and then two null pointers for scratch space that it does not use."""

    cubin: bytes
    ptx: str
    threads: int
    shared_bytes: int


def compile_source(source: Source, divisors: tuple[int, ...], capability: int) -> Binary:
    """`divisors` has a power of two that divides each parameter. Wide loads and stores depend on them."""
    if 8 * (len(divisors) + 2) > MOST_PARAMETER_BYTES:
        raise ValueError(f"one operation needs {len(divisors)} kernel parameters, which is more than CUDA passes")
    types = [*(f"*{type_name(dtype)}" for dtype in source.pointers), *map(type_name, source.scalars)]
    facts = {(number,): [["tt.divisibility", divisor]] for number, divisor in enumerate(divisors) if divisor > 1}
    program = ASTSource(_entry(source), dict(zip(source.names, types, strict=True)), attrs=facts)
    target, options = (
        GPUTarget("cuda", capability, WARP),
        {"num_warps": source.warps, "num_stages": source.stages, **_EXACT},
    )
    compiled = triton.compile(program, target, options)
    if _spills(compiled.asm["cubin"], compiled.asm["ptx"]):
        # Unless it is given a limit, ptxas may spill to fit more programs. With one, it is lavish with every kernel.
        registers = min(THREAD_REGISTERS, PROGRAM_REGISTERS // (WARP * source.warps))
        compiled = triton.compile(program, target, options | {"maxnreg": registers})
    metadata = compiled.metadata
    assert not metadata.global_scratch_size and not metadata.profile_scratch_size
    return Binary(compiled.asm["cubin"], compiled.asm["ptx"], WARP * metadata.num_warps, metadata.shared)


def type_name(dtype: DType) -> str:
    return f"{'fp' if dtype.kind == 'f' else dtype.kind}{8 * dtype.itemsize}"


def _spills(cubin: bytes, ptx: str) -> bool:
    """Whether it has a stack that its PTX did not ask for."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return ".local" not in ptx and bool(re.search(r"STACK:[1-9]", usage))


class _Decorators:
    """Stands for the module `triton`, whose own `jit` would obey TRITON_INTERPRET."""

    jit = JITFunction


def _entry(source: Source) -> Any:
    text = source.functions
    file = f"<onepass kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    scope = {"__name__": "onepass_kernel", "triton": _Decorators, "tl": tl, "libdevice": libdevice}
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file  # Triton reads a function's source.
    try:
        exec(compile(text, file, "exec"), scope)
    finally:
        linecache.cache.pop(file, None)
    return scope[ENTRY]
