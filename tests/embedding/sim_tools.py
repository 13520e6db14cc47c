"""Runs the program, and makes traces."""

import json
import random
import subprocess

from gofetch._runtime.program import find


def gofetch(*words, **options):
    return subprocess.run([find(), *map(str, words)], capture_output=True, timeout=120, check=False, **options)


def report(*words, **options):
    done = gofetch(*words, "--json", **options)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def refusal(*words, **options):
    done = gofetch(*words, **options)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"Traceback" not in done.stderr
    return done.stderr.decode()


def write_ids(path, ids):
    path.write_text("".join(f"{value}\n" for value in ids))
    return path


def column(path, kind=int):
    return [kind(line.split(",")[1]) for line in path.read_text().splitlines()[1:]]


def mixed_trace(length, seed=0):
    """Ids that are popular for a while, ids that never return, and two loops too long for a small cache."""
    chance = random.Random(seed)
    loops, ids = [0, 0], []
    while len(ids) < length:
        source = chance.randrange(4)
        if source < 2:
            loops[source] = (loops[source] + 1) % (150 + 170 * source)
            ids.append(1000 * (source + 1) + loops[source])
        elif source == 2:
            ids.append(3000 + len(ids) // 40 + chance.randrange(10))
        else:
            ids.append(10_000 + len(ids))
    return ids
