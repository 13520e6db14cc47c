"""An installation, a mount and a folder for a user who is not root. Root only sets the scene."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import GOFETCH, REPOSITORY, Workspace, write_blobs
from slow_mount import slow_mount

USER, OTHER = 54321, 54322
SYSTEM_PYTHON = "/usr/bin/python3"

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists(SYSTEM_PYTHON), reason="acting as two users needs root and a system Python"
)


def as_user(user):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


class Scene(Workspace):
    """A folder that USER owns, with an installation and a mount that everyone can reach."""

    user = USER

    def prefix(self, *flags):
        return [*as_user(self.user), str(self.path / "build/bin/gofetch"), *super().prefix(*flags)[1:]]

    def engines(self):
        return json.loads(self.plain([*self.prefix()[:5], "status", "--json", "--cache-dir", self.cache]).stdout)

    def job(self, body):
        script = self.path / "tests/jobs" / self._new(".py").name
        script.write_text("from announced import *\n" + body)
        return [SYSTEM_PYTHON, "-B", script, self.mount.path]


@contextlib.contextmanager
def set_scene():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        scene = Scene(Path(folder))
        for part in "python", "tests/jobs":
            shutil.copytree(REPOSITORY / part, scene.path / part)
        (scene.path / "build/bin").mkdir(parents=True)
        shutil.copy(GOFETCH, scene.path / "build/bin")
        data = write_blobs(scene.path / "data", 256)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        os.chown(folder, USER, USER)
        with slow_mount(data, scene.path / "mount", read=0.005, forget=True, allow_other=True) as scene.mount:
            yield scene
