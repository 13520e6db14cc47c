"""Each row of the manual's table of loaders, formats and storage names a test that exists."""

import re

from harness import REPOSITORY


def test_each_row_has_a_test():
    table = re.search(r"(?:^\|.*\n)+", (REPOSITORY / "docs" / "coverage.md").read_text(), re.MULTILINE)[0]
    rows = table.splitlines()[2:]
    assert len(rows) > 20
    for row in rows:
        tests = re.findall(r"`([\w/]+\.py)(?:::(\w+))?`", row.split("|")[-2])
        assert tests, row
        for path, name in tests:
            assert f"\ndef {name + '(' if name else 'test_'}" in (REPOSITORY / "tests" / path).read_text(), row
