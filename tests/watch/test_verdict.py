"""Each job here is bound by one thing several times over, so that a busy machine does not change the answer."""

import pytest
from watching import bound_job

from harness import backdate, write_blobs

NFS = {"lookup": 0.002, "open": 0.002, "read": 0.004, "forget": False}
SMALL, LARGE = (64, 16384), (120, 100_000)
full = pytest.mark.full


@pytest.mark.parametrize(
    ("bound", "advice", "files", "delays", "job", "flags"),
    [
        ("latency", "--max-inflight", SMALL, {"read": 0.08}, "--step 0.001", ["--max-inflight", 2]),
        ("bandwidth", "gofetch warm", LARGE, {"read": 0.002, "mbps": 5}, "--step 0.001", []),
        ("decoding", "num_workers", SMALL, NFS, "--decode 0.02 --step 0.001 --workers 1", []),
        ("compute", None, SMALL, NFS, "--step 0.25", []),
        ("transfer", "fewer bytes", SMALL, NFS, "--step 0 --payload 4000000 --batch 4", []),
        pytest.param("bandwidth", "--max-bandwidth", LARGE, NFS, "", ["--max-bandwidth=4MB"], marks=full),
        pytest.param("bandwidth", "--cache-size", LARGE, {"mbps": 8}, "--epochs 3", ["--cache-size=4MB"], marks=full),
        pytest.param("decoding", "not for data files", SMALL, NFS, "--nap 0.05", [], marks=full),
        pytest.param(
            "decoding", "will not help", (256, 4096), NFS, "--decode 0.02 --workers 16 --step 0", [], marks=full
        ),
    ],
)
def test_the_verdict_names_what_binds_a_job(work, mount, blobs, bound, advice, files, delays, job, flags):
    run = work.run(bound_job(mount(blobs(*files), **delays).path, job), *flags)
    verdict = run.summary["verdict"]
    assert verdict["bound"] == bound, run.stderr
    assert f"gofetch: bound by {bound}: {verdict['evidence']}" in run.own_lines
    assert advice is None or any(advice in line for line in verdict["advice"])
    assert run.own_lines[-1] == "gofetch: next step: " + verdict["next_step"]


def test_observing_changes_nothing(work, mount, blobs):
    slow = mount(blobs(96), read=0.04)
    run = work.run(bound_job(slow.path, "--step 0.02"), "--observe")
    total = slow.stats().total
    assert (total.opens_by["gofetch"], total.bytes_by["gofetch"]) == (0, 0)
    assert 96 <= total.job_opens <= 96 + 16  # the scout tries a few samples
    assert not work.cache.exists()
    assert (run.summary["misses"], run.summary["opens"], run.summary["bytes_warmed"]) == (96, 96, 0)
    assert run.summary["verdict"]["bound"] == "latency" and run.summary["verdict"]["gain"] > 1.5
    assert any("with GoFetch it would take about" in line for line in run.own_lines)


@full
def test_observing_promises_nothing_on_a_full_link(work, mount, blobs):
    slow = mount(blobs(*LARGE), lookup=0, read=0.001, mbps=3)
    verdict = work.run(bound_job(slow.path, "--step 0.001"), "--observe").summary["verdict"]
    assert verdict["bound"] == "bandwidth" and verdict["gain"] < 1.5
    assert slow.stats().total.bytes_by["gofetch"] < 18 * 100_000


def test_the_hit_rate_agrees_with_the_mounts_own_counts(work, mount, tmp_path):
    """A third of the files are databases, which are never copied, so the mount sees the job open them."""
    data = write_blobs(tmp_path / "data", 240)
    for path in sorted(data.iterdir())[::3]:
        path.write_bytes(b"SQLite format 3\0" + path.read_bytes())
    slow = mount(backdate(data))
    command = bound_job(slow.path, "--step 0.01")
    first = work.run(command).summary
    assert (first["opens"], first["misses"]) == (240, 80)
    assert slow.stats().total.job_opens / 240 == pytest.approx(80 / 240, abs=0.02)

    # With the copies there, no open waits for a fetch, which is the one thing that the mount cannot see.
    slow.reset()
    second = work.run(command).summary
    assert second["hit_rate"] == pytest.approx(1 - slow.stats().total.job_opens / 240, abs=0.02)
    assert second["disk_hits"] == second["hits"] == 160 and second["distinct_files"] >= 239


@full
def test_ranks_add_up_and_share_one_clock(work, blobs):
    job = " ".join(map(str, bound_job(blobs(256), "--step 0.1 --workers 1")))
    summary = work.run(["sh", "-c", f"{job} & {job}; wait"]).summary
    assert (summary["batches"], summary["samples"], summary["epochs"]) == (64, 512, 2)
    assert summary["step_seconds"] >= 6.4 and 3.2 <= summary["loop_seconds"] <= summary["seconds"]
    assert summary["loop_seconds"] < summary["step_seconds"]
    assert summary["verdict"]["bound"] == "compute"
