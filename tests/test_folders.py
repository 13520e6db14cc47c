"""Folders are listed ahead of a walk, and listings answer for the mount only while they are right."""

import hashlib
import os
import textwrap
import time

import pytest

from harness import backdate, compiled, wait_until
from slow_mount import ENGINE

KINDS, PARTS = 30, 4
FOLDERS = KINDS * (PARTS + 1)
LONG_AGO = 1e9, 1e9

# The pauses keep the engine ahead on a busy machine.
PREAMBLE = """
import glob, os, pathlib, sys, time
root = sys.argv[1]
def pace():
    time.sleep(0.01 * ("GOFETCH_BOARD" in os.environ))
"""


def age(root):
    for folder, _, _ in os.walk(backdate(root)):
        os.utime(folder, LONG_AGO)
    return root


def token(i):
    return hashlib.md5(b"%d" % i).hexdigest()[:8]


@pytest.fixture
def tree(tmp_path):
    for kind in range(KINDS):
        for part in range(PARTS):
            (folder := tmp_path / "tree" / token(kind) / token(part)).mkdir(parents=True)
            (folder / "a.jpg").write_bytes(b"a")
            (folder / os.fsdecode(b"\xff\n.jpg")).write_bytes(b"b")
        (folder / "loop").symlink_to("..")
    return age(tmp_path / "tree")


def job(work, body, root):
    return work.script(PREAMBLE + textwrap.dedent(body), root, torch=False)


WALKS = {
    "os.walk": "for step in os.walk(root): pace(); print(ascii(step))",
    "sorted": "for top, below, names in os.walk(root): below.sort(); pace(); print(top, ascii(names))",
    "os.fwalk": "for *step, fd in os.fwalk(root): pace(); print(ascii(step), os.fstat(fd).st_ino)",
    "glob": "for name in glob.iglob(root + '/*/*/*.jpg'): pace(); print(ascii(name))",
    "a stack": """
        left = [root]
        while left:
            pace()
            for entry in os.scandir(left.pop()):
                print(ascii(entry.path), entry.inode(), entry.is_symlink())
                left += [entry.path] * entry.is_dir(follow_symlinks=False)
    """,
}


@pytest.mark.parametrize("walk", WALKS)
def test_a_walk_is_given_the_mounts_own_entries(work, mount, tree, walk):
    command = job(work, WALKS[walk], mount(tree, no_ctime=True).path)
    run = work.run(command)
    assert run.stdout == work.plain(command).stdout != ""
    assert run.summary["folders"]["served"] > 0.6 * FOLDERS and run.summary["folders"]["listed"] <= FOLDERS + 1


def test_a_walk_may_delete_what_it_finds(work, mount, tree):
    body = """
        import shutil
        for name in sorted(os.listdir(root)):
            pace()
            shutil.rmtree(f"{root}/{name}")
        print(os.listdir(root))
    """
    run = work.run(job(work, body, mount(tree, no_ctime=True).path))
    assert run.stdout == "[]\n" and run.summary["folders"]["served"] > 0


def test_one_folder_of_a_tree_does_not_cost_the_rest(work, mount, tree):
    body = f"""
        for folder in root, root + "/{token(3)}", root + "/{token(3)}/{token(1)}":
            os.listdir(folder)
            time.sleep(0.2)
    """
    assert work.run(job(work, body, mount(tree, no_ctime=True).path)).summary["folders"]["listed"] == 0


def test_a_young_folder_is_read_from_the_mount(work, mount, tree):
    for folder, _, _ in os.walk(tree):
        os.utime(folder)
    assert work.run(job(work, WALKS["os.walk"], mount(tree, no_ctime=True).path)).summary["folders"]["served"] == 0
    declared = mount(tree, no_ctime=True).path
    assert work.run(job(work, WALKS["os.walk"], declared), "--data", declared).summary["folders"]["served"] > 0


LISTED_AHEAD = """
    kinds = sorted(os.listdir(root))
    for kind in kinds[:8]:
        os.listdir(f"{root}/{kind}")
    print("listed", flush=True)
    sys.stdin.readline()
    os.chdir(root)
"""


