import random
import shutil

import pytest
from learning_tools import cold, guessed, train, write_scrambled

from harness import REPOSITORY, backdate, write_blobs

COUNT = 300


@pytest.fixture
def recorded(work, mount):
    """A slow mount, and the order of a run that traces.db holds."""
    names = write_scrambled(work.path / "data", 2 * COUNT)[:COUNT]
    slow = mount(work.path / "data", lookup=0, read=0)
    cold(work, slow, names, "--traces", "traces.db", pause=0)
    slow.set_delays(read=0.01)
    return slow, names


def test_markov_follows_an_earlier_run(work, recorded):
    slow, names = recorded
    run = cold(work, slow, names, "--traces", "traces.db")
    assert guessed(run) > 0.85 * COUNT
    assert run.summary["hit_rate"] > 0.7
    assert run.summary["opens"] == COUNT
    assert slow.stats().total.job_opens < 0.15 * COUNT
    assert "Markov guessed" in run.stderr
    assert guessed(cold(work, slow, names[:60], "--traces", "traces.db", "--predictor", "plan")) == 0


def test_a_fresh_shuffle_wastes_nothing_and_is_cached_for_the_next_epoch(work, recorded):
    slow, names = recorded
    slow.set_delays(read=0)
    first, second = random.Random(1).sample(names, COUNT), random.Random(2).sample(names, COUNT)
    run = cold(work, slow, first + second, "--traces", "traces.db", "--predictor", "markov")  # no background copy
    assert slow.stats().total.bytes < 1.25 * COUNT * 2048
    assert run.summary["guesses"]["wasted_bytes"] < 0.05 * COUNT * 2048


def test_the_gru_alone_follows_its_traces_and_each_key_has_its_effect(work, recorded):
    slow, names = recorded
    assert "saved models/prefetch_gru.pt: 301 files" in train(work, "--traces", "traces.db").stdout
    run = cold(work, slow, names, "--predictor", "gru")
    assert guessed(run, "gru") > 0.85 * COUNT
    assert guessed(run) == 0

    example = (REPOSITORY / "examples/config.yaml").read_text()

    def configured(*changes, count=100):
        text = example.replace("sec: 20", "sec: 0")
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (work.path / "config.yaml").write_text(text)
        return cold(work, slow, names[:count], "--config", "config.yaml")

    no_markov, no_gru = ("true              # Markov", "false"), ("true              # GRU", "false")
    run = configured(no_gru)
    assert (guessed(run) > 70, guessed(run, "gru")) == (True, 0)
    assert 0 < run.summary["guesses"]["markov"]["wrong"] <= 5  # top-k, beyond the job's last file
    run = configured(no_markov)
    assert (guessed(run), guessed(run, "gru") > 70) == (0, True)
    assert configured(no_markov, no_gru).summary["files_fetched"] == 0
    assert guessed(configured(no_gru, ("traces.db", "other.db"))) == 0
    assert guessed(configured(no_gru, ("mb: 16", "mb: 0.001"))) == 0
    assert guessed(configured(no_gru, ("threshold: 0.6", "threshold: 1"), count=20)) == 0
    for policy in "fifo", "heap":
        run = configured(no_gru, ("sec: 0", "sec: 10"), ('"heap" ', policy))
        assert 0 < guessed(run) <= 10 * run.summary["seconds"] + 1


@pytest.mark.parametrize("content", [None, b"", b"PK\x03\x04 torn", "code"])
def test_a_missing_or_damaged_model_means_one_warning_and_markov(work, recorded, content):
    slow, names = recorded
    if content == "code":
        body = (
            "import os, torch\nclass Run:\n def __reduce__(self): return os.mkdir, ('ran',)\ntorch.save(Run(), 'm.pt')"
        )
        work.plain(work.script(body, torch=False))
    elif content is not None:
        (work.path / "m.pt").write_bytes(content)
    run = cold(work, slow, names[:80], "--traces", "traces.db", "--predictor", "gru", "--model", "m.pt")
    assert sum("m.pt" in line for line in run.own_lines) == 1
    assert guessed(run) > 50
    assert not (work.path / "ran").exists()
    assert "m.pt" in work.run(["true"], "--model", "m.pt").stderr


