"""xarray's objects keep their labels, and their arithmetic fuses."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask_checks import forbidding_computation

import onepass
from onepass.runtime import program


def field(seed=0):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((24, 5, 6)) < 0.1, np.nan, rng.normal(size=(24, 5, 6)))
    coords = {"time": np.arange(24), "lat": np.linspace(-60, 60, 5), "area": ("lat", np.arange(5.0))}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "heat", {"units": "K"})


def as_lazy(array):
    return array.copy(data=onepass.lazy(array.values))


def assert_alike(got, want):
    xr.testing.assert_allclose(got.compute().as_numpy(), want, rtol=1e-11, atol=1e-12)
    xr.testing.assert_identical(got.coords.to_dataset().compute(), want.coords.to_dataset())
    assert (got.attrs, getattr(got, "name", None)) == (want.attrs, getattr(want, "name", None))


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def graphs(monkeypatch):
    """Those that are run from here on."""
    seen, prepare = [], program.prepare
    monkeypatch.setattr(program, "prepare", lambda graph, *rest: seen.append(graph) or prepare(graph, *rest))
    return seen


FUSED = {
    "arithmetic": lambda a, b: np.exp(-a * a) * b + 1,
    "by name": lambda a, b: a.transpose("lon", "time", "lat") * b.isel(lon=0) - a.lat,
    "anomaly": lambda a, b: (a - a.mean("time")) / a.std("time"),
    "no skipping": lambda a, b: (a * b).fillna(0).sum(["lat", "lon"], skipna=False),
    "skipping": lambda a, b: (a * b).sum("time") + (a + b).max("time") - a.min("time") * b.var("time", ddof=1),
    "least count": lambda a, b: (a * 2).sum("lon", min_count=6) + b.count("lon"),
    "where": lambda a, b: xr.where(a > 0, a, b).where(b < 1).clip(-1, 1),
    "difference": lambda a, b: (a * 2).diff("time") + b.isel(time=slice(1, None)),
    "dataset": lambda a, b: ((xr.Dataset({"a": a, "b": b}) - 1) ** 2).mean("time"),
}
OTHERS = {
    "shift": lambda a, b: a.shift(time=2) - b.roll(lon=1),
    "rolling": lambda a, b: (a + b).rolling(time=3, min_periods=1).mean(),
    "groups": lambda a, b: (a * b).groupby(a.time % 4).mean(),
    "weights": lambda a, b: a.weighted(np.cos(np.deg2rad(a.lat))).mean(["lat", "lon"]),
    "running": lambda a, b: (a + 1).cumsum("time"),
    "join": lambda a, b: xr.concat([a, b * 2], "member").median("member"),
    "position": lambda a, b: a.fillna(0).argmax("time"),
    "select": lambda a, b: (a * 2).sel(time=[3, 7]) + b.sel(time=slice(0, 5)),
    "coarsen": lambda a, b: (a - b).coarsen(time=4).mean(),
    "correlation": lambda a, b: xr.corr(a, b, "time"),
}
PROGRAMS = FUSED | OTHERS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_jitted_function_on_data_arrays_gives_the_plain_answer(name):
    function = PROGRAMS[name]
    xr.testing.assert_identical(onepass.jit(function)(field(), field(1)), function(field(), field(1)))


@pytest.mark.parametrize("name", PROGRAMS)
def test_chunked_data_arrays_stay_lazy_and_labelled(name):
    function, a, b = PROGRAMS[name], field().chunk(time=8), field(1).chunk(time=8, lon=3)
    given = a.data
    with forbidding_computation():
        result = onepass.jit(function)(a, b)
    assert a.data is given
    assert all(type(x.data) is da.Array for x in (result.values() if name == "dataset" else [result]))
    assert_alike(result, function(field(), field(1)))
    if name in FUSED:
        assert onepass.explain(function, a, b).library_calls == []


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_lazy_array_is_a_duck_array(name, graphs):
    result = PROGRAMS[name](as_lazy(field()), as_lazy(field(1)))
    if name in FUSED:
        assert graphs == []
        assert all(type(x.data) is onepass.LazyArray for x in (result.values() if name == "dataset" else [result]))
    assert_alike(result, PROGRAMS[name](field(), field(1)))


@onepass.jit
def spread(x, y):
    z = np.nan_to_num(x * y)
    return np.sqrt(((z - z.mean(axis=-1, keepdims=True)) ** 2).sum(axis=-1))


@pytest.mark.parametrize("way", ["numpy", "lazy", "parallelized", "allowed"])
def test_apply_ufunc(way):
    prepare = {"numpy": lambda x: x, "lazy": as_lazy}.get(way, lambda x: x.chunk(lat=2))
    options = {"input_core_dims": [["time"], ["time"]], "keep_attrs": True}
    dask_options = {"dask": way, "output_dtypes": [float]} if way in ("parallelized", "allowed") else {}
    with forbidding_computation():
        result = xr.apply_ufunc(spread, prepare(field()), prepare(field(1)), **options, **dask_options)
    assert (result.chunks is not None) == bool(dask_options)
    assert_alike(result, xr.apply_ufunc(spread.function, field(), field(1), **options))


def test_changes_to_a_dataset_reach_the_caller():
    def annotate(dataset):
        dataset["double"] = dataset.heat * 2
        dataset["heat"] += 1
        dataset.attrs["done"] = True
        return dataset

    dataset = field().to_dataset().chunk(time=8)
    onepass.explain(annotate, dataset)
    assert list(dataset) == ["heat"]
    assert onepass.jit(annotate)(dataset) is dataset
    assert all(type(x.data) is da.Array for x in dataset.values())
    assert_alike(dataset, annotate(field().to_dataset()))
