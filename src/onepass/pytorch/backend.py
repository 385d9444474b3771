"""What `torch.compile(backend="onepass")` finds through its entry point."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch import fx
from torch._dynamo.backends.common import aot_autograd

from onepass.options import DISABLED
from onepass.pytorch.aliases import minding_aliases, written_inputs
from onepass.pytorch.assembly import assemble
from onepass.pytorch.decompositions import decompositions
from onepass.pytorch.layouts import use_channels_last
from onepass.pytorch.partition import partition

Compiled: TypeAlias = Callable[..., Any]


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Compiled:
    """`options={"strict": True}` compiles work of any size, and raises if onepass fails. `mode` is Inductor's."""
    if unknown := set(options or ()) - {"strict"}:
        raise ValueError(f"the onepass backend has only the option 'strict', not {', '.join(map(repr, unknown))}")
    if DISABLED:
        return module.forward
    strict = bool(options and options["strict"])
    written = written_inputs(module.graph)
    compiled = aot_autograd(**configuration(lambda assembled: assembled.forward, strict))(module, inputs)
    return minding_aliases(compiled, module.forward, inputs, written)


def configuration(finish: Callable[[fx.GraphModule], Compiled], strict: bool) -> dict[str, Any]:
    """For AOTAutograd. `finish` makes a function of each assembled graph: for inference, or one pass of training."""

    def compile_one(graph: fx.GraphModule, _: Sequence[Any]) -> Compiled:
        function = partial(finish(assemble(graph, strict)))
        vars(function)["_boxed_call"] = True
        return function

    def compile_for_inference(graph: fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
        use_channels_last(graph.graph)
        return compile_one(graph, inputs)

    return {
        "inference_compiler": compile_for_inference,
        "fw_compiler": compile_one,
        "partition_fn": partition,
        "decompositions": decompositions(),
        "keep_inference_input_mutations": True,
    }
