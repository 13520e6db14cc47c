"""Datasets that open their files on other threads, or on an event loop, get the exact plan."""

import pytest
from corpus import COUNT

QUARTER = "--cache-size", COUNT * 4096 // 4
READERS = {
    "executor": """
        pool = concurrent.futures.ThreadPoolExecutor(2)
        run = lambda function, item: pool.submit(function, item).result()
    """,
    "thread pool": """
        pool = multiprocessing.pool.ThreadPool(2)
        run = lambda function, item: pool.map(function, [item])[0]
    """,
    "event loop": """
        threading.Thread(target=(events := asyncio.new_event_loop()).run_forever, daemon=True).start()
        run = lambda *call: asyncio.run_coroutine_threadsafe(asyncio.to_thread(*call), events).result()
    """,
    "new event loop": """
        run = lambda function, item: asyncio.run(asyncio.to_thread(function, item))
    """,
}


@pytest.mark.parametrize(
    "reader", [pytest.param(name, marks=pytest.mark.matrix if "loop" in name else ()) for name in READERS]
)
def test_a_reader_that_was_running_before_the_loader(jobs, reader):
    body = f"""
        import asyncio, concurrent.futures, multiprocessing.pool, threading
        {READERS[reader]}
        files = blobs().files
        run(len, "")
        train(DataLoader(Indexed(lambda i: run(Path.read_bytes, Path(files[i]))), 4, shuffle=True), every=2)
    """
    jobs.planned(body, *QUARTER, opens=COUNT - 8)
