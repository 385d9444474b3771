"""AOTAutograd assumes that arguments which were apart when it traced stay apart, and Dynamo has no guard for that."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx


def written_inputs(graph: fx.Graph) -> list[int]:
    """The places of those that were changed while Dynamo traced them."""
    examples = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
    return [place for place, x in enumerate(examples) if _has_storage(x) and not x.is_inference() and x._version]


def minding_aliases(
    compiled: Callable[..., Any], eager: Callable[..., Any], inputs: Sequence[Any], written: Sequence[int]
) -> Callable[..., Any]:
    """Runs `eager` when a written argument shares its storage with another, unless it did so among the `inputs`."""
    tensors = [place for place, x in enumerate(inputs) if _has_storage(x)]

    def shared(args: Sequence[Any]) -> set[int]:
        storages = {place: args[place].untyped_storage()._cdata for place in tensors}
        counts = Counter(storages.values())
        return {place for place in written if counts[storages[place]] > 1}

    if not written or len(tensors) < 2:
        return compiled
    known = shared(inputs)
    return lambda *args: (compiled if shared(args) <= known else eager)(*args)


def _has_storage(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and torch._C._has_storage(x)
