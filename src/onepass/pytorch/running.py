"""Runs a region: as kernels that are planned for the layouts that it meets, or else as PyTorch's own operators."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import fx
from torch.autograd import forward_ad

from onepass import options
from onepass.frontend.errors import Declined
from onepass.ir.memo import cached_property
from onepass.ir.nodes import Shape
from onepass.log import INFO, log
from onepass.pytorch.cutting import Region
from onepass.pytorch.edge_sums import sum_by_vertex
from onepass.pytorch.lowering import Layout, Lowered, failure, lower
from onepass.pytorch.memory import Host, memory_of, overlap_test
from onepass.pytorch.metadata import NOT_PLAIN, is_plain, is_tensor, likely_bytes, tensors_of
from onepass.runtime.device import Array
from onepass.runtime.program import CheckFailed, prepare

Call: TypeAlias = Callable[..., Sequence[torch.Tensor]]

MOST_LAYOUTS = 256
PLANNING_BYTES = 32 << 20
"""Planning for new sizes takes about as long as moving this much memory."""
CALLING_BYTES = 64 << 10
"""And calling one operator, this much."""


def _layouts_of(args: Sequence[Any]) -> list[Any]:
    return [Layout(x.dtype, tuple(x.shape), x.stride()) if isinstance(x, torch.Tensor) else x for x in args]


def on_threads_of_pytorch() -> Any:
    """`settings(threads=)` may ask for fewer than PyTorch has."""
    theirs = torch.get_num_threads()
    return options.settings(threads=min(theirs, options.current.get().threads or theirs), openmp=True)


def _reshaped(make: Callable[[Array], torch.Tensor], shape: Shape, array: Array) -> torch.Tensor:
    return make(array.reshape(shape))


class Runner:
    def __init__(self, region: Region, strict: bool) -> None:
        self.region, self._strict = region, strict
        self._are_tensors = [is_tensor(node) for node in region.inputs]
        self._calls: dict[Hashable, Call] = {}
        self._wasted: dict[Hashable, float] = {}
        """For layouts that have no plan yet, roughly how many bytes PyTorch has moved in its place."""
        self._may_assume, self._likely_bytes = True, sum(map(likely_bytes, region.inputs))

    @cached_property
    def memory(self) -> Host:
        return memory_of(tensors_of(self.region.nodes[-1])[0].device)

    @cached_property
    def eager(self) -> Call:
        graph, region = fx.Graph(), self.region
        new = {node: graph.placeholder(node.name) for node in region.inputs}
        for node in region.nodes:
            new[node] = graph.node_copy(node, new.__getitem__)
        graph.output([new[node] for node in region.outputs])
        return fx.GraphModule({}, graph).forward

    def function(self) -> Call:
        """What a graph calls. Neither a library call nor a gradient need have the layout that the graph promised."""
        calls, are_tensors = self._calls, self._are_tensors
        threads, settings, kind = torch.get_num_threads, options.current.get, torch._C._dispatch_keys

        def fused(*args: Any) -> Sequence[torch.Tensor]:
            if forward_ad._current_level >= 0:  # Only PyTorch's own operators carry the tangents of dual tensors.
                return self.eager(*args)
            facts = [
                (x.dtype, x.shape, x.stride(), kind(x).raw_repr()) if is_one else repr(x)
                for x, is_one in zip(args, are_tensors)  # noqa: B905
            ]
            key = (threads(), settings(), *facts)
            try:
                return (calls.get(key) or self._choose(key, args))(*args)
            except CheckFailed:
                pass
            results = self.eager(*args)
            if self._may_assume:  # PyTorch has not raised, so it was an assumption that failed.
                self._may_assume = False
                calls.clear()
            return results

        return fused

    def lowered(self, args: Sequence[Any], with_origins: bool = False) -> Lowered:
        region = self.region
        inputs = dict(zip(region.inputs, _layouts_of(args), strict=True))
        lowered = lower(inputs, region.nodes, region.outputs, self._may_assume, with_origins)
        return replace(lowered, graph=sum_by_vertex(lowered.graph))

    def _choose(self, key: Hashable, args: Sequence[Any]) -> Call:
        """Sizes that may never come again are planned for only once PyTorch has spent as long on them."""
        if len(self._calls) + len(self._wasted) >= MOST_LAYOUTS:
            self._calls.clear()
            self._wasted.clear()
        if self._calls and not self._strict:
            self._wasted[key] = wasted = self._wasted.get(key, 0) + self._eager_bytes(args)
            if wasted < PLANNING_BYTES:
                return self.eager
        self._wasted.pop(key, None)
        try:
            call = self._compile(args)
        except Declined as declined:
            log(INFO, "PyTorch runs %s: %s", self._name, declined)
            call = self.eager
        except Exception as error:
            failure(error, self._name, self._strict)
            call = self.eager
        self._calls[key] = call
        return call

    @property
    def _name(self) -> str:
        return f"the operators up to {self.region.nodes[-1].name}"

    def _eager_bytes(self, args: Sequence[Any]) -> float:
        given = sum(x.nbytes for x in args if isinstance(x, torch.Tensor))
        growth = given / self._likely_bytes if self._likely_bytes else math.inf
        return self.region.operations * CALLING_BYTES + self.region.eager_bytes * growth

    def _compile(self, args: Sequence[Any]) -> Call:
        if not all(is_plain(x) and torch._C._has_storage(x) for x in args if isinstance(x, torch.Tensor)):
            raise Declined(NOT_PLAIN)
        lowered, memory = self.lowered(args), self.memory
        graph = lowered.graph
        overlaps = graph.updates and overlap_test(graph.inputs, {update.target for update in graph.updates})
        with on_threads_of_pytorch():
            run = prepare(graph, memory.device).run
        places = [place for place, is_one in enumerate(self._are_tensors) if is_one]
        inward = list(zip(places, map(memory.array_maker, graph.inputs), strict=True))
        outward = [memory.tensor_maker(result.value.dtype) for result in graph.results]
        for place, shape in lowered.shapes.items():
            outward[place] = partial(_reshaped, outward[place], shape)

        def call(*args: Any) -> Sequence[torch.Tensor]:
            if overlaps and overlaps([args[place] for place in places]):
                return self.eager(*args)
            with memory.entered():
                arrays = run(*[make(args[place]) for place, make in inward])
                return [make(array) for make, array in zip(outward, arrays)]  # noqa: B905

        return call
