"""IterableDatasets, which have no sampler to read."""

import os
import textwrap

import pytest
from corpus import COUNT, SHARDS

from harness import backdate

READERS = {
    "tar": """
        with tarfile.open(path, "r|") as tar:
            for member in tar:
                if member.name.endswith("png"):
                    yield zlib.crc32(tar.extractfile(member).read())
    """,
    "npz": "yield from np.load(path)['rows'][:, :8]",
    "npz with labels": """
        rows, labels = np.load(path)["rows"], pq.read_table(path.with_suffix(".parquet"))["x"].to_pylist()
        yield from zip(rows[:, :8], labels)
    """,
    "parquet": "yield from pq.read_table(path)['x'].to_pylist()",
}
LOOPS = {
    "list": "random.shuffle(paths)\nfor path in paths:",
    "filter": "for path in (path for n, path in enumerate(paths) if n % 12 != 1):",
    "indices": "for path in map(paths.__getitem__, np.random.permutation(len(paths))):",
}


def shards(suffix, loop="list"):
    return f"""
import tarfile, zlib, pyarrow.parquet as pq

class Shards(IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        paths = sorted(Path(ROOT, "shards").glob("*.{suffix.split()[0]}"))
        paths = paths[worker.id :: worker.num_workers] if worker else paths
{textwrap.indent(LOOPS[loop], " " * 8)}
{textwrap.indent(textwrap.dedent(READERS[suffix]), " " * 12)}
"""


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("suffix", READERS)
def test_shards_arrive_before_their_boundary(jobs, suffix, loop):
    jobs.planned(shards(suffix, loop) + "train(DataLoader(Shards(), 4))", opens=SHARDS - 2)


@pytest.mark.full
@pytest.mark.matrix
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_over_epochs_with_a_quarter_of_the_room(jobs, persistent):
    size = sum(path.stat().st_size for path in jobs.mount.source.glob("shards/*.tar"))
    loader = f"DataLoader(Shards(), 4, num_workers=2, persistent_workers={persistent}, multiprocessing_context='fork')"
    jobs.planned(shards("tar") + f"train({loader}, epochs=2, every=1)", "--cache-size", size // 4, opens=2 * SHARDS)
    assert jobs.mount.stats().total.bytes <= 2 * 1.2 * size


def test_small_files(jobs):
    jobs.planned("""
        from dataset_shapes import IMAGES, total

        class Files(IterableDataset):
            def __iter__(self):
                for path in random.sample(IMAGES, len(IMAGES)):
                    yield total(path), total(f"{ROOT}/masks/{Path(path).stem}_mask.png")

        train(DataLoader(Files(), 4))
    """)


def test_a_sampler_and_a_map_dataset_inside(jobs):
    """As detectron2 has it: endless, and each image is checked against its record."""
    jobs.planned("""
        import dataset_shapes

        class Stream(IterableDataset):
            dataset = dataset_shapes.first_file_checked_against_the_index()

            def __iter__(self):
                generator = torch.Generator().manual_seed(1)
                while True:
                    for i in torch.randperm(len(self.dataset), generator=generator).tolist():
                        yield self.dataset[i]

        train(DataLoader(Stream(), 4), steps=48)
    """)


def test_an_order_drawn_from_the_clock_behind_slow_decoding(jobs):
    """The first scout draws another order than the job. The second starts inside a shard, and must not decode it."""
    body = """
        import tarfile

        def opened(paths):
            random.SystemRandom().shuffle(paths)
            for path in paths:
                with open(path, "rb") as file:
                    yield file

        def members(files):
            for file in files:
                yield from (member.name for member in tarfile.open(fileobj=file, mode="r|"))

        def decode(name, job=os.getpid()):
            while os.getpid() != job:
                pass
            return name

        class Shards(IterableDataset):
            def __iter__(self):
                return map(decode, members(opened(sorted(Path(ROOT, "shards").glob("*.tar")))))

        names = []
        for batch in DataLoader(Shards(), 4):
            names += batch
            settle()
        print(sorted(names))
    """
    jobs.planned(body, opens=SHARDS)


def test_a_file_larger_than_the_budget_is_read_ahead_of_its_reader(jobs, mount, tmp_path):
    (folder := tmp_path / "large").mkdir()
    (folder / "records.bin").write_bytes(os.urandom(48 << 20))
    jobs.mount = mount(backdate(folder), read=0.002)
    body = """
        import zlib

        class Records(IterableDataset):
            def __iter__(self):
                with open(ROOT + "/records.bin", "rb") as file:
                    while record := file.read(1 << 18):
                        yield zlib.crc32(record)

        loop.train(DataLoader(Records(), 4), pause=0, each=lambda *_: settle(anew=True))
    """
    jobs.compare(body, "--cache-size", "16MiB", "--memory-size", "32MiB")
    total = jobs.mount.stats().total
    assert total.job_bytes <= 0.25 * total.bytes, total


@pytest.mark.full
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("seeding", ["detshuffle=True, seed=1", ""], ids=["seeded", "by the clock"])
def test_webdataset(jobs, workers, seeding):
    size = sum(path.stat().st_size for path in jobs.mount.source.glob("shards/*.tar"))
    body = f"""
        import webdataset as wds
        shards = wds.WebDataset(ROOT + "/shards/{{00..23}}.tar", shardshuffle=100, {seeding})
        dataset = shards.shuffle(4).decode("rgb8").to_tuple("cls", "png")
        loader = wds.WebLoader(dataset, batch_size=2, num_workers={workers}, prefetch_factor={1 if workers else None})
        for epoch in range(2):
            seen = []
            for labels, images in loader:
                seen += zip(labels.tolist(), images.sum((1, 2, 3)).tolist())
                settle()
            assert len(seen) == {COUNT}
            print(sorted(seen))
    """
    jobs.planned(body, "--cache-size", size // 3, opens=2 * SHARDS)


def test_a_scout_that_polls_for_a_thread_of_the_jobs_ends(jobs):
    body = """
        import threading
        class Downloaded(IterableDataset):
            def __iter__(self):
                ready = threading.Event()
                threading.Thread(target=ready.set).start()
                while not ready.is_set():
                    time.sleep(0.001)
                yield from Path(ROOT, "blobs", "00000.bin").read_bytes()[:4]
        batches = iter(DataLoader(Downloaded(), 2))
        print(next(batches))
        def seconds_used(pid):
            return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13])) / 100
        while alive := scouts():
            with contextlib.suppress(OSError):
                assert seconds_used(alive[0]) < 5
    """
    jobs.compare(body)
