"""The processor that code is generated for, and LLVM IR text turned into code in this process."""

import os
import threading
import weakref
from dataclasses import dataclass
from functools import cache

import llvmlite
import llvmlite.binding as llvm

from onepass import system
from onepass.disk_cache import cached

PASSES = ("sroa", "simplify_cfg")
"""Lowering has already hoisted and shared what it can, so the costly middle end is left out."""

LEVELS = {
    "x86-64": "cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
"""The features that each adds to those before it."""
REQUESTED_LEVEL = os.environ.get("ONEPASS_CPU", "").strip()

# Every use of llvmlite holds this, so that a forked child never finds llvmlite's own lock taken. It is reentrant
# because the collector may unload code at any moment.
_lock = threading.RLock()
system.hold_across_fork(_lock)

for _symbol in system.pinned_symbols().items():
    llvm.add_symbol(*_symbol)


@dataclass(frozen=True, slots=True)
class Processor:
    name: str
    features: str
    """As LLVM spells them: "+avx2,-avx512f"."""

    def has(self, *features: str) -> bool:
        """Any of them."""
        return any(f"+{feature}," in f"{self.features}," for feature in features)

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def has_byte_products(self) -> bool:
        return self.has("avx512vnni" if self.has("avx512bw") else "avxvnni")

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512bw", "neon") else 16


@cache
def host() -> Processor:
    """What code is generated for: this machine's processor, unless ONEPASS_CPU names a level."""
    return at_level(REQUESTED_LEVEL) if REQUESTED_LEVEL else _detected()


def at_level(name: str) -> Processor:
    """Raises ValueError unless this machine can run its code."""
    if name not in LEVELS:
        raise ValueError(f"ONEPASS_CPU must be one of {', '.join(LEVELS)}, not {name!r}")
    features = " ".join([*LEVELS.values()][: [*LEVELS].index(name) + 1]).split()
    if lacking := [feature for feature in features if not _detected().has(feature)]:
        raise ValueError(f"ONEPASS_CPU={name} needs {', '.join(lacking)}, which this processor lacks")
    return Processor(name, ",".join(f"+{feature}" for feature in features))


@cache
def _detected() -> Processor:
    with _lock:
        features = llvm.get_host_cpu_features()
        if llvm.get_process_triple().startswith(("aarch64", "arm64")):
            features["neon"] = True  # Only Linux lists it.
        return Processor(llvm.get_host_cpu_name(), features.flatten())


if REQUESTED_LEVEL:
    host()  # Fail on import. In a trace, an error would only send the call to NumPy.


class Code:
    """Machine code, which stays in memory for as long as this object does."""

    def __init__(self, text: str, processor: Processor, *, level: int = 2) -> None:
        """`level` is the code generator's -O. The text is a key of the disk cache, so it should hold no address."""
        key = (*_toolchain(), processor.name, processor.features, level, *PASSES, text)
        object_file = cached(key, lambda: _compile(text, processor, level))
        with _lock:
            self._engine = _empty_engine()
            weakref.finalize(self, _unload, self._engine).atexit = False  # Threads may still be running it at exit.
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        with _lock:
            return int(self._engine.get_function_address(symbol))


@cache
def _toolchain() -> tuple[str | int, ...]:
    with _lock:
        return llvmlite.__version__, *llvm.llvm_version_info, llvm.get_default_triple()


def _target_machine(processor: Processor, level: int) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        processor.name, processor.features, opt=level, jit=True
    )


def _empty_engine() -> llvm.ExecutionEngine:
    """An engine must start with a module, and would set up the whole code generator even for an empty one."""
    with llvm.parse_assembly("") as module:
        engine = llvm.create_mcjit_compiler(module, _target_machine(Processor("", ""), 0))  # It only links.
        engine.remove_module(module)
    return engine


def _compile(text: str, processor: Processor, level: int) -> bytes:
    # A context keeps every constant that it has seen, so each module has its own.
    with (
        _lock,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        _target_machine(processor, level) as machine,
        llvm.create_pipeline_tuning_options() as tuning,
        llvm.create_pass_builder(machine, tuning) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        module.verify()
        for name in PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


def _unload(engine: llvm.ExecutionEngine) -> None:
    with _lock:
        engine.close()
