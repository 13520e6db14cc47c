"""A command's start is replayed ahead of its next run, and what has changed since is seen."""

import compileall
import gzip
import os
import shutil
import stat

import pytest

from harness import backdate, compiled
from slow_mount import ENGINE
from warming import ask, gofetch

MODULES = 80
# The pauses keep the engine ahead on a busy machine.
JOB = """
    import ctypes, importlib, sys, time, traceback
    sys.path.insert(0, sys.argv[1])
    time.sleep(1)
    library, total = ctypes.CDLL(sys.argv[1] + "/libanswer.so"), 0
    for number in range(int(sys.argv[2])):
        module = importlib.import_module(f"package.module{number}")
        total += module.VALUE
        time.sleep(0.01)
    print(total, library.answer(), module.__file__, module.__cached__)
    try:
        module.fail()
    except ZeroDivisionError:
        traceback.print_exc(file=sys.stdout)
"""


@pytest.fixture
def packages(tmp_path):
    (package := tmp_path / "lib/python3/site-packages/package").mkdir(parents=True)
    for number in range(MODULES):
        (package / f"module{number}.py").write_text(f"VALUE = {number:>4}\ndef fail():\n    1 / 0\n")
    compiled(package.parent, "libanswer.so", "int answer(void) { return 42; }", "-shared", "-fPIC")
    compileall.compile_dir(backdate(package.parent), quiet=1)
    backdate(package / "__pycache__")
    return package.parent


@pytest.fixture
def start(work, mount, packages):
    """Runs the same script on a cold mount, and gives the run and the mount's counts."""
    command, point = work.script(JOB, torch=False), work.path / "mounted"

    def run(modules=MODULES):
        slow = mount(packages, forget=False, read=0.002, no_ctime=True)
        point.unlink(missing_ok=True)
        point.symlink_to(slow.path)
        done = work.run([*command, point, modules])
        counts = slow.stats()
        assert done.stdout == work.plain([*command, point, modules]).stdout
        return done, counts

    return run


def test_a_second_start_is_served_and_sees_what_has_changed(work, start, packages):
    _, first = start()
    assert first.total.job_opens > MODULES
    (packages / "package/module5.py").write_text("VALUE = 5000\n")
    shutil.copy2(packages / "package/module9.py", packages / "package/module7.py")
    os.utime(packages / "package/module7.py", (1e9, 1e9))
    compileall.compile_file(packages / "package/module7.py", quiet=1)
    done, second = start(MODULES - 1)
    assert int(done.stdout.split()[0]) == sum(range(MODULES - 1)) + 4995 + 2
    assert second.total.job_opens < MODULES / 2 and done.summary["notes"] == [] and done.summary["opens"] == 0


def test_profiles_are_private_listed_and_cleared(work, start):
    start(3)
    (listed,), (path,) = ask(work, "cache", "profiles"), work.cache.glob("gofetch-1/profiles/*")
    assert "job1.py" in listed["command"] and listed["steps"] >= 3
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    path.write_bytes(path.read_bytes()[:-9])
    assert "profile of this command's last start was ignored" in "".join(start(3)[0].own_lines)
    assert "job1.py" in gofetch(work, "cache", "profiles").stdout
    gofetch(work, "cache", "clear")
    assert ask(work, "cache", "profiles") == []


def test_a_wrong_profile_costs_little(work, mount, tmp_path):
    (folder := tmp_path / "code").mkdir()
    for number in range(1500):
        (folder / f"{number}.py").write_text("")
    body = """
        import sys, time
        for number in range(int(sys.argv[2])):
            open(f"{sys.argv[1]}/{number}.py").close()
        time.sleep(1)
    """
    slow = mount(backdate(folder), forget=False, lookup=0, read=0)
    command = work.script(body, slow.path, torch=False)
    work.run([*command, 1500])
    assert ask(work, "cache", "profiles")[0]["steps"] >= 1000
    slow.reset()
    work.run([*command, 0])
    assert slow.stats().total.opens_by[ENGINE] <= 140


def test_a_starts_reads_of_still_data_are_fetched_ahead_of_the_next(work, mount, tmp_path):
    """Nothing but the last run tells the order. The young files might be another node's results."""
    (folder := tmp_path / "data").mkdir()
    for number in range(400):
        (folder / f"{number}.bin").write_text(str(number))
    backdate(folder)
    for number in range(20):
        (folder / f"{number}.json").write_text("young")
    body = """
        import sys, time, zlib
        names = [f"{number}.bin" for number in range(400)] + [f"{number}.json" for number in range(20)]
        text = ""
        for _ in range(200):
            name = names.pop(zlib.crc32(text.encode()) % len(names))
            print(text := open(f"{sys.argv[1]}/{name}").read())
            time.sleep(0.01)
    """
    command = work.script(body, mount(folder, no_ctime=True).path, torch=False)
    first = work.run(command)
    (stored,) = work.cache.glob("gofetch-1/profiles/*")
    text = gzip.decompress(stored.read_bytes())
    assert b".bin" in text and b".json" not in text
    shutil.rmtree(work.cache)
    stored.parent.mkdir(0o700, parents=True)
    stored.parent.parent.chmod(0o700)
    stored.write_bytes(gzip.compress(text))
    second = work.run([*command, "--another-argument"])
    guessed = [run.summary["guesses"]["markov"]["right"] for run in (first, second)]
    assert second.stdout == first.stdout and guessed[0] < 20 and guessed[1] > 60
    assert str(work.path) in ask(work, "cache", "profiles")[0]["command"].rpartition(" in ")[2]
