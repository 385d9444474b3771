"""Each engine turns a program's name, NumPy arguments and a device into a call with no arguments.

Arguments are converted to the engine's own array type beforehand, outside the timing.
An engine that has no form of a program raises LookupError.
"""

import types

import assorted
import numpy as np
import programs

PROGRAMS = vars(programs) | vars(assorted)
FORMULAS = {
    "axpby": ["2.0 * a + 3.0 * b"],
    "haversine": ["12742.0 * arcsin(sqrt(sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2))"],
    "dew_point": ["log(b / 100) + 17.62 * a / (243.12 + a)", "243.12 * c / (17.62 - c)"],
    "return_loss": ["(a - 50) / (a + 50)", "-20 * log10(real(abs(b)))"],
    "jensen_shannon": ["(a * log(2 * a / (a + b)) + b * log(2 * b / (a + b))) / 2"],
}
"""For numexpr. The arguments, and then the results of earlier formulas, are named a, b, c and so on."""


def rebound(replacement_np, decorate=lambda function: function):
    """The programs, decorated, with the name `np` meaning another module."""
    scope = {**PROGRAMS, "np": replacement_np}
    for name, value in PROGRAMS.items():
        if isinstance(value, types.FunctionType):
            scope[name] = decorate(types.FunctionType(value.__code__, scope, name))
    return scope


def converted(args, convert):
    return [convert(arg) if isinstance(arg, np.ndarray) else arg for arg in args]


def with_numpy(name, args, device):
    return lambda: PROGRAMS[name](*args)


def with_cupy(name, args, device):
    import cupy

    function, args = rebound(cupy)[name], converted(args, cupy.asarray)
    return lambda: function(*args)


def with_onepass(name, args, device):
    import onepass

    if device == "cuda":
        import cupy

        args = converted(args, cupy.asarray)
    function = onepass.jit(PROGRAMS[name], strict=True)
    return lambda: function(*args)


def with_numba(name, args, device):
    import numba

    function = rebound(np, numba.njit(parallel=True))[name]
    return lambda: function(*args)


def with_jax(name, args, device):
    import jax
    import programs_jax

    if name in programs_jax.FILTERS:
        raise LookupError(name)
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # float32 means float32 for everyone.
    function = jax.jit(getattr(programs_jax, name, None) or rebound(jax.numpy)[name])
    args = converted(args, jax.device_put)
    return lambda: jax.block_until_ready(function(*args))


def through_torch_numpy(name, args, device, backend):
    """PyTorch runs NumPy code on its own operators: eagerly in `torch._numpy`, and as it is under `torch.compile`."""
    import torch._numpy

    if device != "cpu":
        raise LookupError(name)
    if backend:
        function = torch.compile(PROGRAMS[name], backend=backend)
    else:
        function = rebound(torch._numpy)[name]
        args = converted(args, lambda a: torch._numpy.asarray(torch.from_numpy(a)))
    return lambda: function(*args)


def torch_engine(backend):
    def engine(name, args, device):
        import assorted_torch
        import programs_torch
        import torch

        function = getattr(programs_torch, name, None) or getattr(assorted_torch, name, None)
        if function is None:
            return through_torch_numpy(name, args, device, backend)
        if backend:
            # Without this a backend never sees masks or bincount. Inductor is faster without.
            torch._dynamo.config.capture_dynamic_output_shape_ops = backend == "onepass"
            function = torch.compile(function, backend=backend)
        tensors = converted(args, lambda a: torch.from_numpy(a).to(device))
        return lambda: function(*tensors)

    return engine


def with_numexpr(name, args, device):
    import numexpr

    formulas = FORMULAS[name]
    finish = {"return_loss": lambda values: tuple(values[1:]), "jensen_shannon": lambda values: values[-1].sum(axis=1)}

    def call():
        values = list(args)
        for formula in formulas:
            values.append(numexpr.evaluate(formula, dict(zip("abcd", values, strict=False))))
        return finish[name](values) if name in finish else values[-1]

    return call


def with_sparse(name, args, device="cpu"):
    """A sparse matrix product, with the CSR matrix built outside the timing."""
    if name not in ("gcn", "pagerank_step", "label_spreading", "power_flow"):
        raise LookupError(name)
    import scipy.sparse
    import torch

    def csr(values, src, dst, n):
        m = scipy.sparse.csr_array((values, (dst.astype(np.int32), src.astype(np.int32))), (n, n))
        return torch.sparse_csr_tensor(m.indptr, m.indices, m.data, (n, n), device=device)

    if name == "gcn":
        h, src, dst, norm = args
        matrix, h = csr(norm[src] * norm[dst], src, dst, len(h)), torch.from_numpy(h).to(device)
        return lambda: (matrix @ h).relu_()

    if name in ("label_spreading", "power_flow"):
        x, src, dst, weight = args
        matrix, x = csr(weight, src, dst, len(x)), torch.from_numpy(x).to(device)
        if name == "power_flow":
            return lambda: x * (matrix @ x).conj()
        return lambda: (votes := matrix @ x).div_(votes.sum(dim=1, keepdim=True) + 1e-6)

    rank, degree, src, dst = args
    matrix, rank = csr(1 / degree[src], src, dst, len(rank)), torch.from_numpy(rank).to(device)

    def step():
        new = 0.15 / len(rank) + 0.85 * (matrix @ rank)
        return new, (new - rank).abs().sum()

    return step


PEERS = {
    "numpy": with_numpy,
    "cupy": with_cupy,
    "numexpr": with_numexpr,
    "numba": with_numba,
    "jax": with_jax,
    "torch": torch_engine(None),
    "inductor": torch_engine("inductor"),
    "sparse": with_sparse,
}
ENGINES = {**PEERS, "onepass": with_onepass, "onepass-torch": torch_engine("onepass")}
PEERS_ON = {"cpu": "numpy,numexpr,numba,jax,torch,inductor,sparse", "cuda": "cupy,jax,torch,inductor,sparse"}
OPENMP = {"numba", "torch", "inductor", "sparse", "onepass-torch"}
