"""PyTorch's own OpInfo samples, forward and backward, through the backend and in eager mode.

    python tests/opinfo.py                  every operator that is lowered, and every sample
    python tests/opinfo.py add index_add    only these

Each sample is traced by AOTAutograd alone, unless a size depends on its data.
"""

import argparse
import logging
import random
import sys
import warnings
from functools import cache

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import aot_function
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from onepass.pytorch import assembly, backend
from onepass.pytorch.aten.table import ROWS
from onepass.pytorch.decompositions import decompositions

DTYPES = (torch.float32, torch.int64, torch.bfloat16, torch.bool)
TOLERANCES = {
    torch.float32: {"rtol": 1e-4, "atol": 1e-4},
    torch.float64: {"rtol": 1e-9, "atol": 1e-9},
    torch.bfloat16: {"rtol": 3e-2, "atol": 3e-2},
    torch.float16: {"rtol": 4e-3, "atol": 4e-3},
}
NO_ANSWER = ("empty", "new_empty", "resize", "jiterator")
"""These give uninitialised memory, or need a GPU."""
OPERATORS = {op.full_name: op for op in op_db if not op.name.startswith(NO_ANSWER)}


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        return function(*args, **(kwargs or {}))


def row_of(function):
    return ROWS.get(function) or ROWS.get(function.overloadpacket)


@cache
def is_lowered(name):
    """Whether all that a sample of it calls is in the table, or else its own operator is."""
    op = OPERATORS[name]
    dtype = next((dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")), None)
    if dtype is None:
        return False
    for sample in list(op.sample_inputs("cpu", dtype))[-3:]:
        with Operators() as mode:
            op(sample.input, *sample.args, **sample.kwargs)
        known = {x for x in mode.seen if row_of(x) or x in decompositions()}
        is_own = any(x.overloadpacket.__name__ == op.aten_name for x in known)
        if known and (is_own or known == mode.seen):
            return True
    return False


def observe(function, tensors):
    """Results and gradients, under a weighting that depends only on the shape."""
    torch.manual_seed(42)  # Random operators set this seed themselves, but not in a traced graph.
    tensors = [x.detach().clone().requires_grad_(x.requires_grad) if x.is_contiguous() else x for x in tensors]
    results = function(*tensors)
    outputs = [y for y in tree_leaves(results) if isinstance(y, torch.Tensor) and y.requires_grad]
    leaves = [x for x in tensors if x.requires_grad]
    weights = [(torch.arange(y.numel()) % 5 - 1).reshape(y.shape).to(y.dtype) for y in outputs]
    gradients = torch.autograd.grad(outputs, leaves, weights, materialize_grads=True) if outputs and leaves else ()
    return results, gradients


def compare(op, sample, dtype):
    """Gives the number of fused regions."""
    leaves, layout = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors, regions = [leaves[place] for place in places], []

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        first, args, kwargs = tree_unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)], layout)
        results = tree_leaves(op(first, *args, **kwargs))
        # A view is fused only when something reads it.
        return [y.clone() if isinstance(y, torch.Tensor) and y._is_view() else y for y in results]

    def finish(module):
        regions.extend(node for node in module.graph.nodes if assembly.RUNNER in node.meta)
        return module.forward

    want, configuration = observe(function, tensors), backend.configuration(finish, strict=True)
    try:
        got = observe(aot_function(function, **configuration), tensors)
    except (DataDependentOutputException, DynamicOutputShapeException):
        torch._dynamo.reset()
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            got = observe(torch.compile(function, backend=aot_autograd(**configuration)), tensors)
    torch.testing.assert_close(got, want, equal_nan=True, **TOLERANCES.get(dtype, {}))
    return len(regions)


def is_mistraced(op, sample):
    """For any backend, Dynamo asserts that no more elements are selected than the input had before it broadcast."""
    return op.name == "masked_select" and op(sample.input, *sample.args).numel() > sample.input.numel()


def samples_of(op, dtype, most=None):
    if not op.supports_dtype(dtype, "cpu"):
        return []
    torch.manual_seed(0)
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu") and dtype.is_floating_point
    samples = [x for x in op.sample_inputs("cpu", dtype, requires_grad=differentiable) if not is_mistraced(op, x)]
    return samples if most is None else random.Random(op.full_name).sample(samples, min(most, len(samples)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--dtypes", default="float32", help="with commas between them")
    parser.add_argument("--most", type=int, help="samples of each operator and dtype")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch._logging.set_logs(dynamo=logging.ERROR)
    passed = fused = failed = 0
    names = options.names or [name for name in OPERATORS if is_lowered(name)]
    for name in names:
        for dtype in (getattr(torch, each) for each in options.dtypes.split(",")):
            for sample in samples_of(OPERATORS[name], dtype, options.most):
                try:
                    regions = compare(OPERATORS[name], sample, dtype)
                except Exception as error:
                    failed += 1
                    print(f"FAIL {name} {dtype} {sample.summary()[:200]}\n     {error!r:.300}", flush=True)
                    continue
                passed, fused = passed + 1, fused + bool(regions)
    print(f"{len(names)} operators: {passed} samples passed ({fused} with a fused region), {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
