"""A tool that fetches from listed hosts, with the caller's network access.

The URL comes from a sandbox and is hostile. So is each server's answer, redirects included.
"""

from __future__ import annotations

import base64
import http.client
import ipaddress
import re
import socket
import ssl
import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from ._errors import ToolError
from ._tools import Tool

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_HOST = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f:.]*:[0-9a-f:.]*")
# Of IPv6, only global unicast is public, less the ranges that wrap an IPv4 address.
_IPV6_UNICAST = ipaddress.ip_network("2000::/3")
_IPV6_TO_IPV4 = ipaddress.ip_network("2002::/16")


class _Origin(NamedTuple):
    scheme: str
    host: str
    port: int


def _origin(url: str) -> _Origin:
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or "@" in parts.netloc:
        raise ValueError("it must be http or https, with no user name")
    if not _HOST.fullmatch(parts.hostname or ""):
        raise ValueError("its host is malformed")
    port = _PORTS[parts.scheme] if parts.port is None else parts.port
    return _Origin(parts.scheme, parts.hostname or "", port)


def _parse_rule(entry: str) -> tuple[_Origin, bool]:
    """The origin, and whether the rule is for its subdomains."""
    url = entry if "://" in entry else f"https://{entry}"
    plain = url.replace("://*.", "://", 1)
    try:
        if urlsplit(plain).path not in ("", "/") or "?" in plain or "#" in plain:
            raise ValueError("it must have no path")
        return _origin(plain), plain != url
    except ValueError as error:
        raise ValueError(f"{entry!r} is not a host to fetch from: {error}") from None


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if address.version == 6 and (address not in _IPV6_UNICAST or address in _IPV6_TO_IPV4):
        return False
    return address.is_global and not address.is_multicast


def _hang_up(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


class _Fetcher(NamedTuple):
    rules: list[tuple[_Origin, bool]]
    max_bytes: int
    max_redirects: int
    timeout_ms: int
    allow_private: bool

    def fetch(self, url: str) -> dict[str, Any]:
        if not isinstance(url, str):
            raise ToolError("url must be a string")
        deadline = time.monotonic() + self.timeout_ms / 1000
        try:
            for _ in range(self.max_redirects + 1):
                response, body = self._get(url, deadline)
                if body is not None:
                    return _describe(url, response, body)
                url = urljoin(url, response.headers["Location"])
        except (OSError, http.client.HTTPException) as error:
            late = time.monotonic() >= deadline
            reason = f"it took more than {self.timeout_ms} ms" if late else type(error).__name__
            raise ToolError(f"the fetch failed: {reason}") from None
        except ValueError as error:
            raise ToolError(f"cannot fetch that URL: {error}") from None
        raise ToolError(f"more than {self.max_redirects} redirects")

    def _check(self, url: str) -> _Origin:
        origin = _origin(url)
        for rule, subdomains in self.rules:
            host = origin.host
            named = host.endswith("." + rule.host) if subdomains else host == rule.host
            if named and (origin.scheme, origin.port) == (rule.scheme, rule.port):
                return origin
        raise ToolError(f"{origin.scheme}://{origin.host}:{origin.port} is not a listed host")

    def _connect(self, origin: _Origin, deadline: float) -> socket.socket:
        """Connects to the very addresses that it checks, so a second look-up cannot differ."""
        found = socket.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
        addresses = [str(address[0]) for *_, address in found]
        if not (self.allow_private or _is_address(origin.host) or all(map(_is_public, addresses))):
            raise ToolError(f"{origin.host} has a private address")
        failure: OSError = TimeoutError()
        for address in addresses:
            if (seconds := deadline - time.monotonic()) > 0:
                try:
                    return socket.create_connection((address, origin.port), seconds)
                except OSError as error:
                    failure = error
        raise failure

    def _get(self, url: str, deadline: float) -> tuple[http.client.HTTPResponse, bytes | None]:
        """One hop. A redirect has no body."""
        origin, parts = self._check(url), urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection = http.client.HTTPConnection(origin.host, origin.port)
        connection.default_port = _PORTS[origin.scheme]
        connection.sock = self._connect(origin, deadline)
        # A socket's timeout starts again with each byte, so it does not stop a slow drip.
        with closing(connection), connection.sock.dup() as handle:
            timer = threading.Timer(deadline - time.monotonic(), _hang_up, [handle])
            timer.start()
            try:
                if origin.scheme == "https":
                    connection.sock = ssl.create_default_context().wrap_socket(
                        connection.sock, server_hostname=origin.host)
                connection.request(
                    "GET", quote(target, safe="%/:?=&;@+,$!*'()[]"),
                    headers={"User-Agent": "sandpool-fetch"})
                with connection.getresponse() as response:
                    body = self._read(response)
            finally:
                timer.cancel()
        if time.monotonic() >= deadline:
            raise TimeoutError
        return response, body

    def _read(self, response: http.client.HTTPResponse) -> bytes | None:
        if response.status in _REDIRECTS and "Location" in response.headers:
            return None
        body = response.read(self.max_bytes + 1)
        if len(body) > self.max_bytes:
            raise ToolError(f"the response is larger than {self.max_bytes} bytes")
        if response.length:
            raise http.client.IncompleteRead(body)
        return body


def _describe(url: str, response: http.client.HTTPResponse, body: bytes) -> dict[str, Any]:
    answer = {
        "url": url, "status": response.status, "content_type": response.getheader("Content-Type"),
    }
    try:
        return {**answer, "text": body.decode()}
    except UnicodeDecodeError:
        return {**answer, "base64": base64.b64encode(body).decode()}


def fetch_tool(
    hosts: Iterable[str], *, max_bytes: int = 1 << 20, max_redirects: int = 5,
    timeout_ms: int = 5000, max_calls: int | None = None, allow_private: bool = False,
) -> Tool:
    """A tool named `fetch` that GETs its `url`, if that and each redirect are on a listed host.

    A host is `name`, `*.name` or `name:port`, all https only, or an origin such as
    `http://name:8080`. A name with a private address is refused without `allow_private`.
    """
    if isinstance(hosts, str):
        raise TypeError("hosts is a list of hosts, not one string")
    rules = [_parse_rule(entry) for entry in hosts]
    fetcher = _Fetcher(rules, max_bytes, max_redirects, timeout_ms, allow_private)
    return Tool(fetcher.fetch, max_calls)
