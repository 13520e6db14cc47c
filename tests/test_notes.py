"""When GoFetch stops a tactic, the printed summary has one line that says why."""

import pytest

from harness import wait_until, write_blobs

CROWD = """
from announced import *
from gofetch._runtime import native

native.attach()
for number in range(100):
    native.note(f"something went wrong: case {number}")
"""


def lines_with(run, words):
    return [line for line in run.own_lines if words in line]


def noted(work, words):
    return any(words in note for engine in work.engines() for note in engine["notes"])


@pytest.fixture
def slow(mount, tmp_path):
    return mount(write_blobs(tmp_path / "data", 64), ttl=0)


def test_a_failing_source_is_reported_among_many_other_notes(work, slow):
    slow.break_reads("eio")
    with work.start(work.script(CROWD + "gofetch.announce(ROOT.iterdir())\npause()", slow.path, torch=False)) as job:
        job.expect("paused")
        wait_until(lambda: noted(work, "is sent fewer requests"))
        job.resume()
        run = job.finish()
    (line,) = lines_with(run, "is sent fewer requests")
    assert str(slow.path) in line and "input/output error" in line
    assert len(lines_with(run, "something went wrong")) == 2


def test_files_that_change_are_reported_among_many_other_notes(work, slow):
    body = CROWD + 'path = cached("00000.bin")\npause()\nprint(path.read_text())'
    with work.start(work.script(body, slow.path, torch=False), "--revalidate", 0) as job:
        job.expect("paused")
        (slow.source / "00000.bin").write_text("new")
        job.resume()
        run = job.finish()
    assert run.stdout == "new\n"
    assert len(lines_with(run, f'files in "{slow.path}" changed during the run')) == 1
