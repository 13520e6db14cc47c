"""Zarr, which reads on an event loop and a pool of its own, and xarray on top of it."""

import textwrap

import numpy as np
import pytest

from harness import backdate

pytestmark = [pytest.mark.full, pytest.mark.integration]

TIMES, FIELD = 400, (32, 64)
CHUNK_BYTES = 4 * FIELD[0] * FIELD[1]


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr")


def field(times=TIMES):
    return np.random.default_rng(0).random((times, *FIELD), np.float32)


def run(work, mount, body, cache=100 * CHUNK_BYTES):
    slow = mount(backdate(work.path / "data"), lookup=0.001, read=0.01)
    flags = "--cache-size", cache, "--memory-size", max(cache, 8 << 20)
    return work.compare("from paced import *\n" + textwrap.dedent(body), slow, *flags).summary, slow


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("version", [2, 3])
def test_chunks(work, mount, zarr, version, workers):
    if version > int(zarr.__version__[0]):
        pytest.skip("this Zarr cannot write that format")
    options = {"zarr_format": version} if zarr.__version__ >= "3" else {}
    for name in "salt", "heat":
        store = str(work.path / "data" / name)
        zarr.open_array(store, mode="w", shape=(TIMES, *FIELD), chunks=(1, *FIELD), dtype="f4", **options)[:] = field()
    body = f"""
        import zarr
        arrays = [zarr.open_array(f"{{ROOT}}/{{name}}", mode="r") for name in ("salt", "heat")]
        get = lambda t: np.stack([array[t : t + 2] for array in arrays])
        train(DataLoader(Indexed(get, {TIMES - 1}), 2, shuffle=True, num_workers={workers}), steps=50, every=2)
    """
    summary, _ = run(work, mount, body)
    assert summary["hits"] >= 0.9 * 400
    assert summary["notes"] == []


def test_shards_that_exceed_the_cache_are_planned_by_range(work, mount, zarr):
    if zarr.__version__ < "3":
        pytest.skip("this Zarr has no shards")
    layout = {"shape": (4000, *FIELD), "chunks": (2, *FIELD), "shards": (500, *FIELD), "dtype": "f4"}
    zarr.create_array(work.path / "data" / "salt", **layout)[:] = field(4000)
    body = """
        import zarr
        array = zarr.open_array(f"{ROOT}/salt", mode="r")
        train(DataLoader(Indexed(array.__getitem__, 4000), 2, shuffle=True, num_workers=1), steps=80, every=2)
    """
    summary, slow = run(work, mount, body, cache=12 << 20)
    assert summary["extents"]["reads"] + summary["hits"] >= 0.7 * 160
    assert slow.stats().total.bytes < 2 * 4000 * CHUNK_BYTES


@pytest.mark.parametrize("chunks", [None, {}], ids=["alone", "dask"])
def test_xarray(work, mount, zarr, chunks):
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("dask")
    fields = xarray.Dataset({"salt": (("time", "y", "x"), field())})
    fields.to_zarr(work.path / "data" / "ocean", encoding={"salt": {"chunks": (1, *FIELD)}})
    body = f"""
        import xarray
        fields = xarray.open_zarr(f"{{ROOT}}/ocean", chunks={chunks})
        get = lambda t: fields["salt"].isel(time=slice(t, t + 2)).to_numpy()
        train(DataLoader(Indexed(get, {TIMES - 1}), 2, shuffle=True), steps=60, every=2)
    """
    summary, _ = run(work, mount, body)
    assert summary["hits"] >= 0.85 * 240
