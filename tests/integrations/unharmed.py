"""What must hold for any loader, whether or not GoFetch knows it."""

import re
import textwrap

from harness import backdate

LOOP = """
import hashlib, os, random, sys, tempfile
import numpy as np
from settling import settle

ROOT, draw = sys.argv[1], random.Random(0)
random.seed(0)

def train(batches, every=4):
    digest = hashlib.sha256()
    for step, batch in enumerate(batches):
        digest.update(batch)
        if step < 4 or step % every == 0:
            settle()
    print("trained", step + 1, digest.hexdigest(), random.random())
"""


def write(work, body):
    """Runs a script that writes a dataset into ROOT, and returns that folder."""
    (root := work.path / "data").mkdir()
    work.plain(script(work, body, root))
    return backdate(root)


def script(work, body, *arguments):
    return work.script(LOOP + textwrap.dedent(body), *arguments, torch=False)


def compare(work, mount, source, body):
    """Runs a script on a cold mount, plainly and with a cache of half the data, and returns the second run.

    The batches must be equal, and the source must send at most half as much again.
    """
    size = sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    alone, beside = (mount(source, lookup=0.001, read=0.002) for _ in range(2))
    plain = work.plain(script(work, body, alone.path))
    run = work.run(script(work, body, beside.path), "--cache-size", size // 2)
    # On a busy machine Ray prints warnings of its own there.
    trained, expected = (re.findall("^trained .*", each.stdout, re.MULTILINE) for each in (run, plain))
    assert trained == expected != [], (run.stdout, plain.stdout)
    ours, theirs = beside.stats().total, alone.stats().total
    assert ours.bytes <= 1.5 * theirs.bytes, (ours, theirs)
    return run
