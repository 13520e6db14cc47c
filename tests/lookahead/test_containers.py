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
    "ragged arrow": (
        "ragged.arrow",
        "pa.ipc.open_stream(pa.py_buffer(advised(np.memmap(path, mode='r')))).read_all()",
        "c['row'][i].as_py()",
    ),
    "parquet": ("rows.parquet", "pq.ParquetFile(path)", "c.read_row_group(i)['row'][0].as_py()"),
    "zip": ("rows.zip", "zipfile.ZipFile(path)", "c.read(str(i))"),
}


def script(name, early, every=32, steps=None, loading=0):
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
    run = jobs.compare(script(name, early, loading=0.75 * COUNT * ROW))
    assert run.summary["notes"] == []
    assert_the_engine_read_it(jobs)
    assert jobs.mount.stats().total.bytes <= 1.35 * COUNT * ROW, "it was read twice"


@pytest.mark.parametrize("name", [name for name in CONTAINERS if name not in ("writable memmap", "locked lmdb")])
def test_one_that_does_not_fit_is_warmed_by_range(jobs, name):
    run = jobs.compare(script(name, early=True, every=8), "--memory-size", "8MiB", "--cache-size", "0")
    assert run.summary["planned"] >= (0.8 if "lmdb" in name else 0.9) * COUNT  # a few values are read to learn the way
    assert len([line for line in run.own_lines if CONTAINERS[name][0] in line and "does not fit" in line]) == 1
    assert_the_engine_read_it(jobs)


def test_ranges_of_one_that_is_opened_lazily(jobs):
    jobs.compare(script("memmap", early=False, every=8), "--memory-size", "8MiB", "--cache-size", "0")
    assert_the_engine_read_it(jobs)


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


RECORDS = """
    def get(i):
        with open(ROOT + "/stacks/%05d.bin" % (i % 4), "rb") as file:
            {before}
            file.seek(at)
            return file.read(20_000)[::100]

    train(DataLoader(Indexed(get), 2, shuffle=True), every=8)
"""
PLACES = {
    "fixed": "at = i // 4 * 600_000 + 1",
    "after a header": "at = int.from_bytes(file.read(2), 'little') + i // 4 * 600_000",
}


@pytest.mark.parametrize("place", PLACES)
def test_records_of_files_that_each_sample_opens_are_copied_as_ranges(jobs, place):
    """The mount forgets a file's pages at each open, and the files are larger than the cache."""
    run = jobs.compare(RECORDS.format(before=PLACES[place]), "--cache-size", "20MB")
    reads, total = run.summary["extents"], jobs.mount.stats().total
    assert reads["reads"] >= 0.8 * COUNT and reads["source_reads"] <= 0.25 * reads["reads"], reads
    assert total.bytes_by["gofetch"] <= 2 * COUNT * 20_000, total


def test_records_at_places_that_are_drawn_are_not_fetched_in_vain(jobs):
    run = jobs.compare(RECORDS.format(before="at = random.randrange(30_000_000)"), "--cache-size", "20MB")
    assert jobs.mount.stats().total.bytes_by["gofetch"] - run.summary["extents"]["bytes"] <= 0.25 * COUNT * 20_000
