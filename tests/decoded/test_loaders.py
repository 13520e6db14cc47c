"""The decoded and prepared caches under real DataLoaders."""

import json
import textwrap

import pytest
from decoding import AWAIT_ENGINE, listing, stored, write_photos

PHOTOS = """
from PIL import Image

class Photos(Blobs):
    def __getitem__(self, i):
        image, x = Image.open(self.files[i]), int(torch.randint(200, ()))
        return torch.from_numpy(np.array(image.crop((x, 0, x + 16, 16))))
"""


def test_a_job_bound_by_decoding_gets_the_cache_unasked_and_a_later_job_shares_it(work, mount):
    remote = mount(write_photos(work.path / "data", 96, (640, 480)), lookup=0, read=0)
    body = PHOTOS + "train(DataLoader(Photos(), 4, shuffle=True, num_workers=2), int(sys.argv[2]), pause=0)"
    script = work.script(body)
    run = work.run([*script, remote.path, 4])
    assert run.stdout == work.plain([*script, remote.source, 4]).stdout
    decoded = run.summary["decoded"]
    assert 96 <= decoded["hits"] <= 2 * 96  # none is stored until a second epoch begins
    assert decoded["store_seconds"] > 0
    assert decoded["predicted_rate"] > decoded["predicted_rate_uncached"]
    assert any("of decoded pixels" in line for line in run.own_lines)
    assert [(row["dataset"], row.get("samples"), row["files"]) for row in listing(work)] == [
        (str(remote.path), None, 96),
        (str(remote.path), "decoded", 96),
    ]
    assert work.run([*script, remote.source, 1]).summary["decoded"]["hits"] == 96


def test_a_job_bound_by_its_step_gets_none(work):
    root = write_photos(work.path / "data", 12, (216, 64))
    body = PHOTOS + "train(DataLoader(Photos(), 1, num_workers=1, persistent_workers=True), 3, pause=0.1)"
    assert work.run(work.script(body, root)).summary["decoded"]["decodes"] > 0
    assert stored(work) == []


PREPARED = (
    AWAIT_ENGINE
    + """
import collections, glob, json

class Counted(Dataset):
    \"\"\"Logs each sample that it really makes.\"\"\"

    def __init__(self, name, make=None, size=200):
        self.name, self.make, self.size, self.scale = name, make, size, 1

    def __len__(self):
        return self.size

    def __getitem__(self, i):
        with open("made", "a") as log:
            print(self.name, file=log)
        if self.make:
            return self.make(i)
        x = torch.arange(24.0).view(2, 3, 4) * i * self.scale
        return {"x": x.permute(2, 0, 1), "n": np.full(2, i), "s": str(i)}

def epochs(dataset, count, **options):
    for _ in range(count):
        credited(34)
        yield list(DataLoader(dataset, 10, **options))
        while any(os.listdir(drafts) for drafts in glob.glob("cache/*/drafts-*")):
            time.sleep(0.01)

def main(work):
    if __name__ == "__main__":
        open("made", "w").close()
        work()
        print(json.dumps(collections.Counter(open("made").read().split())), file=sys.stderr)
"""
)


def made(run):
    return json.loads(run.job_stderr.splitlines()[-1])


@pytest.mark.matrix
def test_exact_reuse_changes_nothing_and_makes_only_what_it_must(work):
    body = """
        LEVEL = 0

        def work():
            global LEVEL
            absorb(list(epochs(Counted("fixed"), 3, shuffle=True, num_workers=2)))
            absorb(list(epochs(Subset(Counted("subset"), range(199, -1, -1)), 3)))
            for name, draw in ("torch", torch.rand), ("numpy", np.random.rand), ("python", lambda _: random.random()):
                absorb(list(epochs(Counted(name, lambda i: draw(1), 20), 2)))
            private = random.Random(1)
            absorb(list(epochs(Counted("private", lambda i: private.random(), 20), 3)))
            changing, hidden = Counted("changed"), Counted("global", lambda i: i + LEVEL, 40)
            for LEVEL in 1, 2, 3:
                changing.scale = LEVEL
                absorb([*epochs(changing, 1), *epochs(hidden, 1)])
            train([])

        main(work)
    """
    command = work.script(PREPARED + textwrap.dedent(body))
    run = work.run(command, "--prepared-cache")
    assert run.stdout == work.plain(command).stdout
    counts = made(run)
    assert 200 < counts.pop("fixed") <= 200 + 2 * 2 * 9
    assert 200 < counts.pop("subset") <= 200 + 2 * 11
    assert counts == {"torch": 40, "numpy": 40, "python": 40, "private": 60, "changed": 600, "global": 120}
    said = "\n".join(run.own_lines)
    assert "draw random numbers were made afresh" in said and "change from one reading to the next" in said
    assert "changes training" not in said
    assert stored(work) == []  # they end with their run


