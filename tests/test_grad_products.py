"""Derivatives of products and convolutions: against PyTorch's autograd, and as contractions again."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gradients import normal
from numpy.lib.stride_tricks import sliding_window_view

import onepass
from onepass.ir import build
from onepass.ir.graph import ancestry
from onepass.ir.index import every_position
from onepass.ir.nodes import Reduce
from onepass.ir.products import contract, is_contraction
from onepass.passes.derivatives import pull_back


def einsum(subscripts, *shapes):
    return lambda *xs: np.einsum(subscripts, *xs), lambda *xs: torch.einsum(subscripts, *xs), shapes


def conv2d(size, width, stride=1, padding=0, dilation=1, groups=1):
    def ours(x, w):
        padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, [dilation * (width - 1) + 1] * 2, (2, 3))
        windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
        grouped = windows.reshape(2, groups, -1, *windows.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
        return np.einsum("ngchwij,gocij->ngohw", *grouped).reshape(2, len(w), *windows.shape[2:4])

    shapes = [(2, 4, size, size + 1), (8, 4 // groups, width, width)]
    return ours, lambda x, w: F.conv2d(x, w, None, stride, padding, dilation, groups), shapes


def convolve(mode, length, width, part):
    def theirs(a, v):
        return F.conv1d(a[None], v.flip(0)[None, None], padding=width - 1)[0, part]

    return lambda a, v: np.convolve(a, v, mode), theirs, [(length,), (width,)]


CASES = {
    "broadcast stacks": (np.matmul, torch.matmul, [(2, 1, 3, 4), (5, 4, 2)]),
    "complex": (*[lambda x, y, w: abs((x + 1j * y) @ (w * (2 - 1j)))] * 2, [(3, 4), (3, 4), (4, 2)]),
    "vector": (np.matmul, torch.matmul, [(4,), (2, 4, 3)]),
    "itself": (lambda x: x @ x.T, lambda x: x @ x.T, [(3, 4)]),
    "three operands": einsum("ij,jk,klm->il", (2, 3), (3, 4), (4, 5, 2)),
    "diagonal": einsum("iij,jk->ik", (3, 3, 4), (4, 2)),
    "diagonal view": einsum("iji->ji", (3, 2, 3)),
    "summed broadcast": einsum("ij,ij->i", (3, 1), (3, 4)),
    "convolution": conv2d(6, 3),
    "strides and padding": conv2d(9, 3, stride=2, padding=1),
    "dilation": conv2d(9, 3, stride=2, padding=2, dilation=2),
    "wide kernel": conv2d(6, 5),
    "patches": conv2d(8, 4, stride=4),
    "long strides": conv2d(17, 5, stride=4),
    "groups": conv2d(6, 2, groups=2),
    "depthwise": conv2d(6, 3, padding=1, groups=4),
    "channels last": (
        lambda x, w: np.tensordot(sliding_window_view(x, (3, 2), (0, 1))[::-1], w, 3),
        lambda x, w: torch.tensordot(x.unfold(0, 3, 1).unfold(1, 2, 1).flip(0), w, 3),
        [(7, 6, 2), (2, 3, 2, 4)],
    ),
    "windows by windows": (
        lambda x: sliding_window_view(x, 3).T @ sliding_window_view(x, 3),
        lambda x: x.unfold(0, 3, 1).T @ x.unfold(0, 3, 1),
        [(9,)],
    ),
    "full": convolve("full", 4, 9, slice(None)),
    "same": convolve("same", 9, 4, slice(1, 10)),
    "valid": convolve("valid", 9, 6, slice(5, 9)),
}


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    ours, theirs, shapes = CASES[name]
    arrays = [normal(*shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    tensors, numbers = [torch.tensor(x, requires_grad=True) for x in arrays], tuple(range(len(arrays)))
    slopes = torch.autograd.grad(theirs(*tensors).sin().sum(), tensors, create_graph=True)
    curvatures = torch.autograd.grad(sum((x * x).sum() for x in slopes), tensors)

    first = onepass.grad(lambda *xs: np.sin(ours(*xs)).sum(), numbers)
    second = onepass.grad(lambda *xs: sum((x * x).sum() for x in first(*xs)), numbers)
    for found, expected in zip([*first(*arrays), *second(*arrays)], slopes + curvatures, strict=True):
        np.testing.assert_allclose(found, expected.detach(), rtol=1e-9, atol=1e-10)


def test_float16_is_differentiated_in_float32():
    ours, theirs, shapes = conv2d(6, 3)
    x, w = (normal(*shape, dtype=np.float16) for shape in shapes)
    tensor = torch.tensor(x.astype(float), requires_grad=True)
    theirs(tensor, torch.tensor(w.astype(float))).sum().backward()
    found = onepass.grad(lambda x, w: ours(x, w).sum())(x, w)
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, tensor.grad, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_each_gradient_of_a_convolution_is_one_contraction(stride):
    def array(*shape):
        return build.array(np.dtype("f4"), shape, [1] * len(shape))

    x, w, g = array(19 * stride + 3, 4), array(1, 5, 3, 4), array(20, 5)
    place, _, tap, channel = every_position((20, 1, 3, 4))
    y = contract(build.view(x, (20, 1, 3, 4), (place * stride + tap, channel)), w, [2, 3])
    for source, gradient in pull_back([(y, g)], {x, w}.__contains__).items():
        [total] = [node for node in ancestry([gradient]) if isinstance(node.kind, Reduce)]
        assert is_contraction(total)
        assert total.size == source.size
        assert all(operand.size < total.inputs[0].size for operand in total.inputs[0].inputs)
