"""rclone's S3 server on the loopback interface."""

import contextlib
import os
import re
import subprocess
from unittest import mock

import pytest

from harness import environment, wait_until

KEY, SECRET = "test-key-id", "test-secret-value"


@contextlib.contextmanager
def rclone(log, env, *arguments):
    if subprocess.run("rclone serve s3 --auth-key a,b --help", shell=True, capture_output=True).returncode != 0:
        pytest.skip("this needs rclone 1.65 or later on PATH, which `make test` sees to")
    with log.open("w") as file:
        process = subprocess.Popen(["rclone", "--config", "", *arguments], stderr=file, env=environment(**env))
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def serve(folder, *flags, signed=True):
    """Serves each of a folder's folders as a bucket, hides the user's own settings, and yields a client's variables."""
    env = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    log = folder.with_suffix(".log")
    flags = ["--addr", "127.0.0.1:0", *(["--auth-key", f"{KEY},{SECRET}"] if signed else []), *flags]
    with mock.patch.dict(os.environ, others, clear=True), rclone(log, env, "serve", "s3", *flags, folder):
        url = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/", log.read_text()))[1]
        yield {**env, "AWS_ENDPOINT_URL": url}