def test_rare_draws_from_a_datasets_own_generator_are_not_kept(work):
    body = """
        def work():
            for own, draw in (
                (random.Random(0), lambda own: own.random()),
                (np.random.default_rng(0), lambda own: own.random()),
                (np.random.RandomState(0), lambda own: own.rand()),
                (torch.Generator(), lambda own: float(torch.rand((), generator=own))),
            ):
                dataset = Counted("own", lambda i: -1 if draw(own) < 0.02 else i)
                absorb(list(epochs(dataset, 2, shuffle=True, num_workers=1)))
            train([])

        main(work)
    """
    command = work.script(PREPARED + textwrap.dedent(body))
    run = work.run(command, "--prepared-cache")
    assert run.stdout == work.plain(command).stdout
    assert (made(run), run.summary["decoded"]["prepared_made"]) == ({"own": 1600}, 0)


def test_a_sample_that_cannot_be_unpickled_is_made_afresh(work):
    body = """
        class Record:
            def __init__(self, number):
                self.fields = {"number": number}

            def __getattr__(self, name):
                if name not in self.fields:
                    raise AttributeError(name)
                return self.fields[name]

        def total(records):
            return sum(record.number for record in records)

        main(lambda: print(list(epochs(Counted("records", Record), 2, collate_fn=total))))
    """
    command = work.script(PREPARED + textwrap.dedent(body))
    run = work.run(command, "--prepared-cache")
    assert run.stdout == work.plain(command).stdout
    assert any("cannot be restored" in line for line in run.own_lines)


def test_random_samples_are_reused_as_often_as_stated_and_with_a_warning(work):
    body = """
        def draw(i):
            return i + random.random()

        def work():
            values = [torch.cat(epoch).tolist() for epoch in epochs(Counted("random", draw), 7, num_workers=1)]
            assert all([int(value) for value in epoch] == list(range(200)) for epoch in values)
            print(max(collections.Counter(value for epoch in values for value in epoch).values()))
            print(min(len(set(a) - set(b)) for a, b in zip(values[1:], values)) > 30)

        main(work)
    """
    run = work.run(work.script(PREPARED + textwrap.dedent(body)), "--prepared-reuses", "2")
    assert run.stdout == "3\nTrue\n"
    assert made(run) == {"random": 600}
    assert "changes training" in run.own_lines[0] and "up to 3 times" in run.own_lines[0]


@pytest.mark.full
def test_spawned_workers_share_prepared_samples(work):
    body = "main(lambda: print(len(list(epochs(Counted('a'), 2, num_workers=1, multiprocessing_context='spawn')))))"
    assert made(work.run(work.script(PREPARED + body), "--prepared-cache"))["a"] <= 211


def test_the_files_of_prepared_samples_are_not_fetched_again(work, mount):
    remote = mount(write_photos(work.path / "data", 160, (32, 32)))
    body = """
        class Sizes(Blobs):
            def __getitem__(self, i):
                with open(self.files[i], "rb") as file:
                    return len(file.read())
        train(DataLoader(Sizes(), 8, shuffle=True), 3, pause=0.01)
    """
    run = work.compare(body, remote, "--prepared-cache")
    assert run.summary["decoded"]["prepared_hits"] > 250
    assert run.summary["planned"] < 2 * 160
    assert not any("did not open" in line for line in run.own_lines)
