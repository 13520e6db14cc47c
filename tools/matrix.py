"""Runs the tests that depend on a version, each in an environment of its own.

Those marked `matrix` run under the oldest and the newest Python and torch that GoFetch supports. A Python that this
machine neither has nor can get is reported as skipped. Those marked `integration` run with their library's newest
release and with one about a year older, beside the torch of the Python that runs this.

Other arguments than the following are passed on to pytest.
"""

import argparse
import functools
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
# The dot keeps Go's `./...` out of it.
WORKSPACE = ROOT / "build" / ".matrix"
MATRIX = {"3.10": ["torch==2.5.1", "torchvision==0.20.1"], "3.14": []}
# TorchRec's kernels are built for one version of torch, and those that it asks for need a GPU's driver.
WITHOUT_DEPENDENCIES = {
    "3.10": [
        "torchrec==1.0.0",
        "fbgemm-gpu-cpu==1.0.0",
        "tqdm",
    ]
}


class Library(NamedTuple):
    tests: list[str]
    """Files or folders under tests/."""
    newest: list[str]
    older: list[str]


# Libraries hold each other's dependencies back, so that no one environment could have the newest of all.
LIBRARIES = {
    "tensorflow": Library(
        ["integrations/test_tfdata.py"], ["tensorflow-cpu", "keras"], ["tensorflow-cpu==2.20.0", "keras==3.13.0"]
    ),
    "ray": Library(["integrations/test_ray.py"], ["ray[data]"], ["ray[data]==2.53.0"]),
    "litdata": Library(["integrations/test_litdata.py"], ["litdata"], ["litdata==0.2.59"]),
    "streaming": Library(["integrations/test_streaming.py"], ["mosaicml-streaming"], ["mosaicml-streaming==0.8.1"]),
    "lhotse": Library(["integrations/test_lhotse.py"], ["lhotse"], ["lhotse==1.32.2"]),
    "dali": Library(["integrations/test_dali.py"], ["nvidia-dali-cuda130"], ["nvidia-dali-cuda130==1.53.0"]),
    "ultralytics": Library(["integrations/test_ultralytics.py"], ["ultralytics"], ["ultralytics==8.3.241"]),
    "grain": Library(["lookahead/test_grain.py"], ["grain"], ["grain==0.2.15"]),
    "zarr": Library(
        ["lookahead/test_zarr.py"], ["zarr", "xarray", "dask"], ["zarr==3.1.3", "xarray==2025.12.0", "dask==2025.12.0"]
    ),
    "zarr2": Library(
        ["lookahead/test_zarr.py"],
        ["zarr<3", "xarray<2026", "dask"],
        ["zarr==2.17.2", "numcodecs<0.16", "xarray==2024.11.0", "dask==2024.12.1"],
    ),
    # The newest boto3 is the newest that s3fs allows. Without the floor, pip would go back to an s3fs that allows any.
    "boto3": Library(
        ["objects"], ["s3fs>=2026", "aiobotocore", "boto3"], ["s3fs==2025.12.0", "aiobotocore==2.26.0", "boto3==1.41.5"]
    ),
}


def candidates(version: str) -> Iterator[Path]:
    """Where this Python may be: first places to look, then package managers that can fetch it."""
    name = f"python{version}"
    if on_path := shutil.which(name):
        yield Path(on_path)
    yield from Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/{name}")
    prefix = WORKSPACE / name
    yield prefix / "bin" / name
    if conda := shutil.which("micromamba") or shutil.which("conda"):
        subprocess.run([conda, "create", "-qy", "-p", prefix, "-c", "conda-forge", f"python={version}"])
        yield prefix / "bin" / name
    if uv := shutil.which("uv"):
        code = "import sys; print(sys.executable)"
        command = [uv, "run", "--no-project", "--isolated", "--python", version, "python", "-c", code]
        yield Path(subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.strip()).resolve()


def works(python: Path) -> bool:
    """Whether it starts, which a version manager's shim may not."""
    return python.is_file() and subprocess.run([python, "-c", ""], capture_output=True).returncode == 0


