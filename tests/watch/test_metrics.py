import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import socket
import struct
import subprocess
import termios
import urllib.request

import pyte
import pytest
from prometheus_client.parser import text_string_to_metric_families
from watching import AWKWARD, AWKWARD_SHOWN, announcing, rows

from harness import GOFETCH, REPOSITORY, environment, wait_until

COUNT = 96


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def announced_url(process):
    return process.stderr.readline().removeprefix("gofetch: metrics are at ").strip()


def test_prometheus_and_csv_tell_what_the_summary_does(work, mount, blobs):
    slow, table = mount(blobs(COUNT), read=0.05), work.path / "metrics.csv"
    flags = "--metrics-listen", 0, "--metrics-csv", table, "--metrics-interval", "100ms"
    with work.start(announcing(work, slow.path), *flags) as job:
        url = announced_url(job.process)
        assert url.startswith("http://127.0.0.1:")
        job.expect("read")
        wait_until(lambda: scrape(url)["gofetch_plan_right_total",] > COUNT / 2)
        # An engine's successor goes on with the same counts, at the same port.
        os.kill(work.engines()[0]["pid"], signal.SIGKILL)
        wait_until(lambda: scrape(url)["gofetch_engine_restarts_total",] == 1)
        seen = scrape(url)
        job.resume()
        summary = job.finish().summary

    assert seen["gofetch_opens_total",] == summary["opens"] == COUNT
    assert seen["gofetch_hit_rate", "run"] == summary["hit_rate"]
    assert seen["gofetch_plan_accuracy", "run"] == summary["plan_accuracy"] > 0.9
    assert seen["gofetch_fetch_seconds_count",] == seen["gofetch_fetch_seconds_bucket", "+Inf"] > COUNT / 2
    assert seen["gofetch_fetch_seconds_bucket", "0.03125"] <= summary["misses"]  # those may have been in memory
    assert 0.04 <= summary["fetch_p50_seconds"] <= summary["fetch_p99_seconds"]

    windows = rows(table)
    assert len(windows) >= 4 and {row["version"] for row in windows} == {"1"}
    for key in "opens", "hits", "late", "bytes_fetched", "fetches":
        assert sum(int(row[key]) for row in windows) == summary[key]
    assert float(windows[-1]["total_hit_rate"]) == pytest.approx(summary["hit_rate"], abs=1e-5)
    manual = (REPOSITORY / "docs" / "metrics.md").read_text()
    parts = ("total_", "guesses_", "shared_", "decoded_")
    assert [name for name in windows[0] if not name.startswith(parts) and f"`{name}`" not in manual] == []


def test_no_port_is_open_unless_asked_for(work):
    with work.start(["sh", "-c", "echo up; read line"]) as job:
        job.expect("up")
        folders = [f"/proc/{pid}/fd" for pid in (job.process.pid, wait_until(work.engines)[0]["pid"])]
        held = set()
        for link in (f"{folder}/{fd}" for folder in folders for fd in os.listdir(folder)):
            with contextlib.suppress(FileNotFoundError):  # it has just been closed
                held.add(os.readlink(link))
        with open("/proc/net/tcp") as table:
            assert any(name.startswith("socket:") for name in held)
            assert not held & {f"socket:[{line.split()[9]}]" for line in table}


def test_a_daemon_serves_its_metrics(work):
    command = [GOFETCH, "daemon", "--socket", work.path / "d.sock", "--cache-size=0", "--metrics-listen=0"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as daemon:
        try:
            assert scrape(announced_url(daemon))["gofetch_opens_total",] == 0
        finally:
            daemon.terminate()


def test_bad_settings_are_refused_before_the_job_starts(work):
    earlier = work.path / "earlier.csv"
    earlier.write_text("kept")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            (["--metrics-listen", taken.getsockname()[1]], "another port"),
            (["--metrics-listen", "http://x"], "not an address"),
            (["--metrics-interval", "1ms"], "from 100ms"),
            (["--report", work.path / "missing" / "r.html"], "cannot write the report"),
            (["--report", earlier], "would both be written"),
            (["--observe", "--daemon", "d.sock"], "leave out --daemon"),
        ]:
            run = work.run(["echo", "ran"], "--metrics-csv", earlier, *flags, check=False)
            assert (run.status, run.stdout) == (1, "") and cause in run.stderr
    assert work.run(["no-such-program"], "--metrics-csv", earlier, check=False).status == 127
    assert earlier.read_text() == "kept"


