"""What a compiled module or function would do, for `explain`. It is run once, and all that it changed is put back."""

import inspect
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from onepass.frontend import tracer
from onepass.frontend.errors import Declined
from onepass.frontend.tracing.recording import Evaluation, LibraryCall, Measure, Recording, Stored
from onepass.fusion.plan import Refusal
from onepass.ir.graph import SourceLine
from onepass.pytorch.analysis import mutates
from onepass.pytorch.assembly import REASON, RUNNER
from onepass.pytorch.backend import configuration
from onepass.pytorch.lowering import UNKNOWN_LINE
from onepass.pytorch.metadata import numpy_dtype, operator_name, source_line
from onepass.pytorch.running import Runner, on_threads_of_pytorch
from onepass.runtime.device import HOST

GRAPH_BREAK = "Dynamo ends its graph after this line, and PyTorch runs what it could not trace"
GRAPH_BREAK_ADVICE = (
    "Set TORCH_LOGS=graph_breaks to see why. "
    "For a mask or bincount, set torch._dynamo.config.capture_dynamic_output_shape_ops = True."
)


def definition(function: Any) -> SourceLine:
    function = _uncompiled(function)
    return tracer.definition(inspect.unwrap(function.forward) if isinstance(function, torch.nn.Module) else function)


def record(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], measure: Measure | None = None) -> Recording:
    """With the backward pass too, if a result requires a gradient."""
    function, recorder = _uncompiled(function), _Recorder(measure)
    copies: dict[int, torch.Tensor] = {}
    args, kwargs = tree_map_only(torch.Tensor, lambda x: copies.setdefault(id(x), _copy(x)), (args, kwargs))
    modules = [x for x in (getattr(function, "__self__", function), *args) if isinstance(x, torch.nn.Module)]
    named = [*_named_arguments(function, args, kwargs), *(pair for x in modules for pair in x.state_dict().items())]
    for name, tensor in named:
        recorder.key(tensor, name)
    with recorder.watching(), _unlimited_recompiles():
        for buffer in (buffer for module in modules for buffer in module.buffers()):
            recorder.protect(buffer)
        results = _tensors(torch.compile(function, backend=_backend, dynamic=False)(*args, **kwargs))
        breaks = [Refusal(GRAPH_BREAK, line, GRAPH_BREAK_ADVICE) for line in recorder.last_lines[:-1]]
        outputs = [x for x in results if x.grad_fn]
        if outputs:
            weights = [torch.ones_like(x) for x in outputs]
            for weight in weights:
                recorder.key(weight, "the gradient of a result")
            results += _tensors(torch.autograd.grad(outputs, list(_leaves(outputs)), weights, allow_unused=True))
    returned = {recorder.key(x) for x in results}
    temporary_bytes = sum(size for key, size in recorder.written.items() if key not in returned)
    steps, arrays = recorder.steps, recorder.arrays
    return Recording(steps, temporary_bytes, recorder.eager_bytes, None, tuple(breaks), recorder.device, arrays)


