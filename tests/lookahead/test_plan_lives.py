"""A plan lasts as long as its reader does, and no longer."""

import pytest
from corpus import COUNT

from harness import write_blobs

SIZE = 1 << 16


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_that_is_cut_short_gives_its_room_back(jobs, mount, tmp_path, workers):
    """Each epoch plans other shards, enough to fill the cache, and reads four."""
    jobs.mount = mount(write_blobs(tmp_path / "shards", 5 * 16, SIZE))
    body = f"""
        class Shards(IterableDataset):
            def __iter__(self):
                for i in range(16 * epoch, 16 * epoch + 16):
                    yield from [len(Path(ROOT, f"{{i:05d}}.bin").read_bytes())] * 4

        for epoch in range(5):
            before = status()
            train(DataLoader(Shards(), None, num_workers={workers}), steps=14)
            settle(anew=True)
            assert not before or status()["hits"] - before["hits"] >= 3, (epoch, before, status())
    """
    jobs.compare(body, "--cache-size", 8 * SIZE)


@pytest.mark.parametrize("order", ["validation first", "validation midway"])
def test_warm_local_files_do_not_cost_a_remote_epoch_its_plan(jobs, tmp_path, order):
    """They would put the engine to rest. The cache is too small for the epoch to be fetched before then."""
    local = write_blobs(tmp_path / "local", 256)
    body = f"""
        def validate():
            time.sleep(3.5)  # the engine rests only once nothing has been cold for so long
            train(DataLoader(Blobs("{local}"), 16), every=8)

        batches = iter(DataLoader(blobs(), 4, shuffle=True))
        if {order == "validation midway"}:
            train(batches, steps=4)
        validate()
        before = status()
        train(batches, every=2)
        if before:
            hits, opens = (status()[key] - before[key] for key in ("hits", "opens"))
            assert hits >= 0.85 * opens > {COUNT // 2}, (before, status())
    """
    jobs.compare(body, "--cache-size", COUNT * 4096 // 4)
