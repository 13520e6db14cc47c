"""What a bucket is asked for, behind real rclone and real s3fs, with GoFetch and without. Nothing here is timed."""

import itertools
import os
import random
import subprocess
import time

import pytest

from bucket_mount import BUCKET, CLIENTS, bucket_mount
from harness import TIMEOUT, environment, write_blobs
from s3_server import serve

MB = 1_000_000
WHOLE = {"small": (96, 4096), "medium": (10, 4 * MB), "shards": (6, 10 * MB)}
"""The datasets that are read whole, as a count of files and their size. Together they fit the cache."""
LARGE_FILES, LARGE_SIZE, RECORDS, RECORD = 24, 32 * MB, 24, 16384
CACHE = "150MB"
LEAST_LANE = 512 << 10

JOB = f"""
    def paths(dataset):
        return Blobs(os.path.join(ROOT, dataset)).files

    class Shards(IterableDataset):
        def __iter__(self):
            for path in paths("shards")[get_worker_info().id :: 2]:
                with open(path, "rb") as file:
                    while record := file.read(1 << 20):
                        yield hashlib.sha256(record).hexdigest()

    class Records(Dataset):
        files = paths("large")

        def __len__(self):
            return {RECORDS}

        def __getitem__(self, i):
            with open(self.files[i % len(self.files)], "rb") as file:
                file.seek((i + 1) * {MB})
                return hashlib.sha256(file.read({RECORD})).hexdigest()

    train(DataLoader(Blobs(ROOT + "/small"), batch_size=8, shuffle=True, num_workers=2), epochs=2)
    train(DataLoader(Blobs(ROOT + "/medium"), batch_size=2, shuffle=True, num_workers=2), epochs=2)
    train(DataLoader(Shards(), batch_size=8, num_workers=2), epochs=2)
    train(DataLoader(Records(), batch_size=2, shuffle=True, num_workers=2))
"""


def age(folder):
    """Makes the files look long finished."""
    last_week = time.time() - 7 * 86400
    for path in folder.rglob("*"):
        os.utime(path, (last_week, last_week))


def write_records(folder):
    """Sparse files that hold only the records that the job reads."""
    folder.mkdir(parents=True)
    draw = random.Random(0)
    for i in range(RECORDS):
        with (folder / f"{i % LARGE_FILES:05d}.bin").open("wb") as file:
            file.truncate(LARGE_SIZE)
            file.seek((i + 1) * MB)
            file.write(draw.randbytes(RECORD))


@pytest.fixture
def bucket(tmp_path):
    """A folder, and the URL of the server whose bucket it is."""
    folder = tmp_path / "server" / BUCKET
    folder.mkdir(parents=True)
    with serve(folder.parent, "--etag-hash=") as env:
        yield folder, env["AWS_ENDPOINT_URL"]


@pytest.mark.parametrize("client", CLIENTS)
def test_files_are_fetched_once_and_records_are_left_to_the_job(work, bucket, client):
    folder, url = bucket
    for name, (count, size) in WHOLE.items():
        write_blobs(folder / name, count, size)
    write_records(folder / "large")
    age(folder)
    with bucket_mount(client, url, work.path / "plain") as proxy:
        expected, plain = work.plain(work.script(JOB, work.path / "plain")), proxy.traffic
    with bucket_mount(client, url, work.path / "served") as proxy:
        run, served = work.run(work.script(JOB, work.path / "served"), "--cache-size", CACHE), proxy.traffic

    assert run.stdout == expected.stdout != ""
    report = "\n".join(f"{name}: {plain[name]} plainly, {served[name]} under GoFetch" for name in [*WHOLE, "large"])
    print(report)
    for name, (count, size) in WHOLE.items():
        assert plain[name].bytes >= 2 * count * size, report  # each epoch reads the bucket
        assert count * size <= served[name].bytes <= 1.5 * count * size, report
        assert served[name].gets <= plain[name].gets, report
        # Each lane opens the file, for which s3fs sends a HEAD.
        assert served[name].lookups <= 2 * plain[name].lookups + count * (1 + size // LEAST_LANE), report
    assert served["large"].bytes <= 2 * plain["large"].bytes + 64 * MB < LARGE_FILES * LARGE_SIZE, report
    assert served["large"].gets <= 2 * plain["large"].gets + LARGE_FILES, report


def test_a_shard_that_gets_no_copy_is_read_by_the_job_alone(work, bucket):
    folder, url = bucket
    age(write_blobs(folder / "shards", 1, 12 * MB))
    job = """
        class Shard(IterableDataset):
            def __iter__(self):
                with open(ROOT + "/shards/00000.bin", "rb") as file:
                    while record := file.read(1 << 20):
                        time.sleep(0.05)  # so that the scout gets to the file while it is being read
                        yield hashlib.sha256(record).hexdigest()

        train(DataLoader(Shard(), batch_size=2, num_workers=1))
    """
    with bucket_mount("rclone", url, work.path / "served") as proxy:
        run = work.run(work.script(job, work.path / "served"), "--cache-size", "8MB")

    assert run.summary["planned"] == 1
    assert (proxy.traffic["shards"].gets, proxy.traffic["shards"].bytes) == (1, 12 * MB)


THROTTLED_JOB = """
    from announced import *

    def read(paths):
        for path in paths:
            try:
                print(path.name, path.read_bytes().hex())
            except OSError as error:
                print(path.name, type(error).__name__, error.errno)

    paths = [ROOT / "small" / f"{i:05d}.bin" for i in range(int(sys.argv[2]))]
    gofetch.announce(paths)
    read(paths[:2])
    pause()
    read(paths[:40])
"""


# rclone backs off for over a minute before it fails a read.
@pytest.mark.parametrize(("client", "status"), [("s3fs", 503), pytest.param("rclone", 429, marks=pytest.mark.full)])
def test_a_bucket_that_throttles_is_left_alone(work, bucket, client, status):
    folder, url = bucket
    planned = 600
    age(write_blobs(folder / "small", planned, 16))

    def observe(name, prefix):
        """The job's lines, and the requests that were refused. The bucket recovers when the job pauses."""
        with bucket_mount(client, url, work.path / name) as proxy:
            proxy.refusal = status
            command = [*prefix, *work.script(THROTTLED_JOB, work.path / name, planned, torch=False)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with subprocess.Popen(command, env=environment(), **pipes) as job:
                lines = list(itertools.takewhile(lambda line: line != "paused\n", job.stdout))
                refused, proxy.refusal = proxy.traffic["small"].gets, None
                lines += job.communicate("\n", timeout=TIMEOUT)[0].splitlines()
        return lines, refused

    expected, plain = observe("plain", [])
    lines, served = observe("served", work.prefix("--quiet"))
    assert [line for line in expected if "Error" in line] == expected[:2] and len(expected) == 42
    assert lines == expected
    assert served <= planned / 4 * plain / 2
