"""Against rclone's S3 server on the loopback interface, and through its mount."""

import http.server
import os
import random
import shutil
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import backdate, wait_until, write_blobs
from s3_server import KEY, SECRET, rclone, serve
from warming import ask, copies, digests, gofetch, read_in_job


@dataclass
class Store:
    folder: Path
    """Holds what is below s3://bucket/set."""
    env: dict

    @property
    def files(self):
        return sorted(self.folder.iterdir())


@pytest.fixture
def store(tmp_path):
    folder = write_blobs(tmp_path / "store" / "bucket" / "set", 24)
    write_blobs(tmp_path / "store" / "bucket" / "set2", 2)
    (folder / "a b+c%20\u00e9.bin").write_bytes(random.Random(1).randbytes(100))
    (folder / "empty").touch()
    backdate(folder)
    with serve(tmp_path / "store", "--dir-cache-time", "0s") as env:
        yield Store(folder, env)


def test_warm_takes_a_prefix_an_object_or_a_pattern(work, store):
    def warm(url):
        result = ask(work, "warm", url, env=store.env)
        return result["fetched"]["files"], result["present"]["files"]

    assert warm("s3://bucket/set/00003.bin") == (1, 0)
    assert warm("s3://bucket/set/0000[2-4]*") == (2, 1)
    assert warm("s3://bucket/set") == (23, 3)
    assert sorted(path.read_bytes() for path in copies(work)) == sorted(path.read_bytes() for path in store.files)
    store.files[0].write_bytes(bytes(4096))
    assert warm("s3://bucket") == (3, 25)
    assert ask(work, "cache", "clear", "s3://bucket/set/")["removed"]["files"] == 25


@pytest.mark.parametrize(
    ("url", "env", "cause"),
    [
        ("s3://nothing/set", {}, "no such bucket"),
        ("s3://bucket/se", {}, "there are no files at s3://bucket/se"),
        ("s3://bucket/set", {"AWS_SECRET_ACCESS_KEY": SECRET + "x"}, "access denied"),
        (f"s3://{KEY}:{SECRET}@bucket/set", {}, "must not hold keys"),
    ],
)
def test_refusals_name_their_cause_and_no_secret(work, store, url, env, cause):
    run = gofetch(work, "warm", url, "--json", env=store.env | env, check=False)
    assert run.status == 1 and cause in run.stderr
    assert SECRET not in run.stdout + run.stderr


def test_a_job_on_a_real_mount_shares_the_copies_of_warm(work, store, tmp_path):
    point = tmp_path / "mounted"
    point.mkdir()
    remote = ["--s3-provider", "Rclone", "--s3-endpoint", store.env["AWS_ENDPOINT_URL"]]
    remote += ["--s3-access-key-id", KEY, "--s3-secret-access-key", SECRET, "--read-only"]
    with rclone(tmp_path / "mount.log", store.env, "mount", *remote, ":s3:bucket", point) as mounter:
        wait_until(lambda: point.is_mount() or mounter.poll() is not None)
        if not point.is_mount():
            pytest.skip("rclone cannot mount here: " + (tmp_path / "mount.log").read_text())
        gofetch(work, "warm", "s3://bucket/set/0000*", env=store.env)
        (work.path / "gofetch.yaml").write_text(f"s3:\n  mounts:\n    {point}: s3://bucket\n")
        paths = [point / "set" / file.name for file in store.files]
        run = read_in_job(work, paths, "--config", "gofetch.yaml", env=store.env)
    assert run.stdout == digests(store.files)
    assert (run.summary["files_fetched"], run.summary["notes"]) == (16, [])
    assert ask(work, "warm", "s3://bucket/set", env=store.env)["present"]["files"] == 26


def test_only_files_that_disagree_come_through_the_mount(work, store, mount, tmp_path):
    shown = Path(shutil.copytree(store.folder, tmp_path / "shown"))
    (shown / "00001.bin").write_bytes(b"another size")
    (shown / "extra.bin").write_bytes(b"not in the store")
    for name in ("00001.bin", "extra.bin"):
        os.utime(shown / name, (0, 0))
    slow, files = mount(shown), sorted(shown.iterdir())
    env = store.env | {"GOFETCH_S3_MOUNT": f"{slow.path}=s3://bucket/set"}
    run = read_in_job(work, [slow.path / file.name for file in files], env=env)
    assert run.stdout == digests(files)
    assert sorted(path for path, counts in slow.stats().paths.items() if counts.bytes) == ["00001.bin", "extra.bin"]
    assert len(run.summary["notes"]) == 1 and "through their mount" in run.summary["notes"][0]


def test_a_store_that_is_down_leaves_the_mount(work, store, mount):
    slow = mount(store.folder)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = ["--s3-mount", f"{slow.path}=s3://bucket/set"]
        flags += ["--s3-endpoint", f"http://127.0.0.1:{closed.getsockname()[1]}"]
        run = read_in_job(work, [slow.path / file.name for file in store.files], *flags, env=store.env)
    assert run.stdout == digests(store.files)
    assert len(run.summary["notes"]) == 1 and "connection refused" in run.summary["notes"][0]


@pytest.mark.parametrize("status", [429, 503])
def test_warm_asks_a_store_that_throttles_for_less(work, store, status):
    """The store lists 200 objects, and serves none."""
    listing = "".join(f"<Contents><Key>{i}</Key><Size>1</Size><ETag>e</ETag></Contents>" for i in range(200))
    gets = []

    class Throttling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            lists = "list-type" in self.path
            if not lists:
                gets.append(self.path)
            self.send_response(200 if lists else status)
            self.end_headers()
            self.wfile.write(f"<ListBucketResult>{listing}</ListBucketResult>".encode() if lists else b"")

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Throttling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--s3-endpoint", f"http://127.0.0.1:{server.server_port}", "--max-inflight", "100"
        result = ask(work, "warm", "s3://bucket", *flags, env=store.env, check=False)
        server.shutdown()
    assert f"status {status}" in result["error"]
    assert len(gets) < 200
