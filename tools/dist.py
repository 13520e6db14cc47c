"""Builds and checks the files of a release: `make dist`.

The wheels are built from the sdist, and the archives from the wheels, so all hold the same code. One commit gives the
same bytes wherever it is built, with the same versions of the compilers and of hatchling.
"""

import argparse
import gzip
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from hatch_build import GO_ARCHITECTURES, OLDEST_GLIBC

ROOT = Path(__file__).resolve().parents[1]
CHECKSUMS = "SHA256SUMS"


def run_module(*arguments: str | Path, cwd: Path = ROOT, **variables: str) -> str:
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{arguments[0]} failed; see above.")
    return done.stdout


def source_date() -> int:
    """The date that the files get: SOURCE_DATE_EPOCH, or the last commit's, or that of an unpacked sdist."""
    if given := os.environ.get("SOURCE_DATE_EPOCH"):
        if not given.isdecimal():
            sys.exit(f"SOURCE_DATE_EPOCH is {given!r}; it must be a number of seconds since 1970.")
        return int(given)
    if (ROOT / ".git").exists():
        return int(subprocess.check_output(["git", "log", "-1", "--no-show-signature", "--format=%ct"], cwd=ROOT))
    return int((ROOT / "pyproject.toml").stat().st_mtime)


def build(target: str, source: Path, folder: Path, **variables: str) -> Path:
    before = set(folder.iterdir())
    run_module("hatchling", "build", "--target", target, "--directory", folder, cwd=source, **variables)
    (built,) = set(folder.iterdir()) - before
    return built


def check_tag(wheel: Path, machine: str) -> None:
    """auditwheel reads which libraries and symbols the wheel needs, and names the oldest Linux that has them."""
    report = " ".join(run_module("auditwheel", "show", wheel).split())
    tag = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{machine}"
    if f'is consistent with the following platform tag: "{tag}"' not in report:
        sys.exit(f"{wheel.name} does not keep the promises of its tag. auditwheel says: {report}")


def place_in_archive(name: str) -> PurePosixPath | None:
    """Where a wheel's file goes. The program looks for `lib/gofetch` beside its own `bin`."""
    path = PurePosixPath(name)
    if path.parts[0] == "gofetch":
        return "lib" / path
    return {"scripts": PurePosixPath("bin", path.name), "licenses": PurePosixPath("lib/gofetch", path.name)}.get(
        path.parent.name
    )


def write_archive(wheel: Path, path: Path, date: int) -> None:
    """The Python package goes along, since a program that is not Python may start one that is."""
    top = path.name.removesuffix(".tar.gz")
    with (
        zipfile.ZipFile(wheel) as source,
        gzip.GzipFile(path, "wb", mtime=date) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name in sorted(source.namelist()):
            if place := place_in_archive(name):
                content = source.read(name)
                entry = tarfile.TarInfo(str(top / place))
                entry.size, entry.mtime, entry.mode = len(content), date, 0o755 if place.parts[0] == "bin" else 0o644
                archive.addfile(entry, io.BytesIO(content))


def build_release(folder: Path, scratch: Path) -> None:
    date = source_date()
    os.environ["SOURCE_DATE_EPOCH"] = str(date)
    sdist = build("sdist", ROOT, folder)
    release = sdist.name.removesuffix(".tar.gz")
    subprocess.run(["tar", "-xzf", sdist, "-C", scratch], check=True)
    for machine in GO_ARCHITECTURES:
        wheel = build("wheel", scratch / release, folder, _PYTHON_HOST_PLATFORM=f"linux-{machine}")
        check_tag(wheel, machine)
        write_archive(wheel, folder / f"{release}-linux-{machine}.tar.gz", date)
    run_module("twine", "check", "--strict", sdist, *folder.glob("*.whl"))
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in sorted(folder.iterdir())]
    (folder / CHECKSUMS).write_text("".join(sums))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go, in place of those that its SHA256SUMS lists")
    destination = parser.parse_args().folder
    if destination.exists() and not destination.is_dir():
        parser.error(f"{destination} is not a folder")

    with tempfile.TemporaryDirectory(prefix="gofetch-dist-") as temporary:
        checked = Path(temporary, "release")
        checked.mkdir()
        build_release(checked, Path(temporary))
        if (destination / CHECKSUMS).exists():
            listed = (destination / CHECKSUMS).read_text().split()
            for old in destination.glob("gofetch-*"):
                if old.name in listed:
                    old.unlink()
        destination.mkdir(parents=True, exist_ok=True)
        for path in sorted(checked.iterdir()):
            print(f"{path.stat().st_size / 1e6:5.1f} MB  {shutil.copy(path, destination)}")


if __name__ == "__main__":
    main()
