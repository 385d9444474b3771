"""The processor that code is generated for, and LLVM IR text turned into code in this process."""

import os
import threading
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True, slots=True)
class Processor:
    name: str
    features: str
    """As LLVM spells them: "+avx2,-avx512f"."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16


@cache
def host() -> Processor:
    return Processor(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Code:
    """Machine code, which stays in memory for as long as this object does."""

    def __init__(self, text: str, processor: Processor, *, level: int = 2) -> None:
        """`level` is the code generator's -O."""
        with _lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            target = llvm.Target.from_default_triple()
            machine = target.create_target_machine(processor.name, processor.features, opt=level, jit=True)
            module = llvm.parse_assembly(text)
            module.verify()
            # Lowering has already hoisted and shared what it can, so the costly middle end is left out.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
            self._engine = llvm.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))
