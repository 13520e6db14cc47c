import gzip
import io
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from sim_tools import column, gofetch, mixed_trace, refusal, report, write_ids

from gofetch._runtime.program import find

IDS = mixed_trace(2000)


@pytest.fixture
def trace(tmp_path):
    return write_ids(tmp_path / "day.txt", IDS)


def test_the_report_has_a_row_for_each_policy_and_size(trace):
    rows = report("sim", trace, "--policy", "OPT,lru,S3-FIFO", "--capacity", "10,100")
    assert [(row["policy"], row["capacity"], row["requests"]) for row in rows] == [
        (policy, capacity, 2000) for policy in ("opt", "lru", "s3fifo") for capacity in (10, 100)
    ]
    assert rows[1]["misses"] < rows[0]["misses"] < rows[2]["misses"]
    assert str(rows[2]["misses"]) in gofetch("sim", trace, "--capacity", 10).stdout.decode()


def test_a_share_is_rounded_down_exactly(tmp_path):
    rows = report("sim", write_ids(tmp_path / "t", range(100)), "--policy", "lru", "--cache", "0.29,57%,0.019")
    assert [row["capacity"] for row in rows] == [29, 57, 1]


def saved(save, value, **options):
    content = io.BytesIO()
    save(*((content, value) if save is np.save else (value, content)), **options)
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, np.array(IDS, dtype=np.uint64) + np.uint64(2**63)),
        saved(np.save, np.array(IDS, dtype=">i4")),
        saved(np.save, np.array([np.array(IDS) % 7, np.array(IDS) // 7]).T),
        saved(torch.save, torch.tensor([5, *IDS], dtype=torch.int32)[1:]),
        saved(torch.save, torch.tensor(IDS, dtype=torch.float32), pickle_protocol=5),
    ],
    ids=["uint64", "big-endian", "pairs", "view", "float32"],
)
def test_files_from_numpy_and_pytorch_give_the_same_misses(trace, tmp_path, content):
    expected = report("sim", trace)
    (tmp_path / "other").write_bytes(content)
    assert report("sim", tmp_path / "other") == expected
    assert report("sim", "-", input=gzip.compress(content)) == expected


def meta_trace(dtype=torch.int64):
    lengths = torch.tensor([[3, 0], [5, 4]], dtype=torch.int32)
    indices = torch.tensor([1, 2, 1, 1, 2, 1, 2, 1, 2, 1, 4, 2], dtype=dtype)
    return indices, torch.tensor([0, 3, 3, 8, 12]), lengths


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_a_meta_trace_keeps_its_tables_apart_and_knows_its_pooling(tmp_path, dtype):
    (tmp_path / "fb.pt.gz").write_bytes(gzip.compress(saved(torch.save, meta_trace(dtype))))
    (row,) = report("sim", tmp_path / "fb.pt.gz", "--policy=lru", "--capacity=9", "--block-size=avg", "--out", tmp_path)
    assert (row["misses"], row["block_size"], row["lookups"], row["lookup_hit_ratio"]) == (5, 3, 4, 0.25)
    assert column(tmp_path / "fb_lru_miss.csv") == [1, 2, 0, 4, 5, 0, 0, 0, 0, 0, 7, 0]
    assert column(tmp_path / "fb_table_offsets.csv") == [0, 3]


def test_ground_truth_is_written_as_pandas_would(tmp_path):
    big = 2**64 - 1
    trace = write_ids(tmp_path / "t.csv", [big, 0, 5, 0, big, 5])
    done = gofetch("sim", trace, "--policy", "opt,lru,lfu", "--capacity", 2, "--out", tmp_path / "out")
    assert b"id 0 occurs" in done.stderr
    files = {path.name: path for path in (tmp_path / "out").iterdir()}
    assert files["t_cached_trace_opt.csv"].read_bytes() == b",0\n0,0\n1,0\n2,0\n3,1\n4,0\n5,1\n"
    assert {name: column(path) for name, path in files.items()} == {
        "t_cached_trace_opt.csv": [0, 0, 0, 1, 0, 1],
        "t_dataset_cache_miss_trace.csv": [big, 0, 5, 0, big, 0],
        "t_lru_cache.csv": [0, 0, 0, 1, 0, 0],
        "t_lru_miss.csv": [big, 0, 5, 0, big, 5],
        "t_lfu_cache.csv": [0, 0, 0, 1, 0, 0],
        "t_lfu_miss.csv": [big, 0, 5, 0, big, 5],
    }
    assert gofetch("sim", write_ids(trace, [1, 2]), "--capacity", 1, "--out", tmp_path).stderr == b""


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_bad_traces_are_refused_and_leave_nothing(tmp_path):
    whole = saved(torch.save, meta_trace())
    for content, reason in [
        (b"", "empty"),
        (b"1\n2\nthree\n", "line 3"),
        (whole[:-40], "truncated"),
        (gzip.compress(whole)[:-40], "truncated"),
        (saved(torch.save, MakesAFile(tmp_path / "ran")), "only plain data and tensors"),
        (saved(torch.save, meta_trace(), _use_new_zipfile_serialization=False), "before 1.6"),
        (saved(torch.save, torch.zeros(1, dtype=torch.int64).expand(10**12)), "larger than its storage"),
        (saved(torch.save, torch.arange(10)[::2]), "contiguous"),
    ]:
        (tmp_path / "bad").write_bytes(content)
        assert reason in refusal("sim", tmp_path / "bad", "--capacity", 1, "--out", tmp_path / "out")
        assert [path.name for path in tmp_path.iterdir()] == ["bad"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--capacity 0", "capacity of 0"),
        ("--cache 0", "capacity of 0"),
        ("--cache 0.0001", "capacity of 0"),
        ("--cache 500", "use --capacity"),
        ("--cache 0.2 --capacity 5", "either"),
        ("--policy lur", "unknown policy"),
        ("--policy learned", "--model"),
        ("--model missing.pt", "no such file"),
        ("--block-size -1", "neither"),
        ("--block-size avg", "no bags"),
        ("--warmup 1", "no request"),
        ("--confidence 0.5", "--prefetcher"),
        ("--cache 0.1,0.2 --out out", "one cache size"),
    ],
)
def test_bad_flags_are_refused(trace, flags, reason):
    assert reason in refusal("sim", trace, *flags.split(), cwd=trace.parent)


def test_a_failed_write_leaves_earlier_files_whole(trace, tmp_path):
    out = tmp_path / "out"
    report("sim", trace, "--capacity", 5, "--out", out)
    before = {path: path.read_bytes() for path in out.iterdir()}
    limit = len(before[out / "day_lru_cache.csv"]) + 10  # cache files fit, and miss files do not

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert "file too large" in refusal("sim", trace, "--capacity", 50, "--out", out, preexec_fn=limit_files)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_an_interrupt_leaves_no_files(tmp_path):
    np.save(tmp_path / "long.npy", np.arange(3_000_000) % 9999 + 1)
    out = tmp_path / "out"
    with subprocess.Popen([find(), "sim", tmp_path / "long.npy", "--out", out]) as process:
        while process.poll() is None and not list(out.glob(".*")):
            time.sleep(0.005)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert list(out.iterdir()) == []
