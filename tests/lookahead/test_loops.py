"""A loop with no loader is planned from the list that it goes through."""

import random
import textwrap

import pytest

from gofetch._scout import lists

SMALL_CACHE = "--cache-size", 200 * 4096
START = """
FILES = blobs("samples").files
count = 0

def read(path):
    global count
    absorb(Path(path).read_bytes())
    count += 1
    if count % 24 == 0 or 40 < count < 48:
        settle()
"""
LOOPS = {
    "shuffled list": "random.shuffle(FILES)\nfor path in FILES[:400]: read(path)",
    "a rank's share, backwards": "random.shuffle(FILES)\nfor path in reversed(FILES[1::2]): read(path)",
    "one order twice": "FILES = random.sample(FILES, 500)\nfor _ in range(2):\n    for path in FILES: read(path)",
    "one list for all epochs": "for path in [p for _ in range(3) for p in random.sample(FILES[:400], 400)]: read(path)",
    "permutation of an array": """
        paths = np.array(FILES)
        del FILES
        for i in np.random.default_rng(0).permutation(1000)[:400]: read(paths[i])
    """,
    "records with sidecars": """
        records = [{"id": Path(path).stem, "weight": 1.0} for path in random.sample(FILES, 1000)]
        del FILES
        for record in records[:200]:
            read(f"{ROOT}/samples/{record['id']}.bin"), read(f"{ROOT}/labels/{record['id']}.txt")
    """,
    "numbers in a tensor": """
        def epoch():
            order = torch.randperm(1000)
            for at in range(400): read(f"{ROOT}/numbered/item_{order[at]:05d}.bin")
        epoch()
    """,
    "column of a table": """
        import pandas
        table = pandas.DataFrame({"name": [os.path.basename(path) for path in FILES]}).sample(frac=1, random_state=1)
        del FILES
        for at in range(400): read(os.path.join(ROOT, "samples", table["name"].iloc[at]))
    """,
}
QUICK = "shuffled list", "records with sidecars"


def run(jobs, loop, *flags, **options):
    body = START + textwrap.dedent(loop) + "\nloop.train([0])"
    return jobs.compare(body, *(flags or SMALL_CACHE), **options).summary


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.matrix if name in QUICK else pytest.mark.full) for name in LOOPS]
)
def test_loop(far_jobs, name):
    summary = run(far_jobs, LOOPS[name])
    assert min(summary["plan_right"], summary["hits"]) >= 0.7 * summary["opens"] >= 0.7 * 400
    assert summary["planned_unread"] <= 0.1 * summary["opens"]


@pytest.mark.full
def test_a_pool_of_threads_is_planned_again_after_each_shuffle(far_jobs):
    loop = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            for epoch in range(2):
                random.shuffle(FILES)
                for at in range(0, 1000, 20):
                    absorb(list(pool.map(Path.read_bytes, map(Path, FILES[at : at + 20]))))
                    settle()
    """
    summary = run(far_jobs, loop)
    assert summary["hits"] >= 0.9 * 2000
    assert summary["planned_unread"] <= 0.05 * 2000


@pytest.mark.full
def test_files_that_are_drawn_one_by_one_are_copied_in_the_background(far_jobs):
    summary = run(far_jobs, "for _ in range(500): read(random.choice(FILES))", "--cache-size", "100MB")
    assert summary["hits"] >= 0.6 * 500  # a fifth would be repeats


def test_the_jobs_signal_is_not_lost_while_the_list_is_looked_for(work, mount, thousand):
    body = """
        import glob, random, signal, sys, traceback

        class Interrupter:
            def find_spec(self, name, *_):
                if name.endswith("._lookahead.loops"):
                    signal.raise_signal(signal.SIGALRM)

        def alarm(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, alarm)
        sys.meta_path.insert(0, Interrupter())
        files = glob.glob(sys.argv[1] + "/samples/*")
        try:
            for path in random.Random(0).sample(files, 1000):
                open(path, "rb").close()
        except TimeoutError as error:
            print(*(frame.name for frame in traceback.extract_tb(error.__traceback__)))
    """
    names = work.run(work.script(body, mount(thousand).path, torch=False)).stdout.split()
    assert (names[0], names[-1]) == ("<module>", "alarm")
    assert "stalled" not in names


def test_no_file_of_the_jobs_is_run_and_nothing_is_printed_at_exit(work, mount, thousand):
    (work.path / "select.py").write_text("print('imported')")
    body = """
        import atexit, os, sys
        files = [entry.path for entry in os.scandir(sys.argv[1] + "/samples")]
        files.sort(key=lambda path: path[::-1])
        for path in files[:200]:
            open(path, "rb").close()
        atexit.register(list, map(open, files[200:500]))
    """
    run = work.run(work.script(body, mount(thousand).path, torch=False))
    assert (run.stdout, run.job_stderr) == ("", "")
    assert run.summary["opens"] > 450


@pytest.mark.parametrize("seed", range(20))
def test_a_run_is_found_where_there_is_one_and_nowhere_else(seed):
    draw = random.Random(seed)
    size = draw.choice([200, 5000, 100_000])
    order, start = draw.sample(range(size), size), draw.randrange(size - 50)
    places = draw.sample(range(start, start + 40), 24)  # the others were cached
    assert lists.run_in(order, {order[at] for at in places}).end == max(places) + 1
    assert lists.run_in(order, set(draw.sample(range(size), 24))) is None
    assert lists.run_in([*order[:100], *[size] * 20, *order[100:]], {size, *range(size + 1, size + 24)}) is None
