"""`make demo`, on fewer images."""

import re
import sys

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.full

DEMO = [sys.executable, REPOSITORY / "examples" / "demo.py", "--images", 320]


def test_three_whole_commands_are_timed_and_one_has_a_summary(work):
    run = work.plain(DEMO)
    rows = re.findall(r"^(\w.*?) +([\d.]+) s +([\d.]+) s +([\d.]+) s$", run.stdout, re.MULTILINE)
    assert [name for name, *_ in rows] == ["local disk", "slow storage", "slow storage, under GoFetch"]
    for _, whole, epoch, rest in rows:
        assert float(whole) == pytest.approx(float(epoch) + float(rest), abs=0.16)
    assert "all 10 steps are identical" in run.stdout and run.own_lines


def test_it_does_not_compare_gofetch_with_itself(work):
    run = work.run(DEMO, check=False)
    assert run.status == 1 and "leave out `gofetch run`" in run.stderr
