"""One large file that holds all the samples."""

import pytest
from corpus import COUNT, ROW

# name: the file, how it is opened at `path`, and how sample `i` is read from the result, `c`
CONTAINERS = {
    "memmap": ("rows.npy", "advised(np.load(path, mmap_mode='r'))", "c[i]"),
    "writable memmap": ("rows.npy", f"advised(np.memmap(path, offset=128, shape=({COUNT}, {ROW})))", "c[i]"),
    "descriptor": ("rows.npy", "os.open(path, os.O_RDONLY)", f"os.pread(c, {ROW}, 128 + i * {ROW})"),
    "hdf5": ("rows.h5", "h5py.File(path)['rows']", "c[i]"),
    "chunked hdf5": ("chunks.h5", "h5py.File(path)['rows']", "c[i]"),
    "lmdb": ("rows.lmdb", "lmdb.open(path, readonly=True, lock=False, readahead=False)", "c.begin().get(b'%d' % i)"),
    "locked lmdb": ("rows.lmdb", "lmdb.open(path, readonly=True, readahead=False)", "c.begin().get(b'%d' % i)"),
    "arrow": (
        "rows.arrow",
        "pa.ipc.open_file(pa.py_buffer(advised(np.memmap(path, mode='r')))).read_all()",
        "c['row'][i].as_py()",
    ),
    "parquet": ("rows.parquet", "pq.ParquetFile(path)", "c.read_row_group(i)['row'][0].as_py()"),
    "zip": ("rows.zip", "zipfile.ZipFile(path)", "c.read(str(i))"),
}


def script(name, early, every=32, steps=None, loading=False):
    file, opening, reading = CONTAINERS[name]
    return f"""
        import functools, h5py, lmdb, mmap, zipfile, zlib, pyarrow as pa, pyarrow.parquet as pq
        path = ROOT + "/containers/{file}"

        def advised(array):  # or the kernel's reading round the first few rows would cover so small a file
            array._mmap.madvise(mmap.MADV_RANDOM)
            return array

        container = functools.cache(lambda: {opening})
        if {early}:
            container()

        def get(i):
            c = container()
            return zlib.crc32({reading})

        loader = DataLoader(Indexed(get), 2, shuffle=True)
        train(loader, steps={steps}, every={every}, loading={loading})
    """


def assert_the_engine_read_it(jobs):
    total = jobs.mount.stats().total
    assert total.bytes_by["gofetch"] >= 0.5 * COUNT * ROW, total
    assert total.job_bytes <= 0.3 * COUNT * ROW, total


@pytest.mark.parametrize("early", [True, False], ids=["opened before", "opened lazily"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_one_that_fits_is_fetched_whole(jobs, name, early):
    run = jobs.compare(script(name, early, loading=True))
    assert run.summary["notes"] == []
    assert_the_engine_read_it(jobs)
    assert jobs.mount.stats().total.bytes <= 1.35 * COUNT * ROW, "it was read twice"


@pytest.mark.parametrize("name", ["memmap", "descriptor", "hdf5", "chunked hdf5", "arrow", "parquet", "zip"])
def test_one_that_does_not_fit_is_warmed_by_range(jobs, name):
    run = jobs.compare(script(name, early=True, every=8), "--memory-size", "8MiB", "--cache-size", "0")
    assert run.summary["planned"] >= 0.9 * COUNT
    assert_the_engine_read_it(jobs)


def test_ranges_of_one_that_is_opened_lazily(jobs):
    jobs.compare(script("memmap", early=False, every=8), "--memory-size", "8MiB", "--cache-size", "0")
    assert_the_engine_read_it(jobs)


def test_one_that_neither_fits_nor_has_fixed_places_is_reported(jobs):
    run = jobs.compare(script("lmdb", early=True, steps=8), "--memory-size", "8MiB", "--cache-size", "0")
    assert len([line for line in run.own_lines if "data.mdb" in line and "does not fit" in line]) == 1
    assert run.summary["bytes_warmed"] < COUNT * ROW / 4


def test_finding_small_rows_does_not_read_them(jobs):
    body = """
        fd = os.open(ROOT + "/containers/rows.npy", os.O_RDONLY)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        train(DataLoader(Indexed(lambda i: os.pread(fd, 4096, i << 16)), 2, shuffle=True))
    """
    jobs.compare(body, "--memory-size", "8MiB", "--cache-size", "0")
    total = jobs.mount.stats().total
    assert total.job_bytes <= 0.15 * total.bytes, total


def test_one_that_is_mapped_anew_for_each_sample_is_not_read_over_and_over(jobs):
    """Each open makes the mount forget the file's pages."""
    body = """
        path = ROOT + "/containers/rows.npy"
        loader = DataLoader(Indexed(lambda i: np.array(np.load(path, mmap_mode="r")[i])), 2, shuffle=True)
        train(loader, every=32)
    """
    jobs.compare(body)
    total = jobs.mount.stats().total
    assert total.bytes_by["gofetch"] <= 2.2 * COUNT * ROW, total
