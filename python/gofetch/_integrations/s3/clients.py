"""Lends a client's endpoint and keys to the engine, which answers with the root for the names of its objects."""

import dataclasses
import functools
import os
import re
import sys
import time
import urllib.parse
from typing import Any, NamedTuple

from ..._runtime import abi_gen, native, objects

_AMAZON = re.compile(
    r"(?:(?P<bucket>[a-z0-9.-]+?)\.)??s3(?:-fips|-accelerate)?(?:\.dualstack)?(?:[.-][a-z]+(?:-[a-z]+)+-\d+)?"
    r"\.amazonaws\.com(?:\.cn)?"
)
_SESSIONS = "botocore.httpsession.URLLib3Session", "aiobotocore.httpsession.AIOHTTPSession"
_MACHINE_ROLES = "iam-role", "container-role"
_TELL_EVERY = 30  # seconds; the keys that another process has lent since may expire before this one's
_ASK_EVERY = 0.25


class Unsupported(Exception):
    """A request that the engine cannot make as the client would. The text completes "since ..."."""


class Keys(NamedTuple):
    id: str = ""
    secret: str = ""
    token: str = ""

    def __repr__(self) -> str:
        return "Keys(...)"


class Signed(NamedTuple):
    """How a request that is about to be sent reaches its bucket."""

    url: str
    region: str
    keys: Keys


@dataclasses.dataclass
class _Route:
    root: str
    told: Signed | None = None
    incarnation: int = 0
    at: float = 0.0
    refused: bool = False


_routes: dict[str, _Route] = {}  # by owner
_given_up: set[str] = set()