@pytest.mark.parametrize(
    "command",
    [
        "for i in $(seq -f %05g 0 3 599); do cat {0}/numbered/$i.bin; sleep 0.004; done",
        "for f in $(LC_ALL=C ls {0}/tree/?/*.bin); do cat $f; sleep 0.004; done",
        "find {0}/tree/? -type f -exec sh -c 'cat $0; sleep 0.004' {{}} ';'",
        "tar --sort=name -C {0} -c tree --checkpoint=1 -b 4 '--checkpoint-action=exec=sleep 0.002'",
    ],
    ids=["numbered", "sorted", "stored", "from a folder's descriptor"],
)
def test_names_and_folders_are_followed_with_no_history(work, mount, command):
    write_scrambled(work.path / "data/tree", 200)
    write_blobs(work.path / "data/numbered", 600)
    slow = mount(work.path / "data", lookup=0, read=0.003)
    digest = ["sh", "-c", f"({command.format(slow.path)}) | sha256sum"]
    run = work.run(digest)
    assert run.stdout == work.plain(digest).stdout
    assert guessed(run) > 120
    assert run.summary["guesses"]["markov"]["accuracy"] > 0.9


def test_ranges_of_a_large_file_are_learned(work, mount):
    (work.path / "data").mkdir()
    (work.path / "data/rows.bin").write_bytes(random.Random(0).randbytes(64 << 20))
    slow = mount(backdate(work.path / "data"), lookup=0, read=0.005)
    body = """
        import hashlib, os, random, sys, time
        fd, digest = os.open(sys.argv[1], os.O_RDONLY), hashlib.sha256()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        for row in random.Random(0).sample(range(0, 4096, 8), 200):
            digest.update(os.pread(fd, 16384, row * 16384))
            time.sleep(0.004)
        print(digest.hexdigest())
    """
    first, second = (
        work.run(work.script(body, slow.path / "rows.bin", torch=False), "--traces", "t.db", "--cache-size", "20MB")
        for _ in range(2)
    )
    assert first.stdout == second.stdout
    assert guessed(first) == 0
    assert guessed(second) > 120


def test_large_files_are_copied_only_for_a_job_that_reads_them(work, mount):
    slow = mount(write_blobs(work.path / "data", 24, 4 << 20), lookup=0, read=0)
    each = 'for f in "$0"/*; do {} "$f"; sleep 0.02; done | sha256sum'
    headers = work.run(["sh", "-c", each.format("head -c 100"), slow.path])
    assert headers.summary["bytes_fetched"] + headers.summary["bytes_warmed"] <= 24 * 4096  # a page of each
    too_large = work.run(["sh", "-c", each.format("sha256sum"), slow.path], "--prefetch-size-mb", "1")
    assert guessed(too_large) == 0
    assert too_large.summary["late"] > 0  # it was answered, and not left to give up
    assert guessed(work.run(["sh", "-c", each.format("sha256sum"), slow.path])) > 10


def test_what_was_warmed_serves_any_program(work, recorded):
    slow, names = recorded
    shutil.rmtree(work.cache)
    work.plain([*work.prefix()[:1], "warm", "--cache-dir", work.cache, slow.path])
    slow.reset()
    work.run(["sh", "-c", 'for f; do cat "$f"; sleep 0.002; done | sha256sum', "sh", *(slow.path / n for n in names)])
    assert slow.stats().total.opens < 0.2 * COUNT


LOADER = """
    class Files(Dataset):
        names = open("names").read().split()
        def __len__(self): return len(self.names)
        def __getitem__(self, i):
            time.sleep(0.004)
            return sum(open(os.path.join(sys.argv[1], self.names[i]), "rb").read())
    print([batch.tolist() for batch in DataLoader(Files(), 8, num_workers=2)])
"""


def test_the_exact_plan_comes_first_unless_a_predictor_is_chosen(work, recorded):
    slow, _ = recorded
    body = "    import os, sys, time" + LOADER
    planned = work.compare(body, slow, "--traces", "loader.db", "--prefetch-rate-limit", "1", "--prefetch-size-mb", "0")
    assert planned.summary["hit_rate"] > 0.7
    assert guessed(planned) == 0
    shutil.rmtree(work.cache)
    learned = work.run(work.script(body, slow.path), "--traces", "loader.db", "--predictor", "markov")
    assert learned.stdout == planned.stdout
    assert learned.summary["planned"] == 0
    assert guessed(learned) > 0.8 * COUNT
