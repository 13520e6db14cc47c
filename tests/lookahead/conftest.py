import os
import subprocess
import sys
import tempfile
import textwrap

import corpus
import pytest

from harness import REPOSITORY, environment

PREIMPORTED = REPOSITORY / "tests" / "jobs" / "preimported.py"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return corpus.write(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def preimported():
    """The command that stands in for `python`, with torch and the readers imported already."""
    variables = environment(LD_PRELOAD=str(REPOSITORY / "python" / "gofetch" / "libgofetch.so"))
    with tempfile.TemporaryDirectory() as folder:
        address, pipe = os.path.join(folder, "socket"), subprocess.PIPE
        command = [sys.executable, PREIMPORTED, "serve", address]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables) as server:
            assert server.stdout.readline() == b"ready\n"
            yield [sys.executable, "-IS", PREIMPORTED, "run", address]


class Jobs:
    """Runs scripts that start with tests/jobs/paced.py, on the corpus."""

    def __init__(self, work, mount, python):
        self.work, self.mount, self._python = work, mount, python

    def command(self, body, python=None):
        script = self.work.script("from paced import *\n" + textwrap.dedent(body), torch=False)[1]
        return [*(python or self._python()), script]

    def compare(self, body, *flags, python=None, **options):
        """Runs a script plainly on local files and under GoFetch on the mount, and demands equal output."""
        command = self.command(body, python)
        self.plain = self.work.plain([*command, self.mount.source], **options)
        run = self.work.run([*command, self.mount.path], *flags, **options)
        assert run.stdout == self.plain.stdout != ""
        return run

    def planned(self, body, *flags, opens=corpus.COUNT, share=0.85, **options):
        """Also demands that the job's opens found their data local, and that no fallback brought it there."""
        run = self.compare(body, *flags, **options)
        counts = str({key: run.summary[key] for key in ("opens", "hits", "planned", "planned_unread", "notes")})
        assert run.summary["notes"] == [], counts
        assert run.summary["opens"] >= opens, counts
        assert run.summary["hits"] >= share * run.summary["opens"], counts
        return run


@pytest.fixture
def jobs(work, mount, source, request):
    return Jobs(work, mount(source, lookup=0.001, read=0.002), lambda: request.getfixturevalue("preimported"))


@pytest.fixture(scope="session")
def thousand(tmp_path_factory):
    return corpus.write_thousand(tmp_path_factory.mktemp("thousand"))


@pytest.fixture
def far_jobs(work, mount, thousand, request):
    """Jobs on a mount that is slow enough for a wait to show on a busy machine."""
    return Jobs(work, mount(thousand, lookup=0.001, read=0.02), lambda: request.getfixturevalue("preimported"))
