"""rclone's S3 server behind a loopback proxy that records requests, and refuses or delays them as it is told to."""

import base64
import contextlib
import http.client
import http.server
import json
import os
import re
import shutil
import threading
import time
import urllib.parse
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from s3_server import serve

OTHER_KEYS = {f"other-key-{n}": f"other-secret-{n}" for n in range(3)}
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@dataclass
class Request:
    method: str
    key: str
    query: str
    header: dict
    status: int = 0
    sent: int = 0

    @property
    def by_engine(self):
        return self.header.get("user-agent") == "gofetch"

    @property
    def key_id(self):
        match = re.search(r"Credential=([^/]+)/", self.header.get("authorization", ""))
        return match and match[1]


@dataclass
class Gateway:
    folder: Path
    """Holds s3://bucket."""
    env: dict
    requests: list = field(default_factory=list)
    delay: float = 0.0
    public: bool = False
    """Whether requests with no signature are served."""

    def allows(self, request):
        return True

    def extra_header(self, request):
        return []

    @property
    def url(self):
        return self.env["AWS_ENDPOINT_URL"]

    def reset(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        fresh = vars(Gateway(self.folder, self.env))
        vars(self).clear()
        vars(self).update(fresh)

    def put(self, key, data, age=2 * 86400):
        path = self.folder / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (int(time.time() - age),) * 2)

    def gets(self, by_engine, prefix=""):
        wanted = (r for r in self.requests if r.method == "GET" and r.key and r.key.startswith(prefix))
        return [r for r in wanted if r.by_engine == by_engine and r.status < 300]

    @property
    def bytes_sent(self):
        return sum(request.sent for request in self.requests)


def _handler(gateway, signed_server, open_server):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            pass

        def handle(self):
            with contextlib.suppress(OSError):  # a client may hang up at any time
                super().handle()

        def relay(self):
            url = urllib.parse.urlsplit(self.path)
            if url.path == "/role":
                return self.hand_out_keys()
            header = {name.lower(): value for name, value in self.headers.items()}
            request = Request(self.command, urllib.parse.unquote(url.path).partition("/bucket/")[2], url.query, header)
            body = self.rfile.read(int(header.get("content-length", 0)))
            gateway.requests.append(request)
            time.sleep(gateway.delay)
            if not gateway.allows(request) or not (request.key_id or gateway.public):
                return self.answer(request, 403, [("Content-Length", len(DENIED))], DENIED)
            with contextlib.closing(http.client.HTTPConnection(signed_server if request.key_id else open_server)) as to:
                to.request(self.command, self.path, body or None, dict(self.headers))
                got = to.getresponse()
                data = got.read()
            fields = [pair for pair in got.getheaders() if pair[0] not in ("Transfer-Encoding", "Connection")]
            if got.getheader("Content-Length") is None:
                fields.append(("Content-Length", len(data)))
            # As Amazon does, and rclone does not: a status of its own for a range, and a checksum for the whole.
            status = 206 if got.status == 200 and got.getheader("Content-Range") else got.status
            if status == 200 and "x-amz-checksum-mode" in header and not url.query:
                checksum = zlib.crc32((gateway.folder / request.key).read_bytes()).to_bytes(4, "big")
                fields.append(("x-amz-checksum-crc32", base64.b64encode(checksum).decode()))
            return self.answer(request, status, fields + gateway.extra_header(request), data)

        def hand_out_keys(self):
            """As a container's agent does, with a new token each time."""
            keys = {"AccessKeyId": "other-key-0", "SecretAccessKey": OTHER_KEYS["other-key-0"]}
            data = json.dumps({**keys, "Token": os.urandom(8).hex(), "Expiration": "2099-01-01T00:00:00Z"}).encode()
            self.answer(Request("GET", "", "", {}), 200, [("Content-Length", len(data))], data)

        def answer(self, request, status, fields, data):
            request.status = status
            self.send_response_only(status)
            for name, value in fields:
                self.send_header(name, value)
            self.end_headers()
            for at in range(0, len(data) if self.command != "HEAD" else 0, 1 << 16):
                self.wfile.write(data[at : at + (1 << 16)])
                request.sent = min(at + (1 << 16), len(data))

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    return Handler


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512


@contextlib.contextmanager
def gateway(root, tls=None):
    """Yields a Gateway. `tls` is a server's SSLContext."""
    (root / "bucket").mkdir(parents=True)
    flags = "--dir-cache-time", "0s"
    keys = [part for pair in OTHER_KEYS.items() for part in ("--auth-key", ",".join(pair))]
    (link := root.with_name(root.name + "-open")).symlink_to(root)
    with serve(root, *flags, *keys) as env, serve(link, *flags, signed=False) as other:
        made = Gateway(root / "bucket", {**env, "AWS_DEFAULT_REGION": "us-east-1"})
        servers = (variables["AWS_ENDPOINT_URL"].removeprefix("http://") for variables in (env, other))
        with _Server(("127.0.0.1", 0), _handler(made, *servers)) as proxy:
            if tls:
                proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
            made.env["AWS_ENDPOINT_URL"] = f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_port}"
            threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield made
            finally:
                proxy.shutdown()
