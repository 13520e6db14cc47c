"""Runs the tests marked `matrix` under the oldest and the newest Python and torch that GoFetch supports.

Arguments are passed on to pytest. A Python that this machine neither has nor can get is reported as skipped.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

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


def run_tests(version: str, pins: list[str], pytest_arguments: list[str]) -> str:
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


def main() -> None:
    outcomes = {version: run_tests(version, pins, sys.argv[1:]) for version, pins in MATRIX.items()}
    for version, outcome in outcomes.items():
        print(f"Python {version}, {' '.join(MATRIX[version]) or 'newest torch'}: {outcome}")
    sys.exit(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
