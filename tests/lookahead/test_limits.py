"""A scout leaves the job its memory and its tasks."""

import contextlib
import os
from pathlib import Path

import pytest
from corpus import COUNT

from gofetch._lookahead import limits
from harness import wait_until

MIB = 1 << 20
LIMIT_FILES = {"memory": ("memory.max", "memory.limit_in_bytes"), "pids": ("pids.max",)}

# The job alone joins the cgroup. A scout of `spinning` would stay for half a minute.
JOINING = """
Path(os.environ["GROUP"], "cgroup.procs").write_text(str(os.getpid()))
inner, job = blobs(), os.getpid()

def spinning(i):
    while os.getpid() != job:
        pass
    return inner[i]
"""


@pytest.fixture
def limited(jobs):
    """Runs a script under GoFetch, in a new cgroup below this process's own."""

    def run(controller, limit, body):
        folder = _new_cgroup(controller, limit, cleanup)
        return jobs.work.run([*jobs.command(JOINING + body), jobs.mount.path], env={"GROUP": str(folder)})

    with contextlib.ExitStack() as cleanup:
        yield run


def _new_cgroup(controller, limit, cleanup):
    membership, mounts = (Path("/proc/self", name).read_text() for name in ("cgroup", "mountinfo"))
    for own in map(Path, limits.cgroup_folders(membership, mounts)):
        if str(os.getpid()) in (own / "cgroup.procs").read_text().split():
            folder = own / f"gofetch-test-{os.getpid()}"
            with contextlib.suppress(OSError):
                folder.mkdir()
                cleanup.callback(wait_until, lambda folder=folder: _removed(folder))
            for name in LIMIT_FILES[controller]:
                if (folder / name).exists():
                    (folder / name).write_text(str(limit))
                    return folder
    pytest.skip(f"this needs the right to make a {controller} cgroup")


def _removed(folder):
    with contextlib.suppress(OSError):
        folder.rmdir()
    return not folder.exists()


def near(run, resource):
    return [note for note in run.summary["notes"] if f"its limit on {resource}" in note]


def test_a_job_that_memory_could_not_hold_twice_is_planned_with_no_scout(limited):
    body = """
state = torch.ones(200 << 20, dtype=torch.uint8)
for step, batch in enumerate(DataLoader(inner, 4, shuffle=True)):
    assert not scouts()
    if step < 2:
        state += 1
        settle()
"""
    run = limited("memory", 384 * MIB, body)
    assert near(run, "memory")
    assert run.summary["hits"] >= 0.85 * COUNT


def test_memory_that_the_job_shares_with_its_workers_does_not_keep_a_scout_away(limited):
    body = """
state = torch.ones(300 << 20, dtype=torch.uint8)
train(DataLoader(Indexed(lambda i: inner[i]), 2, shuffle=True, num_workers=1), every=16)
"""
    run = limited("memory", 576 * MIB, body)
    assert run.summary["notes"] == []
    assert run.summary["hits"] >= 0.85 * COUNT


GROWING = {
    "memory": (
        "memory",
        384 * MIB,
        "(used,) = (p for p in Path(os.environ['GROUP']).iterdir() if p.suffix in ('.current', '.usage_in_bytes')\n"
        "           and p.stem == 'memory')\n"
        "while scouts() and int(used.read_text()) < 376 << 20: held.append(b'x' * (2 << 20))",
    ),
    "tasks": (
        "pids",
        64,
        "while scouts() and int(Path(os.environ['GROUP'], 'pids.current').read_text()) < 60:\n"
        "    threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    ),
}


@pytest.mark.parametrize("resource", GROWING)
def test_a_scout_is_ended_when_the_job_nears_its_limit(limited, resource):
    controller, limit, grow = GROWING[resource]
    body = f"""
import threading
held, batches = [], iter(DataLoader(Indexed(spinning), 4))
next(batches)
assert scouts()
{grow}
while scouts():
    time.sleep(0.01)
held.clear()
next(batches)
"""
    assert near(limited(controller, limit, body), resource)


def test_a_job_that_is_short_of_tasks_is_planned_with_no_scout(limited):
    run = limited("pids", 10, "next(batches := iter(DataLoader(inner, 4, shuffle=True)))\nassert not scouts()\n")
    assert near(run, "tasks")


def test_a_users_limit_on_tasks_counts_too(jobs):
    run = jobs.compare("""
        import resource
        before = resource.getrlimit(resource.RLIMIT_NPROC)
        resource.setrlimit(resource.RLIMIT_NPROC, (8, before[1]))
        absorb(next(batches := iter(DataLoader(blobs(), 4, shuffle=True))))
        resource.setrlimit(resource.RLIMIT_NPROC, before)
        train(batches, every=16)
    """)
    assert near(run, "tasks")
    assert run.summary["hits"] >= 0.85 * COUNT


def test_the_gauges_of_a_cgroup_of_version_2(tmp_path):
    stat = f"anon 1\nactive_file {100 * MIB}\ninactive_file {200 * MIB}\nslab_reclaimable {MIB}\n"
    files = {"memory.max": "max", "memory.high": 2000 * MIB, "memory.current": 1500 * MIB, "memory.stat": stat}
    for name, text in {**files, "pids.max": 100, "pids.current": 30}.items():
        (tmp_path / name).write_text(f"{text}\n")
    rooms = {limit.resource: limit.room() for limit in limits.of_cgroup(str(tmp_path), 0)}
    assert rooms == {"memory": (2000 - 100 - 1500 + 301) * MIB, "tasks": 100 - 12 - 30}


@pytest.mark.parametrize(
    "membership, root, expected",
    [
        ("0::/slurm/job", "/", ["/cg/slurm/job", "/cg/slurm", "/cg"]),
        ("0::/pods/a/main", "/pods/a", ["/cg/main", "/cg"]),
        ("0::/pods/ab", "/pods/a", ["/cg"]),
        ("0::/../other", "/", ["/cg"]),
    ],
)
def test_a_cgroups_ancestors_count_as_far_as_they_are_mounted(membership, root, expected):
    assert limits.cgroup_folders(membership, f"30 20 0:26 {root} /cg rw - cgroup2 cgroup2 rw\n") == expected
