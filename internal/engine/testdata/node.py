"""The job of BenchmarkNode: ranks that plan an epoch, and workers that only read it, through the interposer."""

import json
import os
import random
import sys
import time

from gofetch._runtime import native

ROOT, FILES, RANKS, WORKERS, BATCH, RATE = json.loads(sys.argv[1])
PREFETCH, SLICE, LEAD = 2, 64, 1024  # in batches


def forked(work, *arguments):
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def wait(children):
    assert not any(os.waitpid(pid, 0)[1] for pid in children)


def worker(batches, orders, results):
    for batch in batches:
        os.read(orders, 1)
        native.fetching(True)
        for path in batch:
            fd = os.open(path, os.O_RDONLY)
            assert os.read(fd, 1 << 17)
            os.close(fd)
        native.fetching(False)
        os.write(results, b".")


def rank(numbers):
    paths = [os.fsencode(f"{ROOT}/{n % 1000}/{n}.jpg") for n in numbers]
    batches = [paths[at : at + BATCH] for at in range(0, len(paths), BATCH)]
    plan, planned = native.Plan(str(os.getpid()), "ordered", time.monotonic_ns()), 0
    orders, results = ([os.pipe() for _ in range(WORKERS)] for _ in range(2))
    workers = [forked(worker, batches[w::WORKERS], orders[w][0], results[w][1]) for w in range(WORKERS)]
    due = time.monotonic()
    for number in range(len(batches)):
        while planned < min(number + LEAD, len(batches)):
            part = enumerate(batches[planned : planned + SLICE], planned)
            plan.send([(n, 0, 0, path) for n, batch in part for path in batch], len(batches))
            planned += SLICE
        for _, order in orders if number == 0 else ():
            os.write(order, b"." * PREFETCH)
        os.read(results[number % WORKERS][0], 1)
        os.write(orders[number % WORKERS][1], b".")
        native.received(plan.id, number + 1, 0)
        if RATE:
            due = max(due + RANKS * BATCH / RATE, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))
    wait(workers)


assert native.attach()
order = random.Random(0).sample(range(FILES), FILES)
wait([forked(rank, order[r::RANKS]) for r in range(RANKS)])
