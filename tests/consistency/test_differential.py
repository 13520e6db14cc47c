"""Random programs give the same results plainly and under GoFetch, whatever the settings and whatever fails.

GOFETCH_SEEDS=7,30-39 runs those seeds instead, and shrinks the first program that differs.
"""

import contextlib
import os

import pytest
from differential import Storage, compare, shrink
from programs import generate

from slow_mount import slow_mount

QUICK, ALL, CHUNK = 12, 1000, 52
QUICK_LARGE = 15, 31, 39


def chunks():
    if chosen := os.environ.get("GOFETCH_SEEDS"):
        spans = [[*map(int, span.split("-"))] for span in chosen.split(",")]
        return [pytest.param([seed for span in spans for seed in range(span[0], span[-1] + 1)], id="chosen")]
    rest = [range(first, min(first + CHUNK, ALL)) for first in range(QUICK, ALL, CHUNK)]
    return [
        pytest.param(seeds, id=f"{seeds[0]}-{seeds[-1]}", marks=[pytest.mark.full] if seeds in rest else [])
        for seeds in [[*range(QUICK), *QUICK_LARGE], *rest]
    ]


@pytest.fixture
def run_both(tmp_path):
    """Compares a program's runs, on mounts that show another node's write at once."""
    with contextlib.ExitStack() as stack:

        def mounts(still):
            source = tmp_path / f"source-{still}"
            source.mkdir()
            options = {"forget": True, "ttl": 0, "no_ctime": still}
            return [stack.enter_context(slow_mount(source, tmp_path / f"mount{i}-{still}", **options)) for i in (1, 2)]

        by_kind = {still: mounts(still) for still in (False, True)}

        def run(program):
            first, second = by_kind[program.still]
            first.set_delays(read=program.delay)
            return compare(program, Storage(first.path, second.path, first.source, tmp_path / "local"))

        yield run


@pytest.mark.parametrize("seeds", chunks())
def test_random_programs(run_both, seeds):
    results = {seed: run_both(generate(seed)) for seed in seeds}
    failed = [seed for seed, result in results.items() if result.difference]
    report = [f"seed {seed}: {results[seed].difference}" for seed in failed]
    if failed and "GOFETCH_SEEDS" in os.environ:
        small = shrink(generate(failed[0]), lambda program: run_both(program).difference)
        report += [f"seed {failed[0]}, shrunk: flags {small.flags}, still={small.still}", *map(str, small.steps)]
    if failed:
        replay = f"GOFETCH_SEEDS={failed[0]} .venv/bin/python -m pytest tests/consistency/test_differential.py"
        pytest.fail("\n".join([*report, f"To replay and shrink: {replay}"]), pytrace=False)
    from_copies, from_chunks = zip(
        *((result.from_copies, result.from_chunks) for result in results.values()), strict=True
    )
    print(f"{sum(from_copies)} of {sum(result.opens for result in results.values())} opens were served from copies")
    print(f"{sum(from_chunks)} reads were served from chunks")
    if "GOFETCH_SEEDS" not in os.environ:
        assert sum(count > 0 for count in from_copies) >= len(seeds) / 3, from_copies
        assert any(from_chunks)
