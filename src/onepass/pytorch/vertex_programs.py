"""A vertex program on tensors is one step for autograd. Its backward pass is the program's own derivative."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from onepass.frontend import purity
from onepass.frontend.decorator import Jitted
from onepass.frontend.gradients import traced
from onepass.frontend.trees import leaves, rebuilt
from onepass.pytorch.memory import Host
from onepass.pytorch.metadata import numpy_dtype
from onepass.pytorch.running import on_threads_of_pytorch

Function: TypeAlias = Callable[..., Any]


def _on_tensors(program: Jitted, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A module among the arguments, such as `self`, stands for its parameters, buffers and numbers."""
    modules = tuple([place for place, x in enumerate(args) if isinstance(x, torch.nn.Module)])
    arguments = [_members(x) if place in modules else x for place, x in enumerate(args)], kwargs
    call = _Call(program, modules, arguments)
    tensors = [x for _, x in leaves(arguments) if isinstance(x, torch.Tensor)]
    outputs = _Step.apply(call, *tensors)  # type: ignore[no-untyped-call]
    return rebuilt(call.results, outputs)


on_tensors = torch.compiler.disable(_on_tensors)


def _members(module: torch.nn.Module) -> dict[str, Any]:
    values = {name: x for name, x in vars(module).items() if isinstance(x, int | float | str | torch.Tensor | None)}
    children = {name: _members(child) for name, child in module.named_children()}
    return {**values, **module._parameters, **module._buffers, **children}


@purity.transparent
def _namespace(members: Any) -> Any:
    return (
        SimpleNamespace(**{name: _namespace(x) for name, x in members.items()})
        if isinstance(members, dict)
        else members
    )


@purity.transparent
def _values(program: Function, modules: Sequence[int], arguments: Any) -> Any:
    args, kwargs = arguments
    return program(*[_namespace(x) if place in modules else x for place, x in enumerate(args)], **kwargs)


@purity.transparent
def _gradients(program: Function, modules: Sequence[int], arguments: Any, wanted: Sequence[int], weights: Any) -> Any:
    """By the leaves at the places in `wanted`. A result whose weight is None has no part in them."""
    given = [x for _, x in leaves(arguments)]

    def weighted_results(*chosen: Any) -> list[Any]:
        new = dict(zip(wanted, chosen, strict=True))
        results = _values(program, modules, rebuilt(arguments, [new.get(place, x) for place, x in enumerate(given)]))
        return [x for (_, x), weight in zip(leaves(results), weights, strict=True) if weight is not None]

    _, pullback = traced.vjp(weighted_results, *[given[place] for place in wanted])
    return pullback([weight for weight in weights if weight is not None])


class _Call:
    """It holds no tensors, so that autograd alone decides how long they live."""

    def __init__(self, program: Jitted, modules: tuple[int, ...], arguments: Any) -> None:
        given = [x for _, x in leaves(arguments)]
        self.places = [place for place, x in enumerate(given) if isinstance(x, torch.Tensor)]
        self.results: Any = None
        """Their structure."""
        self._program, self._modules = program, modules
        self._arguments = rebuilt(arguments, [0 if isinstance(x, torch.Tensor) else x for x in given])
        if "compiled" not in vars(program):
            vars(program)["compiled"] = {_values: Jitted(_values, program.strict), _gradients: Jitted(_gradients, True)}

    def run(self, function: Function, tensors: Sequence[torch.Tensor], *more: Any) -> Any:
        arrays = dict(zip(self.places, map(_array, tensors), strict=True))
        given = [arrays.get(place, x) for place, (_, x) in enumerate(leaves(self._arguments))]
        # With gradients on, a parameter that the program reaches in any other way raises, and is not taken as constant.
        with on_threads_of_pytorch(), torch.enable_grad():
            compiled = vars(self._program)["compiled"][function]
            return compiled(self._program, self._modules, rebuilt(self._arguments, given), *more)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = call.run(_values, tensors)
        ctx.call, call.results = call, rebuilt(results, [0 for _ in leaves(results)])
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        outputs = _tensors([x for _, x in leaves(results)], tensors)
        ctx.mark_non_differentiable(*[x for x in outputs if not x.is_floating_point()])
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *weights: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call, tensors, given = ctx.call, ctx.saved_tensors, [x for x in weights if x is not None]
        wanted = tuple(
            [place for place, is_wanted in zip(call.places, ctx.needs_input_grad[1:], strict=True) if is_wanted]
        )
        found = call.run(_gradients, tensors, wanted, [x if x is None else _array(x) for x in weights]) if given else ()
        gradients = dict(zip(wanted, _tensors(found, [*tensors, *given]), strict=False))
        return None, *map(gradients.get, call.places)


def _array(tensor: torch.Tensor) -> Any:
    """`jit` takes a CUDA tensor as it is."""
    tensor = tensor.detach()
    if tensor.device.type != "cpu":
        return tensor
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype(tensor.dtype))
    return np.from_dlpack(tensor)


def _tensors(arrays: Sequence[Any], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Each in memory of its own, which autograd takes for granted."""
    taken, tensors = {x.untyped_storage().data_ptr() for x in inputs}, []
    for array in arrays:
        if not isinstance(array, torch.Tensor):
            array = Host().tensor_maker(array.dtype)(np.require(array, requirements=["O", "W"]))
        tensors.append(array.clone() if array.untyped_storage().data_ptr() in taken else array)
        taken.add(array.untyped_storage().data_ptr())
    return tensors
