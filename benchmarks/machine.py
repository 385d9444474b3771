#!/usr/bin/env python3
"""This machine's limits, from bare vector loops that owe nothing to onepass. Run it to print them."""

import ctypes
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import llvmlite.binding as llvm
import measuring
import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
SMALLEST, LARGEST = 14, 29  # Working sets, as powers of two. No cache holds the largest.
STEP = 256  # The bytes that a loop moves at a time.

LOOP = """
define void @loop(ptr %from, ptr %to, i64 %bytes, i64 %rounds) "min-legal-vector-width"="512" {{
entry:
  %seed = load {type}, ptr %from, align 64
  br label %round
round:
  %done = phi i64 [0, %entry], [%next_round, %rounded]
  %carried = phi {type} [%seed, %entry], [%new, %rounded]
  br label %step
step:
  %at = phi i64 [0, %round], [%next, %step]
  %old = phi {type} [%carried, %round], [%new, %step]
  %source = getelementptr i8, ptr %from, i64 %at
  %target = getelementptr i8, ptr %to, i64 %at
  {body}
  %next = add i64 %at, {step}
  %more = icmp ult i64 %next, %bytes
  br i1 %more, label %step, label %rounded
rounded:
  fence seq_cst
  %next_round = add i64 %done, 1
  %again = icmp ult i64 %next_round, %rounds
  br i1 %again, label %round, label %exit
exit:
  store {type} %new, ptr %to, align 64
  ret void
}}
!0 = !{{i32 1}}
"""
BLOCK = f"<{STEP // 8} x i64>"
READ = f"%got = load {BLOCK}, ptr %source, align 64\n%new = add {BLOCK} %old, %got"
COPY = f"%new = load {BLOCK}, ptr %source, align 64\nstore {BLOCK} %new, ptr %target, align 64"
FILL = f"%new = add {BLOCK} %old, %seed\nstore {BLOCK} %new, ptr %target, align 64"
STREAMING = ", !nontemporal !0"
WAYS = {0.0: [READ], 0.5: [COPY, COPY + STREAMING], 1.0: [FILL, FILL + STREAMING]}
"""By the share of the traffic that is written."""


@cache
def compiled(body, vector):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    host = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
    module = llvm.parse_assembly(LOOP.format(body=body, type=vector, step=STEP))
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine(**host))
    engine.finalize_object()
    loop = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(engine.get_function_address("loop"))
    loop.engine = engine
    return loop


def steps_per_second(loop, length, rounds):
    """With every core looping over `length` bytes of its own, to read, and as many to write."""
    memory = np.ones((CORES, 2 * length + 8192), np.uint8)
    starts = [row.ctypes.data // 4096 * 4096 + 4096 for row in memory]
    with ThreadPoolExecutor(CORES) as pool:

        def run():
            list(pool.map(lambda start: loop(start, start + length + 2048, length, rounds), starts))

        return CORES * rounds * (length // STEP) / min(measuring.times(run, least=5))


@cache
def bandwidth(power, written_share):
    """Bytes a second over a working set of 2 ** power bytes, by the better of plain and streaming stores."""
    streams = 2 if 0 < written_share < 1 else 1
    length, rounds = 2**power // (CORES * streams * STEP) * STEP, max(1, 2**29 >> power)
    return streams * STEP * max(steps_per_second(compiled(way, BLOCK), length, rounds) for way in WAYS[written_share])


@cache
def multiply_adds_per_second():
    """In float32, on half the vector registers, all holding independent sums."""
    features = llvm.get_host_cpu_features()
    lanes = 256 if features.get("avx512f") else 32 if features.get("sse2") and not features.get("avx") else 64
    vector = f"<{lanes} x float>"
    body = f"%square = fmul contract {vector} %old, %old\n%new = fadd contract {vector} %square, %old"
    return lanes * steps_per_second(compiled(body, vector), 2**20, 500)


def memory_seconds(read, written):
    """The least time to read and write so many bytes, interpolated between the measured sizes and mixes."""
    total = max(read + written, 1)
    power = min(max(math.log2(total), SMALLEST), LARGEST)
    powers, shares = (math.floor(power), math.ceil(power)), (0.0, 0.5) if written <= read else (0.5, 1.0)
    costs = [np.interp(written / total, shares, [1 / bandwidth(p, share) for share in shares]) for p in powers]
    return total * float(np.interp(power, powers, costs))


def least_seconds(read, written, multiply_adds=0):
    """No program beats this. Math functions and random access are not counted, so they keep a program far from it."""
    return max(memory_seconds(read, written), multiply_adds / multiply_adds_per_second())


def traffic(args, results):
    """The bytes that a call reads and writes, if it touches each argument and result once."""
    return [sum(getattr(x, "nbytes", 0) for x in side) for side in (args, results)]


def float32_multiply_adds(count, dtype):
    """What a product's multiply-adds cost, in those of float32. A lane of 32 bits takes four 8-bit ones."""
    dtype = np.dtype(dtype)
    return count * dtype.itemsize / 4 * (2 if dtype.kind == "c" else 1)


if __name__ == "__main__":
    print(f"{CORES} cores, {multiply_adds_per_second() / 1e9:.0f} G float32 multiply-adds a second")
    print(f"{'GB/s':>10}{'read':>8}{'copy':>8}{'fill':>8}")
    for power in range(SMALLEST, LARGEST + 1):
        print(f"{2**power // 1024:7} kB" + "".join(f"{bandwidth(power, share) / 1e9:8.0f}" for share in WAYS))
