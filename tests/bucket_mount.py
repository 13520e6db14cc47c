"""Real bucket mounts of a loopback S3 server, behind a proxy that counts what they ask for and can refuse it."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import threading
import urllib.parse
from collections import defaultdict
from dataclasses import dataclass

import pytest

from harness import TIMEOUT, wait_until
from s3_server import KEY, SECRET

BUCKET = "data"
_CHUNK = 64 << 10


@dataclass
class Traffic:
    lookups: int = 0
    """HEAD requests for objects."""
    gets: int = 0
    """GET requests for objects, those that were refused included."""
    bytes: int = 0


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on to an S3 server. `traffic` is keyed by the first folder of an object's key."""

    request_queue_size = 512

    def __init__(self, server_url):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = urllib.parse.urlsplit(server_url).netloc
        self.traffic = defaultdict(Traffic)
        self.refusal = None
        """A status with which to answer every GET of an object."""
        self._lock = threading.Lock()

    def count(self, key, lookups=0, gets=0, size=0):
        with self._lock:
            traffic = self.traffic[key.partition("/")[0]]
            traffic.lookups += lookups
            traffic.gets += gets
            traffic.bytes += size


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A small buffer keeps the bytes that an abandoned request costs from depending on who runs first.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK)
        self.upstream = http.client.HTTPConnection(self.server.upstream, timeout=TIMEOUT)
        with contextlib.closing(self.upstream), contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    @property
    def key(self):
        """The object's key, which is empty for a listing."""
        return urllib.parse.urlsplit(self.path).path.removeprefix(f"/{BUCKET}").lstrip("/")

    def do_HEAD(self):
        self.server.count(self.key, lookups=1)
        self.relay()

    def do_GET(self):
        self.server.count(self.key, gets=1)
        if self.key and (status := self.server.refusal):
            self.refuse(status)
        else:
            self.relay()

    def refuse(self, status):
        body = b"<Error><Code>SlowDown</Code><Message>Too many requests</Message></Error>"
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def relay(self):
        self.upstream.request(self.command, self.path, headers=dict(self.headers))
        response = self.upstream.getresponse()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if response.chunked and self.command == "GET":
            self.send_header("Connection", "close")
        self.end_headers()
        while chunk := response.read(_CHUNK):
            self.server.count(self.key, size=len(chunk))
            self.wfile.write(chunk)


def _rclone(url, path):
    remote = f":s3,provider=Other,env_auth=false,access_key_id={KEY},secret_access_key={SECRET},endpoint='{url}'"
    # How far a buffer has filled when its stream is abandoned is a race, so there is none.
    flags = ["--read-only", "--buffer-size=0", "--low-level-retries=1", f"--cache-dir={path.with_suffix('.cache')}"]
    return ["rclone", "--config", "", "mount", *flags, f"{remote}:{BUCKET}", path]


def _s3fs(url, path):
    keys = path.with_suffix(".keys")
    keys.touch(0o600)
    keys.write_text(f"{KEY}:{SECRET}\n")
    # These are the least that s3fs reads ahead, 5 MB, and its fewest tries.
    options = ["ro", "use_path_request_style", "multipart_size=5", "parallel_count=1", "retries=1"]
    options += [f"url={url}", f"passwd_file={keys}", f"tmpdir={path.parent}", f"uid={os.getuid()}", "umask=022"]
    return ["s3fs", BUCKET, path, "-f", "-o", ",".join(options)]


CLIENTS = {"rclone": _rclone, "s3fs": _s3fs}


@contextlib.contextmanager
def bucket_mount(client, server_url, path):
    """Mounts the server's bucket at `path`, cold, and yields the proxy that all of its requests go through."""
    if not shutil.which(client) or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip(f"this needs {client} on PATH, and FUSE")
    path.mkdir()
    log = path.with_suffix(".log")
    env = {"PATH": os.environ["PATH"], "HOME": str(path.parent), "AWS_EC2_METADATA_DISABLED": "true"}
    with Proxy(server_url) as proxy, log.open("w") as output:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        process = subprocess.Popen(CLIENTS[client](proxy.url, path), stdout=output, stderr=output, env=env)
        try:
            wait_until(lambda: process.poll() is not None or path.is_mount())
            assert process.poll() is None, log.read_text()
            yield proxy
        finally:
            subprocess.run(["fusermount3", "-u", "-z", path], capture_output=True)
            process.kill()
            process.wait()
            proxy.shutdown()