def run_once_listed(work, command, meanwhile=lambda: None):
    """Runs a job that begins with LISTED_AHEAD, and lets it go on once the engine has listed all the kinds."""
    with work.start(command) as running:
        running.expect("listed")
        wait_until(lambda: work.engines()[0]["folders"]["listed"] >= KINDS - 8)
        time.sleep(0.3)  # the last few
        meanwhile()
        running.resume()
        return running.finish()


def test_the_jobs_own_changes_show_where_a_folders_time_does_not(work, mount, tree):
    """Each change is undone in the folder's times, as a bucket mount never sets them."""
    body = """
        changes = [
            lambda folder: open(folder + "/new", "w").close(),
            lambda folder: os.mkdir(folder + "/new/"),
            lambda folder: os.symlink("x", folder + "/new"),
            lambda folder: os.rename(f"{folder}/{min(os.listdir(kinds[0]))}", folder + "/new"),
            lambda folder: os.link(glob.glob(kinds[1] + "/*/a.jpg")[0], folder + "/new"),
            lambda folder: os.close(os.open(folder + "/new", os.O_RDONLY | os.O_CREAT)),
            lambda folder: os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", f": > {folder}/new"], {}), 0),
        ]
        print(len(os.listdir(kinds[10])))
        for kind, change in zip(kinds[11:], changes):
            change(kind)
            os.utime(kind, (1e9, 1e9))
            print("new" in os.listdir(kind))
    """
    body = textwrap.dedent(LISTED_AHEAD) + textwrap.dedent(body)
    done = run_once_listed(work, job(work, body, mount(tree, no_ctime=True).path))
    assert done.stdout.split() == [str(PARTS)] + ["True"] * 7 and done.summary["folders"]["served"] > 0


@pytest.mark.parametrize("time_shows", [True, False])
def test_another_nodes_file_appears(work, mount, tree, time_shows):
    """Where the folder's time does not show it, the first listing may be the old one, and no later one."""
    folder = tree / sorted(os.listdir(tree))[12]

    def add():
        (folder / "new").touch()
        if not time_shows:
            os.utime(folder, LONG_AGO)

    body = textwrap.dedent(LISTED_AHEAD) + "print(*['new' in os.listdir(kinds[12]) for _ in range(2)])"
    done = run_once_listed(work, job(work, body, mount(tree, ttl=0, no_ctime=True).path), add)
    assert done.stdout.split()[not time_shows :] == ["True"] * (1 + time_shows)


POSITIONS = r"""
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void show(DIR *folder, int count) {
    struct dirent *entry;
    for (errno = 0; count-- && (entry = readdir(folder));)
        printf("%s %lu %d\n", entry->d_name, entry->d_ino, entry->d_type);
    printf("-- %d\n", errno);
}
int main(int count, char **words) {
    DIR *folder = count > 2 ? fdopendir(open(words[1], O_RDONLY)) : opendir(words[1]);
    long start = telldir(folder);
    show(folder, 3);
    long middle = telldir(folder);
    show(folder, 99), show(folder, 1);
    seekdir(folder, middle), show(folder, 2);
    seekdir(folder, start), show(folder, 99);
    printf("%d\n", faccessat(dirfd(folder), ".", R_OK, 0));
    rewinddir(folder), show(folder, 99);
    return closedir(folder);
}
"""


def test_positions_in_a_folder(work, mount, tree):
    program, slow = compiled(work.path, "positions", POSITIONS), mount(tree, no_ctime=True)
    body = textwrap.dedent(LISTED_AHEAD) + textwrap.dedent(f"""
        import subprocess
        subprocess.run(["{program}", kinds[12]], check=True)
        subprocess.run(["{program}", kinds[13], "by descriptor"], check=True)
        subprocess.run(["find", *kinds[14:], "-maxdepth", "1"], check=True)
    """)
    command = job(work, body, slow.path)
    done = run_once_listed(work, command)
    assert "listed\n" + done.stdout == work.plain(command, input="\n").stdout
    assert done.summary["folders"]["served"] >= KINDS - 20


