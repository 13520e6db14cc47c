"""Packs what one build of GoFetch stores, and what it says of that, for tests/test_stored_formats.py.

PYTHONPATH=tests python tests/testdata/make_release.py OLD/build/bin/gofetch tests/testdata/COMMIT.tar.gz
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import environment, write_blobs
from slow_mount import slow_mount

JOB = """
import pathlib, sys, time
from torch.utils.data import DataLoader
files = sorted(pathlib.Path(sys.argv[1]).iterdir())
loader = DataLoader([files[i * 5 % 24] for i in range(24)], 2, collate_fn=lambda batch: [f.read_bytes() for f in batch])
for epoch in range(4):
    for batch in loader:
        time.sleep(0.05)
"""
SCORE = "trace score --json traces.db --predictor gru --model model.pt"
QUESTIONS = [
    "cache verify --json --cache-dir cache",
    "cache ls --json --cache-dir cache",
    "trace ls --json traces.db",
    "trace export --json traces.db",
    "report --json summary.json",
    "report --json metrics.csv",
]


def main(program: str, archive: str) -> None:
    with tempfile.TemporaryDirectory(prefix="release", dir="/tmp") as folder:
        root = Path(folder)
        stored = root / "stored"
        stored.mkdir()

        def gofetch(words: str, *more: str) -> str:
            command = [program, *words.split(), *more]
            return subprocess.check_output(command, cwd=stored, env=environment(), text=True)

        (root / "job.py").write_text(JOB)
        outputs = "--cache-dir cache --traces traces.db --summary summary.json --metrics-csv metrics.csv"
        with slow_mount(write_blobs(root / "source", 24, 64), root / "data", read=0.01, forget=True) as mount:
            for _ in range(2):
                (stored / "metrics.csv").unlink(missing_ok=True)
                gofetch(f"run {outputs} -- python ../job.py", str(mount.path))
        gofetch("train gru --traces traces.db --out model.pt --python python")
        answers = {words: list(values(gofetch(words))) for words in [*QUESTIONS, SCORE]}
        (stored / "answers.json").write_text(json.dumps(answers))
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(stored, ".")


def values(text: str):
    """Each JSON value of a command's output."""
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


if __name__ == "__main__":
    main(*sys.argv[1:])
