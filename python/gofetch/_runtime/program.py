"""Finds the `gofetch` program that was installed with this package."""

import os
import shutil
from pathlib import Path


def find() -> str:
    """The program's path: in a checkout's `build/bin`, in the nearest `bin` above the package, or else on PATH."""
    package = Path(__file__).resolve().parents[1]
    candidates = [package.parents[1] / "build" / "bin", *(folder / "bin" for folder in package.parents[:4])]
    for folder in candidates:
        program = folder / "gofetch"
        if program.is_file() and os.access(program, os.X_OK):
            return str(program)
    on_path = shutil.which("gofetch")
    if on_path is None:
        raise FileNotFoundError("the gofetch program is neither beside its Python package nor on PATH; reinstall it")
    return on_path