@pytest.fixture
def flat(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    for i in range(300):
        (folder / f"{token(i)}.jpg").write_bytes(b"%d" % i)
    (folder / f"{token(250)}.npy").touch()
    (folder / f"{token(251)}.NPY").touch()
    return age(folder)


def test_twins_that_do_not_exist(work, mount, flat):
    body = f"""
        names = {[token(i) for i in range(300)]}
        for name in names[:10]:
            os.path.exists(f"{{root}}/{{name}}.npy")
        print("asked", flush=True)
        sys.stdin.readline()
        print([i for i in range(10, 280) if os.path.exists(f"{{root}}/{{names[i]}}.npy")], flush=True)
        sys.stdin.readline()
        print(all(os.path.exists(f"{{root}}/{{names[i]}}.npy") for i in (1, 20)))
        open(f"{{root}}/{{names[290]}}.npy", "w").close()
        print(os.access(f"{{root}}/{{names[290]}}.npy", os.F_OK))
    """
    slow = mount(flat, no_ctime=True)
    with work.start(job(work, body, slow.path)) as running:
        running.expect("asked")
        wait_until(lambda: work.engines()[0]["folders"]["listed"])
        time.sleep(0.2)  # it is counted just before it is published
        slow.reset()
        running.resume()
        running.expect("[250]")
        lookups = slow.stats().total.lookups
        for i in 1, 20:
            (flat / f"{token(i)}.npy").touch()
        running.resume()
        done = running.finish()
    assert done.stdout == "True\nTrue\n" and lookups < 20 and done.summary["folders"]["absences"] > 250


@pytest.mark.parametrize("told_by", ["a marker", "a message"])
def test_a_file_that_another_node_has_announced_can_be_opened(work, mount, flat, told_by):
    body = f"""
        for name in "abcde":
            os.path.exists(f"{{root}}/{{name}}.json")
        print("asked", flush=True)
        sys.stdin.readline()
        print(os.path.exists(root + "/train.json"), flush=True)
        sys.stdin.readline()
        if {told_by == "a marker"}:
            print(os.path.exists(root + "/a.json"), os.path.exists(root + "/other.json"))
        print(open(root + "/val.json").read())
    """
    with work.start(job(work, body, mount(flat, ttl=0, no_ctime=True).path)) as running:
        running.expect("asked")
        wait_until(lambda: work.engines()[0]["folders"]["listed"])
        time.sleep(0.2)  # it is counted just before it is published
        running.resume()
        running.expect("False")
        for name in "val", "other", "a":
            (flat / f"{name}.json").write_text("there")
        running.resume()
        assert running.finish().stdout == "True True\n" * (told_by == "a marker") + "there\n"


def test_attributes_are_asked_for_ahead_and_once(work, mount, flat):
    body = """
        waited = 0
        for name in sorted(os.listdir(root)):
            began = time.monotonic()
            os.stat(f"{root}/{name}")
            waited += time.monotonic() - began > 0.1
            pace()
        print(waited)
    """
    slow = mount(flat, lookup=0.1)
    assert int(work.run(job(work, body, slow.path)).stdout) < 100 and slow.stats().total.lookups < 400


def test_looks_in_no_order_bring_few_early_ones(work, mount, flat):
    slow = mount(flat, lookup=0.005)
    work.run(job(work, f"for name in {[token(i) for i in range(20)]}: os.stat(f'{{root}}/{{name}}.jpg')", slow.path))
    assert slow.stats().total.lookups < 150


def test_a_scan_in_a_manifests_order_is_fetched_ahead(work, mount, flat):
    (flat / "train.csv").write_text("".join(f"{token(i)}.jpg,{i % 10}\n" for i in range(300)))
    body = """
        from concurrent.futures import ThreadPoolExecutor
        def check(line):
            time.sleep(0.03)
            return pathlib.Path(root, line.split(",")[0]).read_bytes()
        print(list(ThreadPoolExecutor(2).map(check, open(root + "/train.csv"))))
    """
    slow = mount(age(flat), read=0.002)
    run = work.run(job(work, body, slow.path))
    assert run.stdout == f"{[b'%d' % i for i in range(300)]}\n"
    assert slow.stats().total.job_opens < 100 and slow.stats().total.opens_by[ENGINE] < 330


def test_declared_data_is_cached_from_the_first_files(work, mount, flat):
    body = """
        for name in sorted(os.listdir(root), key=hash)[:10]:
            pathlib.Path(root, name).read_bytes()
            time.sleep(0.1)
    """
    slow = mount(flat)
    assert work.run(job(work, body, slow.path), "--data", slow.path).summary["files_fetched"] >= 3
    missing = work.run(["true"], "--data", slow.path / "missing", check=False)
    assert missing.status != 0 and "is not a folder or file that exists" in missing.stderr


def test_an_open_of_a_file_that_does_not_exist(work, mount, flat):
    body = f"""
        import ctypes
        libc, found = ctypes.CDLL(None, use_errno=True), []
        for i, name in enumerate({[token(i) for i in range(300)]}):
            if i == 10:
                print("asked", flush=True)
                sys.stdin.readline()
            try:
                if i % 2:
                    assert not libc.fopen(f"{{root}}/{{name}}.npy".encode(), b"r") and ctypes.get_errno() == 2
                else:
                    found.append(open(f"{{root}}/{{name}}.npy") and i)
            except FileNotFoundError:
                pass
        print(found, open(f"{{root}}/made.npy", "w").write("a"))
    """
    with work.start(job(work, body, mount(flat, no_ctime=True).path)) as running:
        running.expect("asked")
        wait_until(lambda: work.engines()[0]["folders"]["listed"])
        time.sleep(0.2)  # it is counted just before it is published
        running.resume()
        done = running.finish()
    assert done.stdout == "[250] 1\n" and done.summary["folders"]["absences"] > 250


RANKS = """
    import subprocess
    rank = '''if True:
        import os, sys, zlib
        entries = os.scandir(sys.argv[1])
        names = [next(entries).name]
        sys.stdin.read()
        names += [entry.name for entry in entries]
        os.write(1, b"%d %d\\\\n" % (len(names), zlib.crc32(ascii(names).encode())))
    '''
    command = [sys.executable, "-c", rank, root]
    ranks = [subprocess.Popen(command, env={**os.environ, "RANK": str(i)}) for i in range(4)]
    sys.exit(max(rank.wait() for rank in ranks))
"""


@pytest.mark.parametrize("lookup", [0.002, 0.3])
def test_ranks_share_one_listing_of_a_flat_folder(work, mount, tmp_path, lookup):
    """On the slower mount they begin by themselves, and go on from the engine's listing."""
    (folder := tmp_path / "large").mkdir()
    for i in range(3000):
        (folder / token(i)).touch()
    command = job(work, RANKS, mount(age(folder), lookup=lookup, no_ctime=True).path)
    with work.start(command) as running:
        wait_until(lambda: any(engine["folders"]["listed"] for engine in work.engines()))
        time.sleep(0.2)  # it is counted just before it is published
        done = running.finish()
    assert done.stdout == work.plain(command, input="").stdout and done.stdout.startswith("3000 ")
    assert (done.summary["folders"]["listed"], done.summary["folders"]["served"]) == (1, 4)


@pytest.mark.parametrize("flags", [[], ["--predictor", "markov"]])
def test_a_scan_of_headers_and_footers_fetches_only_those(work, mount, tmp_path, flags):
    """By default the loop's list makes a plan. Without one, the files are guessed."""
    (folder := tmp_path / "scans").mkdir()
    for i in range(80):
        with open(folder / f"{token(i)}.dcm", "wb") as file:
            file.write(b"head%d" % i), file.seek(3_000_000 + 1000 * i), file.write(b"tail%d" % i)
    body = """
        for name in sorted(glob.glob(root + "/*.dcm")):
            with open(name, "rb") as file:
                print(file.read(8), file.seek(-8, os.SEEK_END), file.read())
            [pace() for _ in range(6)]
    """
    slow = mount(age(folder), no_ctime=True)
    run = work.run(job(work, body, slow.path), *flags)
    assert run.stdout == work.plain(job(work, body, folder)).stdout
    counts = slow.stats()
    assert counts.total.bytes < 80 * 100_000
    assert sum(path.job_bytes == 0 for name, path in counts.paths.items() if name.endswith(".dcm")) > 20


def test_attributes_are_asked_for_ahead_from_folder_to_folder_after_a_walk(work, mount, tree):
    body = """
        names, waited = sorted(name for name in glob.iglob(root + "/*/*/*.jpg") if not pace()), 0
        for name in names:
            began = time.monotonic()
            os.stat(name)
            waited += time.monotonic() - began > 0.03
            pace()
        print(waited)
    """
    (link := work.path / "link").symlink_to(mount(tree, lookup=0.03, no_ctime=True).path)
    assert int(work.run(job(work, body, link)).stdout) < KINDS * PARTS
