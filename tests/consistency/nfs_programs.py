"""Programs for two NFS clients. Run inside the guest, it prints how each compared.

python nfs_programs.py FIRST_CLIENT SECOND_CLIENT LOCAL_FOLDER
"""

import dataclasses
import json
import sys
from pathlib import Path

from differential import Storage, compare
from programs import Program

MARK = "result: "
RANKS = [f"live/rank-{rank}.json" for rank in range(4)]
SHARDS = [f"old/{i}.bin" for i in range(4)]


def reads(names):
    return [["read", name, "buffered"] for name in names]


def copied(names):
    """Steps after which these files have been read from copies."""
    return [["announce", *names], ["await_copies"], *reads(names)]


def gathering():
    steps = copied(RANKS)
    for number, (how, clock) in enumerate([("rewrite", "right"), ("rewrite", "behind"), ("patch", "kept")], 1):
        steps += [["other_writes", name, how, 100 * number + rank, 64, clock] for rank, name in enumerate(RANKS)]
        steps += [["pause", 2.5], *reads(RANKS)]  # the slowest rank holds the others up
    return Program(dict.fromkeys(RANKS, 64), steps)


def growing_file():
    steps = [*copied(RANKS), ["open", 0, RANKS[0], False], ["use", 0, "read", 9000]]
    for tag in 100, 101:
        steps += [["other_writes", RANKS[0], "append", tag, 50, "right"], ["follow", 0, 50, 30]]
    return Program(dict.fromkeys(RANKS, 4096), steps)


def own_writes_by_a_second_mount():
    steps = copied(SHARDS)
    for tag, (name, how) in enumerate(zip(SHARDS, ["rewrite", "append", "patch", "shell"], strict=True), 100):
        steps += [["write", f"second/{name}", how, tag, 4096], *reads([name])]
    return Program(dict.fromkeys(SHARDS, 4096), steps)


def deleting_a_folder_that_the_engine_is_reading():
    steps = [["announce", *SHARDS], ["await_engine_reading", "old"], ["empty_folder", "old"], ["list", "old"]]
    return Program(dict.fromkeys(SHARDS, 3 << 20), steps, ("--max-bandwidth=50kB",))


PROGRAMS = gathering, growing_file, own_writes_by_a_second_mount, deleting_a_folder_that_the_engine_is_reading

if __name__ == "__main__":
    first, second, local = map(Path, sys.argv[1:])
    for make in PROGRAMS:
        comparison = compare(make(), Storage(first, second, second, local))
        print(MARK + json.dumps({make.__name__: dataclasses.asdict(comparison)}), flush=True)
