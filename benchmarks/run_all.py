"""The benchmark suite, from a checkout: `python -m benchmarks.run_all --help`.

It is `gofetch bench`, run with this interpreter, and with its results in benchmarks/results or GOFETCH_OUT.
"""

import os
import shutil
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parent


def main() -> None:
    built = BENCHMARKS.parent / "build" / "bin" / "gofetch"
    places = os.pathsep.join([str(built.parent), os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("gofetch", path=places)
    if program is None:
        sys.exit("The gofetch program is missing; run `make build`, or `pip install .`")
    results = os.environ.get("GOFETCH_OUT") or BENCHMARKS / "results"
    os.execv(program, [program, "bench", f"--python={sys.executable}", f"--out={results}", *sys.argv[1:]])


if __name__ == "__main__":
    main()
