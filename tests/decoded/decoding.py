"""What the tests of the decoded and prepared caches share."""

import json
import runpy
import types

from harness import GOFETCH, REPOSITORY, backdate

pictures = types.SimpleNamespace(**runpy.run_path(str(REPOSITORY / "tests" / "jobs" / "pictures.py")))

KEEP = "--decoded-size", "1GB"
# A job that starts sooner than its engine would decode its first images unseen.
AWAIT_ENGINE = """
import sys, time
def credited(counter=33):
    while (native := sys.modules.get("_gofetch._runtime.native")) and native.counter(counter) <= 0:
        time.sleep(0.005)
"""


def write_photos(root, count, size=(320, 240)):
    root.mkdir(parents=True)
    for i in range(count):
        pictures.noise("RGB", size, i).save(root / f"{i:04d}.jpg", quality=60, progressive=True)
    return backdate(root)


def stored(work):
    return sorted(work.cache.glob("gofetch-1/??/[89a-f]*"))


def listing(work):
    return json.loads(work.plain([GOFETCH, "cache", "ls", "--json", "--cache-dir", work.cache]).stdout)
