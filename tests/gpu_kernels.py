"""Compiles a function's GPU kernels without running them."""

import re
import subprocess
import tempfile
from functools import cache

from triton.backends.nvidia.compiler import get_ptxas

from onepass.backends.gpu.codegen import triton_source
from onepass.backends.gpu.toolchain import compile_source
from onepass.frontend import record
from onepass.frontend.tracing.recording import Evaluation
from onepass.lower.lowering import lower
from onepass.options import Settings
from onepass.passes.share import share
from onepass.runtime import cuda
from onepass.runtime.program import plan_for
from onepass.runtime.targets import TritonInterpreter


def launches(graph):
    target = TritonInterpreter(Settings())
    plan = plan_for(share(graph), target)
    return [launch for kernel in plan.kernels for launch in lower(kernel, plan.layouts, target)]


def launches_of(function, *args):
    steps = record(function, args, {}).steps
    return [launch for step in steps if isinstance(step, Evaluation) for launch in launches(step.graph)]


def binary(launch, capability):
    source = triton_source(launch.routine)
    return _compiled(source, cuda.known_divisors(source, launch), capability)


_compiled = cache(compile_source)


def spills(compiled, capability):
    """The bytes of spill stores and loads that ptxas reports."""
    target = re.search(rf"\.target (sm_{capability}a?)", compiled.ptx)[1]
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/kernel.ptx", "w") as file:
            file.write(compiled.ptx)
        command = [get_ptxas(capability).path, "-v", "--fmad=false", f"--gpu-name={target}", "kernel.ptx"]
        log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    counts = re.findall(r"(\d+) bytes spill", log)
    assert counts, log
    return sum(map(int, counts))
