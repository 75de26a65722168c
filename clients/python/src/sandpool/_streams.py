"""Ports and watches, as operations for both clients. What they carry is a sandbox's."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any, Generic

from ._connection import Connection
from ._errors import Cancelled, Lost, SandpoolError
from ._operations import Data, L, LeaseState, Operation, Path, Request, make_request, waits
from ._results import Fields, decode_path

_WRITE_BYTES = 1 << 20


@dataclass(frozen=True)
class Change:
    """`type` is "create", "write", "remove", "rename" or "chmod"; "overflow" if some were lost."""
    type: str
    path: str


class StreamState(Generic[L]):
    """A stream of the daemon's, which belongs to the connection that opened it."""

    def __init__(self, id: int, home: Connection | None, lease: L) -> None:
        assert home
        self._id, self._home, self._lease, self._dialer = id, home, lease, lease._dialer
        self._ended = self._closed = False
        self._data = memoryview(b"")
        self._changes: deque[Change] = deque()
        # A read whose caller left. Its reply may hold what the stream will never give again.
        self._unfinished: Request | None = None

    def _request(self, method: str, params: Fields) -> Request:
        if self._closed:
            raise Cancelled("the stream has been closed")
        if not self._home.usable:
            raise Lost("the stream ended with its connection to the daemon")
        return make_request(method, {"self": self._lease, "stream": self._id, **params})

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._home.tell("close", {"lease": self._lease.id, "stream": self._id})


def _open(request: Request) -> Operation[tuple[int, Connection | None]]:
    return (yield request)["stream"], request.home


def connect(self: LeaseState, port: int) -> Operation[tuple[int, Connection | None]]:
    """Opens a TCP connection to `port` on the sandbox's loopback."""
    return _open(make_request("connect", locals()))


def watch(
    self: LeaseState, path: Path = ".", *, recursive: bool | None = None,
) -> Operation[tuple[int, Connection | None]]:
    """Reports changes to `path` from now on; with `recursive`, in the folders below it too."""
    return _open(make_request("watch", locals()))


def probe(lease: LeaseState) -> Operation[None]:
    """Fails if the lease has ended, or its host has no workspaces."""
    yield make_request("processes", {"self": lease})


def _read(stream: StreamState[Any], wait_ms: int) -> Operation[Fields]:
    """One reply, which may be empty."""
    reply: Fields = {}
    while not reply:
        resumed, stream._unfinished = stream._unfinished, None
        request = resumed or stream._request("read", {"wait_ms": wait_ms})
        request.resumable = True
        try:
            reply = yield request
        except SandpoolError as error:
            if not (stream._closed or resumed and isinstance(error, Cancelled)):
                raise
        except BaseException:
            stream._unfinished = request
            raise
        if stream._closed:
            raise Cancelled("the stream has been closed")
    stream._ended = reply["end"]
    return reply


def read_bytes(
    self: StreamState[Any], size: int = -1, *, timeout_ms: int | None = None,
) -> Operation[bytes]:
    """Waits for bytes, and returns `size` at most; b"" at the end. May raise TimeoutError."""
    for wait_ms in waits(timeout_ms):
        if not self._data and not self._ended:
            self._data = memoryview((yield from _read(self, wait_ms))["data"])
        if self._data or self._ended:
            data = bytes(self._data if size < 0 else self._data[:size])
            self._data = self._data[len(data):]
            return data
    raise TimeoutError(f"nothing came in {timeout_ms} ms")


def pieces_to_write(data: Data) -> list[memoryview]:
    view = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
    return [view[at:at + _WRITE_BYTES] for at in range(0, len(view), _WRITE_BYTES)]


def write(self: StreamState[Any], data: Data) -> Operation[None]:
    """Sends all of `data`, and waits while the other end is behind."""
    for piece in pieces_to_write(data):
        yield self._request("write", {"data": piece})


def close_write(self: StreamState[Any]) -> Operation[None]:
    """Tells the other end that no more will come. Its answer can still be read."""
    yield self._request("write", {"data": b"", "close": True})


def await_changes(stream: StreamState[Any], total_ms: int | None) -> Operation[bool]:
    """Says whether there are any to take."""
    for wait_ms in waits(total_ms):
        if stream._changes or stream._ended or stream._closed:
            break
        try:
            events = (yield from _read(stream, wait_ms))["events"]
        except Cancelled:
            if not stream._closed:
                raise
            break
        stream._changes.extend(
            Change(event["type"], decode_path(event.get("path") or b"")) for event in events)
    return bool(stream._changes)


def read_changes(self: StreamState[Any], *, wait_ms: int = 0) -> Operation[list[Change]]:
    """The changes since the last read. If there are none, waits up to `wait_ms` for one."""
    yield from await_changes(self, wait_ms)
    return [self._changes.popleft() for _ in range(len(self._changes))]