class _Recorder:
    def __init__(self, measure: Measure | None) -> None:
        self.steps: list[Evaluation | LibraryCall] = []
        self.arrays: dict[str, Stored] = {}
        self.written: dict[str, int] = {}
        self.last_lines: list[SourceLine] = []
        """Of each graph that has run."""
        self.eager_bytes, self.device = 0, HOST
        self._measure, self._keys, self._undo = measure, WeakIdKeyDictionary(), ExitStack()

    @contextmanager
    def watching(self) -> Iterator[None]:
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with self._undo, torch.random.fork_rng(devices), torch.autograd.set_multithreading_enabled(False):
            self._undo.callback(_recorder.reset, _recorder.set(self))
            yield

    def protect(self, tensor: torch.Tensor) -> None:
        self._undo.callback(tensor.data.copy_, tensor.detach().clone())

    def key(self, tensor: torch.Tensor, name: str = "a tensor") -> str:
        """Views have the key of their memory. The first name that it is given stays."""
        memory = tensor.untyped_storage() if tensor.layout == torch.strided else tensor
        if memory not in self._keys:
            self._keys[memory] = key = str(len(self.arrays))
            self.arrays[key] = Stored(name, _dtype(tensor), tuple(tensor.shape))
        return str(self._keys[memory])

    def region(self, runner: Runner, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        region, tensors = runner.region, _tensors(args)
        for node in filter(mutates, region.nodes):
            self.protect(args[region.inputs.index(node.all_input_nodes[0])])
        self.eager_bytes += region.eager_bytes
        try:
            graph, memory = runner.lowered(args, with_origins=True).graph, runner.memory
        except Declined as declined:
            return self.call(region.nodes[-1], str(declined), args, run)
        self.device, timing = memory.device, None
        if self._measure:
            with memory.entered(), on_threads_of_pytorch():
                timing = self._measure(
                    graph, [memory.array_maker(x)(y) for x, y in zip(graph.inputs, tensors, strict=True)]
                )
        results, keys = run(), tuple(map(self.key, tensors))
        made = [key for node, x in zip(region.outputs, results, strict=True) for key in self._made(node, x)]
        self.steps.append(
            Evaluation(graph, tuple(self.arrays[key].name for key in keys), False, keys, tuple(made), timing)
        )
        return results

    def call(self, node: fx.Node, reason: str, args: Any, run: Callable[[], Any]) -> Any:
        tensors = _tensors(args)
        for tensor in _tensors(args[0]) if mutates(node) else ():
            self.protect(tensor)
        keys, start = tuple(map(self.key, tensors)), time.perf_counter()
        results = run()
        seconds = time.perf_counter() - start if self._measure else None
        made = self._made(node, results)
        if made and not mutates(node) and set(made) <= set(keys):  # It has only made a view.
            return results
        read, written = (sum(x.numel() * x.element_size() for x in side) for side in (tensors, _tensors(results)))
        if written:
            where = source_line(node) or UNKNOWN_LINE
            self.steps.append(LibraryCall(operator_name(node), where, reason, read, written, keys, made, seconds))
            self.eager_bytes += read + written
        return results

    def _made(self, node: fx.Node, results: Any) -> tuple[str, ...]:
        name, known = f"{operator_name(node)} (line {(source_line(node) or UNKNOWN_LINE).line})", len(self.arrays)
        made = {self.key(x, name): x.numel() * x.element_size() for x in _tensors(results)}
        self.written |= {key: size for key, size in made.items() if int(key) >= known}
        return tuple(made)


_recorder: ContextVar[_Recorder] = ContextVar("onepass.pytorch.recorder")


class _Watched(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        run, recorder = partial(super().run_node, node), _recorder.get()
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        runner = node.meta.get(RUNNER)
        for each in runner.region.nodes if runner else [node]:
            recorder.last_lines[-1] = source_line(each) or recorder.last_lines[-1]
        if runner:
            return recorder.region(runner, args, run)
        if isinstance(node.target, torch._ops.OperatorBase):
            return recorder.call(node, node.meta[REASON], (*args, kwargs), run)
        return run()


def _watched(module: fx.GraphModule) -> Callable[..., Any]:
    def run(inputs: list[Any]) -> Any:
        _recorder.get().last_lines.append(UNKNOWN_LINE)
        return _Watched(module).run(*inputs, enable_io_processing=False)

    return run


def _backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    return aot_autograd(**configuration(_watched, strict=False))(module, inputs)


def _unlimited_recompiles() -> Any:
    """Past its limit Dynamo would run the function as it is, and nothing would be recorded."""
    return torch._dynamo.config.patch(recompile_limit=1 << 16, accumulated_recompile_limit=1 << 16)


def _uncompiled(function: Any) -> Any:
    return getattr(function, "_orig_mod", function)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides. It is a leaf only if the original is, since a leaf must not be written to."""
    if tensor.layout != torch.strided:
        return tensor
    memory = tensor.untyped_storage().clone()
    copy = tensor.detach().new_empty(0).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    copy.requires_grad_(tensor.requires_grad)
    return copy if tensor.is_leaf else copy.clone()


def _named_arguments(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, torch.Tensor]]:
    try:
        named = inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        named = {"an argument": (args, kwargs)}
    return [(name, tensor) for name, value in named.items() for tensor in _tensors(value)]


def _leaves(outputs: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors that `backward` would give gradients to."""
    pending: list[Any] = [x.grad_fn for x in outputs]
    seen = set(pending)
    for step in itertools.islice(pending, None):
        if hasattr(step, "variable"):
            yield step.variable
        earlier = {function for function, _ in step.next_functions if function and function not in seen}
        seen |= earlier
        pending += earlier


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _dtype(tensor: torch.Tensor) -> np.dtype[Any]:
    try:
        return numpy_dtype(tensor.dtype)
    except Declined:
        return np.dtype(f"{'c' if tensor.is_complex() else 'V'}{max(tensor.element_size(), 8 * tensor.is_complex())}")
