"""A new user's mistakes: each gets a line that names the cause and the next step, or simply works."""

import json
import os
import shlex
import sys

import pytest

from harness import GOFETCH, REPOSITORY, write_blobs
from warming import ask, copies, gofetch


@pytest.fixture
def typed(work):
    """Runs a line in a shell, in a folder with a few files and a `python` that is this one."""
    (work.path / "bin").mkdir()
    (work.path / "bin" / "python").symlink_to(sys.executable)
    for name in "train.py", "marked.py":
        (work.path / name).write_text("print('trained')")
    (work.path / "marked.py").chmod(0o755)
    (work.path / "strict.py").write_text("import argparse; argparse.ArgumentParser().parse_args()")
    for name in "a.json", "b.json", "train.sh":
        (work.path / name).touch()
    path = f"{GOFETCH.parent}:{work.path / 'bin'}:{os.defpath}"
    env = {"PATH": path, "HOME": str(work.path), "GOFETCH_CACHE_DIR": str(work.cache)}
    return lambda line: work.plain(["sh", "-c", line], env=env, check=False)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("-- python train.py", 1, "try `gofetch run -- python train.py`"),
        ("python train.py --lr 3", 1, "try `gofetch run -- python train.py --lr 3`"),
        ("train.py", 1, "try `gofetch run -- python train.py`"),
        ("--observe -- python train.py", 1, "it goes after `run`"),
        ("rnu -- python train.py", 1, "did you mean `gofetch run`?"),
        ("cache clean", 1, "did you mean `gofetch cache clear`?"),
        ("clear", 1, "did you mean `gofetch cache clear`?"),
        ("cache clear *.json", 1, 'stray word "b.json"; the usage is `gofetch cache clear [DATASET]'),
        ("run --observe true -- python train.py", 1, "a switch takes no value"),
        ("run --observe true python train.py", 1, "a switch takes no value"),
        ("run --cache-size 10 GB -- python train.py", 1, "as in 10GB"),
        ("run --exclude *.json -- python train.py", 1, "--exclude '*.json'"),
        ("run --cache-dir my dir -- python train.py", 1, 'stray word "dir"'),
        ("run --cache-dir my dir -q -- python train.py", 1, 'stray word "dir"'),
        ("run A=1 -- python train.py", 1, "variables go before"),
        ("run --summary -- python train.py", 1, "--summary lacks its value"),
        ("run --cache-dir $UNSET --quiet -- python train.py", 1, "--cache-dir lacks its value"),
        ("warm data --exclude --pin", 1, "--exclude lacks its value"),
        ("run --cache-size 10 -- python train.py", 1, "write 10GB"),
        ("run --cachesize 1GB -- python train.py", 1, "did you mean --cache-size?"),
        ("run -cache-size 1GB -- python train.py", 1, "did you mean --cache-size?"),
        ("run --python train.py", 1, "write `-- python`"),
        ("run train.py", 127, "try `gofetch run -- python train.py`"),
        ("run ./train.py", 126, "try `gofetch run -- python ./train.py`"),
        ("run ./marked.py", 126, "no #! line"),
        ("run train.sh", 127, "try `gofetch run -- bash train.sh`"),
        ("run -- 'python train.py'", 127, "try `gofetch run -- python train.py`"),
        ("run -- 'python train.py | cat'", 127, "try `gofetch run -- sh -c 'python train.py | cat'`"),
        ("run -- A=1 python train.py", 127, "try `gofetch run -- env A=1 python train.py`"),
        ("run -- --observe python train.py", 127, "flags go before the --"),
        ("run \N{EM DASH} python train.py", 127, "two hyphens"),
    ],
)
def test_nothing_is_run_and_one_line_gives_the_next_step(typed, line, status, words):
    run = typed("gofetch " + line)
    assert (run.status, run.stdout, len(run.stderr.splitlines())) == (status, "", 1)
    assert words in run.stderr


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("gofetch run --max-bandwidth 300 -- python train.py", "write 300MB"),
        ("GOFETCH_CACHESIZE=1GB gofetch run -- python train.py", "did you mean GOFETCH_CACHE_SIZE?"),
        ("gofetch run -- python train.py --cache-size 1GB", "--cache-size comes after the command"),
        ("gofetch run --cache-dir data/cache -- python train.py data", "inside the dataset"),
        ("gofetch run -- python train.py --config a.json --cache-dir c", None),
        ("gofetch run python train.py -- --fast", None),
        ("gofetch run --exclude old python train.py --summary -- x", None),
        ("gofetch run --cache-size 50% --memory-size 50% -- python train.py", None),
    ],
)
def test_the_job_runs_with_at_most_a_warning(typed, line, warning):
    run = typed(line)
    assert (run.status, run.stdout) == (0, "trained\n")
    assert [warning in said for said in run.own_lines if "warning:" in said] == ([True] if warning else [])


