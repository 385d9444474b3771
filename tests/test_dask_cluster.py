"""On a cluster of processes: with a worker lost, and with more data than memory."""

import os
import signal
from contextlib import suppress

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from dask_checks import standardised_errors

import onepass

MEMORY_LIMIT = 450 << 20


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def die_once(block, marker):
    """Kills the worker that first gets here."""
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)
    return block


def compiles():
    return onepass.cache_info().compiles


def test_a_worker_compiles_nothing_for_new_blocks_or_scalars(client):
    function, before = onepass.jit(lambda x, k: np.exp(x * k)), client.run(compiles)
    for k, rows in ((0.5, 50), (1.5, 70)):
        x = np.random.default_rng(0).normal(size=(2000, 50))
        np.testing.assert_allclose(function(da.from_array(x, (rows, -1)), k), np.exp(x * k))
    assert all(count <= before[worker] + 1 for worker, count in client.run(compiles).items())


def test_the_answer_survives_a_worker_that_is_killed(client, tmp_path):
    x, target = (da.random.default_rng(seed).normal(size=(4000, 50), chunks=(200, 50)) for seed in (0, 1))

    @onepass.jit
    def interrupted(x, target):
        centred = x - x.mean()  # Its totals are on the workers by the time that one dies.
        return standardised_errors(centred.map_blocks(die_once, tmp_path / "died", meta=np.empty((0, 0))), target)

    before = set(client.run(os.getpid).values())
    results = dask.compute(*interrupted(x, target))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    for got, want in zip(results, standardised_errors(np.asarray(x), np.asarray(target)), strict=True):
        np.testing.assert_allclose(got, want)


def test_data_larger_than_the_workers_memory(client):
    rows, columns = 150_000, 1000
    x = da.arange(rows * columns, dtype=float, chunks=2_000_000).reshape(rows, columns)
    assert x.nbytes > 2 * MEMORY_LIMIT

    @onepass.jit
    def extremes(x):
        z = (x - x.mean(axis=0)) / x.std(axis=0)
        return z.max(), (z * z).mean()

    before = client.run(os.getpid)
    np.testing.assert_allclose(dask.compute(*extremes(x)), [np.sqrt(3 * (rows - 1) / (rows + 1)), 1])
    assert client.run(os.getpid) == before
