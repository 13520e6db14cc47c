"""Grain's iterators get the exact plan."""

import sys
import textwrap

import pytest

pytestmark = [pytest.mark.full, pytest.mark.integration]

START = """
import grain

def read(path, draw=None):
    return np.fromfile(path, np.uint8)[:16] + (0 if draw is None else draw.integers(9, dtype=np.uint8))

class Read(grain.transforms.Map):
    def map(self, path):
        return read(path)

FILES = blobs("samples").files
source, options = grain.MapDataset.source(FILES), grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
"""
PIPELINES = {
    "threads": "source.shuffle(seed=1).random_map(read, seed=2).to_iter_dataset(options).batch(8)",
    "no threads": "source.shuffle(seed=1).map(read).to_iter_dataset(grain.ReadOptions(0, 0)).batch(8)",
    "batched": "source.shuffle(seed=1).repeat().map(read).batch(8).map(np.sum).to_iter_dataset(options)",
    "mixed": """(
        grain.MapDataset.mix([source[:500].shuffle(seed=1), source[500:].shuffle(seed=2)], [3, 1])
        .filter(lambda path: path[-5] != "0").map(read).to_iter_dataset(options).batch(8)
    )""",
    "processes": """(
        source.shuffle(seed=1).map(read).to_iter_dataset(options).batch(8).mp_prefetch(grain.MultiprocessingOptions(2))
    )""",
    "loader": """grain.DataLoader(
        data_source=FILES, operations=[Read(), grain.transforms.Batch(8)], read_options=options,
        sampler=grain.samplers.IndexSampler(1000, shuffle=True, num_epochs=1, seed=1),
    )""",
}


@pytest.fixture(autouse=True)
def grain():
    pytest.importorskip("grain")


def run(jobs, body):
    body = START + "if __name__ == '__main__':\n" + textwrap.indent(textwrap.dedent(body), "    ")
    return jobs.compare(body, "--cache-size", 200 * 4096, python=[sys.executable]).summary


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(far_jobs, name):
    summary = run(far_jobs, f"train({PIPELINES[name]}, steps=60, every=2)")
    assert summary["hits"] >= 0.8 * summary["opens"] >= 0.8 * 480
    assert summary["notes"] == []


def test_an_iterator_that_is_restored_is_planned_from_there(far_jobs):
    body = """
        batches = iter(source.shuffle(seed=1).map(read).to_iter_dataset(options).batch(8))
        state = batches.get_state()
        train(batches, steps=50, every=2)
        batches.set_state(state)
        train(batches, steps=50, every=2)
    """
    summary = run(far_jobs, body)
    assert summary["hits"] >= 0.85 * summary["opens"] >= 0.85 * 800


def test_a_version_that_is_not_as_known_gets_one_line(far_jobs):
    body = """
        import sys
        type(iter(source.to_iter_dataset()))._map_parent = property(  # for all but Grain, it has another name
            lambda self: self.parent if sys._getframe(1).f_globals["__name__"].startswith("grain") else self.gone,
            lambda self, value: setattr(self, "parent", value),
        )
        train(source[:64].map(read).to_iter_dataset(options).batch(8))
    """
    notes = run(far_jobs, body)["notes"]
    assert sum("are not as GoFetch knows them" in note for note in notes) == 1