def test_enable_passes_on_the_warnings_about_its_settings(work, typed):
    (work.path / "notebook.py").write_text("import gofetch; gofetch.enable(max_bandwidth=300); print('trained')")
    run = typed(
        f"GOFETCH_CACHESIZE=1GB PYTHONPATH={shlex.quote(str(REPOSITORY / 'python'))} python -Werror notebook.py"
    )
    assert (run.status, run.stdout, len(run.own_lines)) == (0, "trained\n", 2)
    assert "write 300MB" in run.stderr and "did you mean GOFETCH_CACHE_SIZE?" in run.stderr


def test_a_flag_that_the_job_refuses_is_pointed_out(typed):
    run = typed("gofetch run -- python strict.py --summary s.json")
    assert run.status == 2 and "--summary comes after the command" in run.own_lines[-1]


def test_home_is_expanded_after_an_equals_sign(work, typed):
    (work.path / "names").write_text("train.py\n")
    (work.path / "ids").write_text("1\n2\n")
    assert typed("gofetch sim ids --capacity 1 --out=~/out && gofetch warm --list=~/names").status == 0
    assert (work.path / "out").is_dir()


def test_sim_says_how_it_read_columns_with_no_names(typed):
    assert "read as `table id` pairs" in typed(r"printf '1,5\n1,6\n' | gofetch sim - --capacity 1").stderr
    assert typed(r"printf 'table,id\n1,5\n1,6\n' | gofetch sim - --capacity 1").stderr == ""


def test_a_size_with_no_unit_does_not_evict_the_cache(work, mount):
    gofetch(work, "warm", mount(write_blobs(work.path / "data", 20)).path)
    for size in 10, 5000:
        run = work.run(["true"], "--cache-size", size, check=False)
        assert run.status == 1 and f"{size}MB" in run.stderr
    assert len(copies(work)) == 20


def test_a_percentage_is_of_the_free_space(work):
    def budget(size):
        return ask(work, "doctor", work.path, "--cache-size", size, "--python", "true")["budgets"]["disk_bytes"]

    assert 0 < budget("0.01%") < budget("auto") / 100


def test_a_cache_on_the_slow_mount_gets_a_warning(work, mount):
    slow = mount(write_blobs(work.path / "data", 1))
    run = work.run(["true"], "--cache-dir", slow.path / "cache")
    assert f"mount {slow.path}, so its copies are no faster" in run.own_lines[0]


@pytest.mark.parametrize("pattern", ["~/link/val", "link/val", "~/*/val", "l*/val", "../*/data/val", "x,val", "alias"])
def test_warm_excludes_through_links(work, typed, pattern):
    write_blobs(work.path / "data" / "train", 2)
    write_blobs(work.path / "data" / "val", 3)
    (work.path / "link").symlink_to("data")
    (work.path / "alias").symlink_to("data/val")
    result = json.loads(typed(f"gofetch warm link --json --exclude {shlex.quote(pattern)}").stdout)
    assert sum(result[part]["files"] for part in ("fetched", "loaded", "present")) == 2


def test_warm_does_not_call_an_excluded_dataset_empty(work, typed):
    write_blobs(work.path / "data" / "train", 2)
    run = typed("gofetch warm data --exclude '~/data'")
    assert run.status == 0 and "--exclude covers every file" in run.stderr