def run_python(version: str, pins: list[str], pytest_arguments: list[str]) -> str:
    python = next(filter(works, candidates(version)), None)
    if python is None:
        return f"skipped: put python{version}, micromamba, conda or uv on PATH"
    folder = WORKSPACE / f"venv{version}"
    flags = ["--isolated", *(f"--pin={pin}" for pin in pins)]
    if subprocess.run([python, ROOT / "tools" / "environment.py", *flags, folder, "test"]).returncode != 0:
        return "FAILED to install"
    install = [str(folder / "bin" / "python"), "-m", "pip", "install", "--quiet", "--no-deps"]
    if version in WITHOUT_DEPENDENCIES and subprocess.run([*install, *WITHOUT_DEPENDENCIES[version]]).returncode:
        return "FAILED to install"
    tests = subprocess.run([folder / "bin" / "python", "-m", "pytest", "-m", "matrix", *pytest_arguments], cwd=ROOT)
    return "passed" if tests.returncode == 0 else f"FAILED with pytest's status {tests.returncode}"


def run_library(name: str, tests: list[str], requirements: list[str], pytest_arguments: list[str]) -> str:
    folder = WORKSPACE / name
    python, report = str(folder / "bin" / "python"), folder / "report.xml"
    # The pin keeps the borrowed torch, for which pip could otherwise fetch another.
    install = ["-m", "pip", "install", "--quiet", "--upgrade", "--no-compile", "--no-warn-conflicts"]
    for command in (
        [sys.executable, str(ROOT / "tools" / "environment.py"), str(folder), "test"],
        [python, *install, f"torch=={importlib.metadata.version('torch')}", *requirements],
    ):
        if subprocess.run(command).returncode != 0:
            return "FAILED to install"
    paths = [ROOT / "tests" / path for path in tests]
    pytest = [python, "-m", "pytest", "-p", "xdist", "-m", "integration", f"--junitxml={report}"]
    # A borrowed package may announce a plugin that the release installed over it does not have.
    variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each job would compile the library anew
    status = subprocess.run([*pytest, *paths, *pytest_arguments], cwd=ROOT, env=variables).returncode
    outcome = judge(report) if status == 0 else f"FAILED with pytest's status {status}"
    return f"{outcome} ({installed(python, requirements)})"


def judge(report: Path) -> str:
    """A run with no failure has still failed if a library was missing, or nothing ran."""
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [f"{skip.get('message')} {skip.text}" for case in cases for skip in case.iter("skipped")]
    if missing := sorted({name for reason in skips for name in re.findall(r"could not import '(.+?)'", reason)}):
        return f"FAILED to import {', '.join(missing)}"
    if len(skips) == len(cases):
        return "FAILED to run any test"
    return f"{len(cases) - len(skips)} passed" + (f", {len(skips)} skipped" if skips else "")


def installed(python: str, requirements: list[str]) -> str:
    names = [re.split(r"[\[<=>]", requirement)[0] for requirement in requirements]
    code = "import importlib.metadata as m, sys; print(*(f'{n} {m.version(n)}' for n in sys.argv[1:]), sep=', ')"
    return subprocess.run([python, "-c", code, *names], stdout=subprocess.PIPE, text=True).stdout.strip()


def unlisted() -> list[Path]:
    """The files with tests marked `integration` that no library's row would run."""
    listed = [ROOT / "tests" / path for library in LIBRARIES.values() for path in library.tests]
    marked = (path for path in (ROOT / "tests").rglob("test_*.py") if "mark.integration" in path.read_text())
    return sorted(path for path in marked if not any(map(path.is_relative_to, listed)))


def rows() -> dict[str, Callable[[list[str]], str]]:
    table: dict[str, Callable[[list[str]], str]] = {}
    for version, pins in MATRIX.items():
        table[f"python{version}"] = functools.partial(run_python, version, pins)
    for name, library in LIBRARIES.items():
        for row, requirements in (f"{name}-newest", library.newest), (f"{name}-older", library.older):
            table[row] = functools.partial(run_library, row, library.tests, requirements)
    return table


def main() -> None:
    table = rows()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", action="append", choices=table, metavar="ROW", help=f"one of {', '.join(table)}")
    args, pytest_arguments = parser.parse_known_args()
    outcomes = {row: table[row](pytest_arguments) for row in args.only or table}
    for path in unlisted():
        outcomes[str(path.relative_to(ROOT))] = "FAILED to run: add it to LIBRARIES in tools/matrix.py"
    for row, outcome in outcomes.items():
        print(f"{row}: {outcome}")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
