"""Each engine turns a program's name, NumPy arguments and a device into a call with no arguments.

Arguments are converted to the engine's own array type beforehand, outside the timing.
An engine that has no form of a program raises LookupError.
"""

import types

import numpy as np
import programs


def rebound(replacement_np, decorate=lambda function: function):
    """The functions of `programs`, decorated, with the name `np` meaning another module."""
    scope = {**vars(programs), "np": replacement_np}
    for name, value in vars(programs).items():
        if isinstance(value, types.FunctionType):
            scope[name] = decorate(types.FunctionType(value.__code__, scope, name))
    return scope


def converted(args, convert):
    return [convert(arg) if isinstance(arg, np.ndarray) else arg for arg in args]


def with_numpy(name, args, device):
    return lambda: getattr(programs, name)(*args)


def with_cupy(name, args, device):
    import cupy

    function, args = rebound(cupy)[name], converted(args, cupy.asarray)
    return lambda: function(*args)


def with_onepass(name, args, device):
    import onepass

    if device == "cuda":
        import cupy

        args = converted(args, cupy.asarray)
    function = onepass.jit(getattr(programs, name), strict=True)
    return lambda: function(*args)


def with_numba(name, args, device):
    import numba

    function = rebound(np, numba.njit(parallel=True))[name]
    return lambda: function(*args)


def with_jax(name, args, device):
    import jax
    import programs_jax

    if name == "select_events":
        raise LookupError(name)
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # float32 means float32 for everyone.
    function = jax.jit(getattr(programs_jax, name, None) or rebound(jax.numpy)[name])
    args = converted(args, jax.device_put)
    return lambda: jax.block_until_ready(function(*args))


def torch_engine(backend):
    def engine(name, args, device):
        import programs_torch
        import torch

        function = getattr(programs_torch, name)
        if backend:
            # Without this a backend never sees masks or bincount. Inductor is faster without.
            torch._dynamo.config.capture_dynamic_output_shape_ops = backend == "onepass"
            function = torch.compile(function, backend=backend)
        tensors = converted(args, lambda a: torch.from_numpy(a).to(device))
        return lambda: function(*tensors)

    return engine


def with_numexpr(name, args, device):
    import numexpr

    formula = {
        "axpby": "2.0 * a + 3.0 * b",
        "haversine": "12742.0 * arcsin(sqrt(sin((c - a) / 2) ** 2 + cos(a) * cos(c) * sin((d - b) / 2) ** 2))",
    }[name]
    return lambda: numexpr.evaluate(formula, dict(zip("abcd", args, strict=False)))


def with_sparse(name, args, device="cpu"):
    """A sparse matrix product, with the CSR matrix built outside the timing."""
    if name not in ("gcn", "pagerank_step"):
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
