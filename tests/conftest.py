import contextlib
import itertools
import signal

import pytest

from harness import Workspace
from scene import set_scene
from slow_mount import slow_mount


def pytest_configure():
    # Jobs would inherit signals that nohup or a shell's & has set to be ignored.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def scene():
    with set_scene() as made:
        yield made


@pytest.fixture
def mount(tmp_path):
    """Mounts a folder, cold and slowed like an object store unless told otherwise, until the test ends."""
    numbers = itertools.count()
    with contextlib.ExitStack() as mounts:

        def make(source, **options):
            options = {"lookup": 0.002, "read": 0.01, "forget": True, **options}
            return mounts.enter_context(slow_mount(source, tmp_path / f"mount{next(numbers)}", **options))

        yield make
