"""tools/matrix.py, which runs the tests of each library with its releases."""

import runpy
import subprocess
import sys

import pytest

from harness import REPOSITORY

matrix = runpy.run_path(str(REPOSITORY / "tools" / "matrix.py"))


def test_every_test_of_a_library_has_its_row():
    assert matrix["unlisted"]() == []
    listed = [path for library in matrix["LIBRARIES"].values() for path in library.tests]
    assert [path for path in listed if not (REPOSITORY / "tests" / path).exists()] == []


@pytest.mark.parametrize(
    ("bodies", "outcome"),
    [
        (["pass", "pytest.skip('too old')"], "1 passed, 1 skipped"),
        (["pass", "pytest.importorskip('absent')"], "FAILED to import absent"),
        (["pytest.skip('no FUSE')"], "FAILED to run any test"),
    ],
)
def test_a_missing_library_is_a_failure(tmp_path, bodies, outcome):
    tests = "".join(f"def test_{i}(): {body}\n" for i, body in enumerate(bodies))
    (tmp_path / "test_it.py").write_text("import pytest\n" + tests)
    subprocess.run([sys.executable, "-m", "pytest", "--junitxml=report.xml"], cwd=tmp_path, check=True)
    assert matrix["judge"](tmp_path / "report.xml") == outcome