class Client:
    """What the hooks need of one of the job's S3 clients."""

    def __init__(self, client: Any) -> None:
        self._signer, self._region = client._request_signer, client.meta.region_name
        self._url = url = urllib.parse.urlsplit(client.meta.endpoint_url)
        self._prefix = url.path.rstrip("/")
        amazon = _AMAZON.fullmatch(url.netloc)
        self._amazon = amazon is not None and not amazon["bucket"] and not self._prefix
        self._endpoint = "https://s3.amazonaws.com" if self._amazon else f"{url.scheme}://{url.netloc}{self._prefix}"
        self._label = urllib.parse.quote(self._endpoint.partition("://")[2], safe=":")
        self.checksums = getattr(client.meta.config, "response_checksum_validation", None) == "when_supported"

    def locate(self, url: str) -> tuple[str, str, str]:
        """The bucket's URL, the bucket and the key. The key is empty if the request is not for one object."""
        parts = urllib.parse.urlsplit(url)
        host, own = parts.netloc, self._url.netloc
        if "@" in own or parts.scheme != self._url.scheme or not parts.path.startswith(self._prefix + "/"):
            return "", "", ""
        if self._amazon and (match := _AMAZON.fullmatch(host)):
            bucket = match["bucket"]
        elif host == own or host.endswith("." + own):
            bucket = host[: -len(own) - 1]
        else:
            return "", "", ""
        base, path = f"{parts.scheme}://{host}{self._prefix}/", parts.path[len(self._prefix) + 1 :]
        if not bucket:
            bucket, _, path = path.partition("/")
            base += bucket + "/"
        return base, bucket, urllib.parse.unquote(path, errors="strict")

    def keys(self) -> Keys | None:
        """The present ones, with no attempt to renew them."""
        credentials = self._signer._credentials
        held = getattr(credentials, "_frozen_credentials", credentials)
        return None if held is None else Keys(held.access_key, held.secret_key, held.token or "")

    def _identity(self, keys: Keys | None) -> tuple[object, bool]:
        """Who the store takes the client for, and whether its next keys may have other rights.

        Each process gets keys of its own for a role, so those are known by the role. Keys that the job renews
        in a way of its own are known only as themselves, since its processes may renew them to different rights.
        """
        credentials = self._signer._credentials
        renews = keys != Keys() and hasattr(credentials, "_refresh_using")
        if renews and (role := _role(credentials.method, credentials._refresh_using)):
            return role, credentials.method == "custom-process"
        return keys and tuple(keys), False

    def _transport(self, session: Any) -> dict[str, str]:
        if f"{type(session).__module__}.{type(session).__name__}" not in _SESSIONS:
            raise Unsupported("it has an HTTP session of another kind")
        context = (getattr(session, "_connector_args", None) or {}).get("ssl_context")
        if session._cert_file or context or any(session._proxy_config.settings.values()):
            raise Unsupported("it has a certificate, a TLS context or proxy settings of its own")
        verify = session._verify
        return {
            "authorities": _authorities(verify) if verify and self._url.scheme == "https" else "",
            "proxy": session._proxy_config.proxy_url_for(self._url.geturl()) or "",
        }

    def _owner(self, identity: object, bucket: str, options: dict[str, str], transport: dict[str, str]) -> str:
        """A hash under the board's secret, so it says nothing of the keys."""
        parts = self._url.geturl(), self._region, identity, bucket, sorted(options.items()), self.checksums, transport
        return f"{native.key(ascii(parts).encode()) % 2**64:016x}"

    def _roots(self, owner: str, bucket: str) -> tuple[str, str]:
        """The first owner of a bucket gets a name that is the same in every run, as traces need."""
        return f"{abi_gen.OBJECT_ROOT}{self._label}/{bucket}", f"{abi_gen.OBJECT_ROOT}{self._label}~{owner}/{bucket}"

    def root(self, session: Any, bucket: str, options: dict[str, str], signed: Signed) -> str:
        """The root under which the engine reads as this request would, or "" if it does not."""
        (identity, may_differ), transport = self._identity(signed.keys), self._transport(session)
        owner = self._owner(identity, bucket, options, transport)
        before, incarnation, now = _routes.get(owner), objects.engine(), time.monotonic()
        if before and (before.told, before.incarnation) == (signed, incarnation) and now - before.at < _TELL_EVERY:
            return "" if before.refused else before.root
        message = {
            "owner": owner,
            "url": signed.url,
            "endpoint": self._endpoint,
            "region": signed.region,
            "redirected": signed.region not in ("", self._region),
            "keys": signed.keys._asdict(),
            "recheck": may_differ and not (before and before.told and before.told.keys == signed.keys),
            "headers": {**options, **({"x-amz-checksum-mode": "ENABLED"} if self.checksums else {})},
            **transport,
        }
        common, own = self._roots(owner, bucket)
        for root in [own] if before and before.root == own else [common, own]:
            if (answer := objects.tell(root=root, **message)) != abi_gen.ROOT_TAKEN:
                break
        if answer:
            _routes[owner] = _Route(root, signed, incarnation, now, answer != abi_gen.CLIENT_TAKEN)
        return root if answer == abi_gen.CLIENT_TAKEN else ""

    def likely_root(self, session: Any, bucket: str, options: dict[str, str]) -> str:
        """For a scout, which signs nothing and may have no keys: the root that the job's requests will get."""
        unsigned = self._signer._signature_version is sys.modules["botocore"].UNSIGNED
        identity, _ = self._identity(Keys() if unsigned else self.keys())
        owner = self._owner(identity, bucket, options, self._transport(session))
        route, now = _routes.get(owner), time.monotonic()
        if route is None or (route.told is None and now - route.at > _ASK_EVERY):
            common, own = self._roots(owner, bucket)
            taken = objects.tell(root=own, owner=owner) == abi_gen.CLIENT_TAKEN
            route = _routes[owner] = _Route(own if taken else common, at=now)
        return route.root

    def give_up(self, bucket: str) -> None:
        """Ends the engine's wait for keys, if a scout has planned this bucket's objects."""
        if (root := self._roots("", bucket)[0]) not in _given_up:
            _given_up.add(root)
            objects.tell(root=root, unusable=True)


def _role(method: str, renew: Any) -> tuple[object, ...]:
    """All that decides which keys one of botocore's own providers gives, or nothing for another provider."""
    if not str(getattr(renew, "__module__", "")).startswith(("botocore.", "aiobotocore.")):
        return ()
    fetcher = getattr(renew, "__self__", None)
    if hasattr(fetcher, "_cache_key"):
        token = getattr(getattr(fetcher, "_web_identity_token_loader", None), "_web_identity_token_path", None)
        source: object = fetcher._cache_key, token  # type: ignore[union-attr]
    elif method in _MACHINE_ROLES:
        source = sorted(item for item in os.environ.items() if item[0].startswith(("AWS_CONTAINER_", "AWS_EC2_")))
    elif method == "custom-process":
        source = [cell.cell_contents for cell in renew.__closure__ or () if type(cell.cell_contents) is str] or None
    else:
        source = None
    return () if source is None else (method, source, os.uname().nodename)  # a daemon may serve several containers


@functools.cache
def _authorities(verify: object) -> str:
    return os.path.abspath(str(sys.modules["botocore.httpsession"].get_cert_path(verify)))
