import json
import random
import shutil
import sys

from harness import GOFETCH, REPOSITORY, backdate


def write_scrambled(root, count, size=2048):
    """Files in ten folders, in an order that no rule gives."""
    draw = random.Random(0)
    names = [f"{'abcdefghij'[draw.randrange(10)]}/{draw.getrandbits(48):x}.bin" for _ in range(count)]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(draw.randbytes(size))
    backdate(root)
    return names


def reader(work, root, names, *pause):
    listing = work.path / "names"  # with a text file's suffix it would be followed as a manifest
    listing.write_text("\n".join(names))
    return [sys.executable, REPOSITORY / "tests/jobs/reader.py", root, listing, *pause]


def cold(work, slow, names, *flags, pause=0.004):
    """Reads the files with an empty cache, demands the right bytes, and counts the mount's traffic afresh."""
    shutil.rmtree(work.cache, ignore_errors=True)
    expected = work.plain(reader(work, slow.source, names, 0)).stdout
    slow.reset()
    run = work.run(reader(work, slow.path, names, pause), *flags)
    assert run.stdout == expected
    return run


def guessed(run, predictor="markov"):
    return run.summary["guesses"][predictor]["right"]


def gofetch(work, *arguments, **options):
    return work.plain([GOFETCH, *arguments], **options)


def train(work, *arguments, **options):
    return gofetch(work, "train", "gru", "--python", sys.executable, *arguments, **options)


def exported(work, traces, *flags):
    return [json.loads(line) for line in gofetch(work, "trace", "export", traces, "--json", *flags).stdout.splitlines()]
