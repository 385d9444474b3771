"""Runs the products that a plan leaves to the array library's own `matmul`."""

from collections.abc import Callable, Sequence
from typing import Any

from onepass.fusion.plan import LibraryProduct, Matrices
from onepass.lower.launch import Launch
from onepass.lower.ssa import Routine
from onepass.runtime.device import Array, Runner, module_of


def library_launch(product: LibraryProduct) -> tuple[Launch, Runner]:
    def multiply(*arrays: Array) -> None:
        a, b, out = map(_view, product.operands, arrays)
        module_of(out).matmul(a, b, out=out)

    def runner(arguments: Sequence[bytes]) -> Callable[..., Any]:
        return multiply

    return Launch(Routine((), (), ()), tuple(x.array for x in product.operands), (), 1, 1), runner


def _view(matrices: Matrices, array: Array) -> Array:
    strides = tuple(stride * array.itemsize for stride in matrices.strides)
    if not matrices.offset and (array.shape, array.strides) == (matrices.shape, strides):
        return array
    as_strided = module_of(array).lib.stride_tricks.as_strided
    first = as_strided(array, (2,), (matrices.offset * array.itemsize,))[1:]
    view: Array = as_strided(first, matrices.shape, strides)
    return view