def test_a_full_disk_costs_a_line_and_not_the_job(work):
    run = work.run(["sh", "-c", "exit 7"], "--metrics-csv", "/dev/full", check=False)
    assert run.status == 7 and "the metrics were not all written" in run.stderr


def test_a_killed_run_leaves_whole_rows_and_the_earlier_summary(work):
    table, summary = work.path / "m.csv", work.path / "s.json"
    summary.write_text("earlier")
    flags = "--metrics-csv", table, "--metrics-interval=100ms", "--summary", summary
    with work.start(["sh", "-c", "read line"], *flags):
        wait_until(lambda: table.exists() and len(rows(table)) >= 3)
    assert summary.read_text() == "earlier"
    assert all(row["command"] == "sh -c read line" for row in rows(table))
    work.plain([GOFETCH, "report", table])


def test_gpu_use_comes_from_the_jobs_own_gpus(work, blobs, mount):
    """No GPU is needed: a script answers as nvidia-smi does."""
    smi = work.path / "nvidia-smi"
    smi.write_text(
        "#!/bin/sh\nprintf '0, GPU-aa, 10, 100\\n1, GPU-bb, 80, 2048\\n2, GPU-cc, [N/A], 1\\n'\nexec sleep 100\n"
    )
    smi.chmod(0o755)
    env = environment(PATH=f"{work.path}:{os.environ['PATH']}", CUDA_VISIBLE_DEVICES="1,2")
    with work.start(announcing(work, mount(blobs(COUNT)).path), env=env) as job:
        job.expect("read")
        wait_until(lambda: work.engines()[0]["gpu_readings"])
        job.resume()
        summary = job.finish().summary
    assert (summary["gpu_use"], summary["gpu_memory_bytes"]) == (0.8, 2 << 30)


@pytest.fixture
def awkward_job(work, mount, blobs):
    """A running job whose command starts with AWKWARD, and which has read its files."""
    python, *arguments = announcing(work, mount(blobs(COUNT)).path)
    (work.path / AWKWARD).write_text(f'#!/bin/sh\nexec {python} "$@"\n')
    (work.path / AWKWARD).chmod(0o755)
    env = environment(PATH=f"{work.path}:{os.environ['PATH']}")
    with work.start([AWKWARD, *arguments], "--metrics-csv", work.path / "m.csv", env=env) as job:
        job.expect("read")
        yield job


def test_a_path_stays_text_in_csv_and_pipes(work, awkward_job):
    top = [GOFETCH, "top", "--cache-dir", work.cache, "--interval=100ms"]
    assert AWKWARD_SHOWN in work.plain(top).stdout
    (engine,) = json.loads(work.plain([*top, "--json"]).stdout)
    assert engine["command"].startswith(AWKWARD) and (engine["opens"], engine["window"]["opens"]) == (COUNT, 0)
    awkward_job.resume()
    awkward_job.finish()
    assert rows(work.path / "m.csv")[-1]["command"].startswith("'" + AWKWARD_SHOWN)
    refused = work.plain([GOFETCH, "report", AWKWARD], check=False)
    assert AWKWARD_SHOWN in refused.stderr and refused.stderr.count("\n") == 1


def test_top_draws_on_a_terminal_and_gives_it_back(work, awkward_job):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    before, screen = termios.tcgetattr(theirs), pyte.Screen(100, 24)
    stream = pyte.ByteStream(screen)

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            stream.feed(os.read(ours, 1 << 16))
        return any(text in line for line in screen.display)

    command = [GOFETCH, "top", "--cache-dir", work.cache, "--interval=100ms"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment(TERM="xterm")) as top:
        try:
            wait_until(lambda: shows("opens/s") and shows(AWKWARD_SHOWN[:40]))
            assert {cell.fg for line in screen.buffer.values() for cell in line.values()} == {"default"}
            awkward_job.resume()
            wait_until(lambda: shows("No job is running"))
            os.write(ours, b"q")
            assert top.wait(30) == 0
        finally:
            top.kill()
    assert termios.tcgetattr(theirs) == before


def test_run_writes_nothing_to_the_jobs_terminal(work):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    subprocess.run([*work.prefix("--quiet"), "printf", "job"], **streams, env=environment(TERM="xterm"), check=True)
    assert os.read(ours, 1024) == b"job"
