import random
import re

import pytest
from gateway import gateway


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with gateway(tmp_path_factory.mktemp("server") / "store") as made:
        yield made


@pytest.fixture
def store(server):
    """A bucket with 96 small objects below set/."""
    server.reset()
    draw = random.Random(0)
    for i in range(96):
        server.put(f"set/{i:03d}.bin", draw.randbytes(3000 + i))
    return server


@pytest.fixture
def compare(work, store):
    """Runs a script plainly and under GoFetch, and demands equal output. The store keeps the second run's requests."""

    def run(body, *flags, torch=False, env=None):
        command, env = work.script(body, torch=torch), store.env | (env or {})
        expected = work.plain(command, env=env)
        plain_bytes = store.bytes_sent
        store.requests.clear()
        log = work.path / "log"
        got = work.run(command, *flags, env=env | {"GOFETCH_LOG": str(log)})
        for ours, theirs in zip(got.stdout.splitlines(), expected.stdout.splitlines() or [None], strict=True):
            assert ours == theirs
        assert got.job_stderr == expected.stderr
        assert re.findall("level=WARN.*|the dataset could not be run.*", log.read_text()) == []
        got.plain_bytes = plain_bytes
        return got

    return run
