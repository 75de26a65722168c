"""Each method of the API, written once for both clients. Sizes from a sandbox are hostile.

An operation is a generator: it yields a Request, is sent the reply, and returns the method's value.
Its first parameter becomes the method's `self`.
"""

from __future__ import annotations

import copy
import functools
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Union

from ._connection import Call, Connection, Follower, NotSent
from ._errors import Draining, Lost, UnknownLease
from ._results import (
    Batch, Ended, Expiry, Fields, File, Hello, LeaseInfo, Leases, Output, Result, Shown,
    Snapshot, SnapshotInfo, parse_batch, parse_result, parse_shown, take_unanswered, take_warnings,
)
from ._tools import Toolbox, Tools, grants, make_toolbox

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec
    P = ParamSpec("P")

# A longer wait is made of several requests.
_MAX_WAIT_MS = 30_000
# What a lease's forks take from it, beside what its snapshot holds.
_INHERITED = ("labels", "recover", "idle_ms", "ttl_ms", "idle_max_ms", "ttl_max_ms", "pause_ms")
# After these, nothing is left to clean up.
LEASE_ENDED = (UnknownLease, Lost, Draining)

T = TypeVar("T")
Data = Union[str, bytes]
Path = Union[str, bytes, "os.PathLike[str]"]
Files = Union[Mapping[str, Data], Iterable[File]]
Mode = Literal["script", "cell"]
OnOutput = Callable[[Output], object]
OnDisplay = Callable[[Shown], object]
# A text is a snapshot's id or its name.
SnapshotRef = Union[str, Snapshot, SnapshotInfo]


class Limits(TypedDict, total=False):
    wall_ms: int
    cpu_ms: int
    cpus: float
    memory_bytes: int
    pids: int
    scratch_bytes: int
    output_bytes: int
    flood_bytes: int


class Network(TypedDict, total=False):
    """What a sandbox may reach: each of `allow` is HOST, HOST:PORT or *.DOMAIN."""
    allow: Sequence[str]


class Input(TypedDict, total=False):
    """One run of a batch."""
    stdin: Data
    args: Sequence[Data]
    files: Files


@dataclass
class Request:
    method: str
    params: Fields
    toolbox: Toolbox = field(default_factory=dict)
    on_output: OnOutput | None = None
    on_display: OnDisplay | None = None
    # The only connection on which it can succeed.
    home: Connection | None = None
    # Set once it has been sent. To yield it then is to wait for its reply.
    call: Call | None = None
    # Its reply is kept for a later caller, if this one leaves.
    resumable: bool = False
    follower: Follower | None = None
    # It is for a detached lease, which the next daemon will have.
    outlasts_daemon: bool = False

    def send_ahead(self, home: Connection) -> None:
        """Sends it now, so that the operation can work until it needs the reply."""
        call = Call(self.method)
        try:
            home.start(call, self.params)
        except NotSent:
            raise Lost("the connection to the daemon broke in the middle of a call") from None
        self.home, self.call = home, call

    def report(self, output: Output) -> Output:
        if self.on_output:
            self.on_output(output)
        return output

    def show(self, fields: Fields) -> None:
        if self.on_display:
            self.on_display(parse_shown(fields, fields.get("display", {})))


Operation = Generator[Request, Fields, T]


@dataclass(eq=False)
class LeaseState:
    # The id of a detached lease is a credential, so it stays out of logs.
    id: str = field(repr=False)
    sandbox: str | None
    host: str | None
    _toolbox: Toolbox = field(repr=False)
    _home: Connection | None = field(repr=False)
    _heritage: Fields = field(repr=False)
    _client: Any = field(repr=False)

    @property
    def _dialer(self) -> Any:
        return self._client._dialer


L = TypeVar("L", bound=LeaseState)


def finish(operation: Operation[T], reply: Fields) -> T:
    """The value of an operation that makes one request."""
    try:
        operation.send(reply)
    except StopIteration as done:
        value: T = done.value
        return value
    raise AssertionError("the operation made a second request")


def producing(
    operation: Callable[Concatenate[Any, P], Operation[Any]], kind: Callable[..., T],
) -> Callable[Concatenate[Any, P], Operation[T]]:
    """The operation, with its values and its client made into a `kind`."""
    @functools.wraps(operation)
    def produce(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Operation[T]:
        return kind(*(yield from operation(self, *args, **kwargs)), self)
    return produce


def waits(total_ms: float | None) -> Iterator[int]:
    """The `wait_ms` of each request, until `total_ms` has passed. There is at least one."""
    left = math.inf if total_ms is None else total_ms
    deadline = time.monotonic() * 1000 + left
    while True:
        yield math.ceil(min(left, _MAX_WAIT_MS))
        if (left := deadline - time.monotonic() * 1000) <= 0:
            return


def encode_path(path: Path) -> bytes:
    name = os.fspath(path)
    return name if isinstance(name, bytes) else name.encode("utf-8", "surrogateescape")


def _encode_files(files: Files) -> list[Fields]:
    if isinstance(files, Mapping):
        return [{"path": encode_path(path), "data": data} for path, data in files.items()]
    return [
        {"path": encode_path(file.path), "data": file.data, "executable": file.executable}
        for file in files
    ]


def _snapshot_id(snapshot: SnapshotRef) -> str:
    return snapshot.id if isinstance(snapshot, (Snapshot, SnapshotInfo)) else snapshot


_ENCODERS: dict[str, Callable[[Any], object]] = {
    "files": _encode_files, "path": encode_path, "to": encode_path, "cwd": encode_path, "env": dict,
    "snapshot": _snapshot_id,
}


def make_request(method: str, arguments: Fields) -> Request:
    """From an operation's `locals()`, whose names are the protocol's."""
    params: Fields = {}
    request = Request(method, params)
    for key, value in arguments.items():
        if value is None:
            continue
        if key == "self":
            if isinstance(value, LeaseState):
                params["lease"], request.home = value.id, value._home
                request.toolbox, request.outlasts_daemon = value._toolbox, value._home is None
        elif key in ("on_output", "on_display"):
            setattr(request, key, value)
        else:
            params[key] = _ENCODERS[key](value) if key in _ENCODERS else value
    if request.on_output or request.on_display:
        params["stream"] = True
    if "tools" in params:
        request.toolbox = make_toolbox(params["tools"])
        params["tools"] = grants(request.toolbox)
    return request


def hello(self: object) -> Operation[Hello]:
    """The daemon's version, pools and features."""
    reply = yield Request("hello", {})
    return Hello(*(reply[key] for key in ("protocol", "version", "host", "pools", "features")))


def stats(self: object) -> Operation[Fields]:
    """The counters of each pool, here and in the fleet."""
    return (yield Request("stats", {}))


def run(
    self: object, code: Data | None = None, *, pool: str | None = None,
    argv: Sequence[Data] | None = None, mode: Mode | None = None,
    args: Sequence[Data] | None = None, stdin: Data | None = None,
    env: Mapping[str, str] | None = None, files: Files | None = None,
    collect: Sequence[str] | None = None, limits: Limits | None = None, tools: Tools | None = None,
    seed: int | None = None, labels: Mapping[str, str] | None = None, queue_ms: int | None = None,
    isolation: str | None = None, on_output: OnOutput | None = None, cwd: Path | None = None,
    network: Network | None = None, snapshot: SnapshotRef | None = None,
    files_only: bool | None = None, on_display: OnDisplay | None = None,
) -> Operation[Result]:
    """Runs `code` or `argv` in a fresh sandbox; or with neither, a wasm pool's module.

    With `snapshot`, it has that snapshot's files. If that has variables, `code` is a cell that sees
    them, unless `mode` says otherwise.
    """
    return parse_result((yield make_request("run", locals())))


def batch(
    self: object, code: Data | None = None, *, inputs: Iterable[Input],
    build: Sequence[Data] | None = None, stop_on_failure: bool | None = None,
    pool: str | None = None, argv: Sequence[Data] | None = None, mode: Mode | None = None,
    args: Sequence[Data] | None = None, stdin: Data | None = None,
    env: Mapping[str, str] | None = None, files: Files | None = None,
    collect: Sequence[str] | None = None, limits: Limits | None = None, tools: Tools | None = None,
    seed: int | None = None, labels: Mapping[str, str] | None = None, queue_ms: int | None = None,
    isolation: str | None = None, on_output: OnOutput | None = None, cwd: Path | None = None,
    network: Network | None = None, snapshot: SnapshotRef | None = None,
    files_only: bool | None = None, on_display: OnDisplay | None = None,
) -> Operation[Batch]:
    """Runs one program on each input, each in a fresh sandbox, after `build` has run once."""
    request = make_request("batch", locals())
    request.params["inputs"] = [
        {**one, "files": _encode_files(one["files"])} if "files" in one else one for one in inputs
    ]
    return parse_batch((yield request))


Granted = tuple[str, str, str, Toolbox, Union[Connection, None], Fields]


def accept_lease(request: Request, reply: Fields) -> Granted:
    """The fields of a LeaseState."""
    take_warnings(reply)
    params = request.params
    return (reply["lease"], reply["sandbox"], reply["host"], request.toolbox,
            None if params.get("detach") else request.home,
            {key: copy.copy(params[key]) for key in _INHERITED if key in params})


def lease(
    self: object, pool: str | None = None, *, limits: Limits | None = None,
    env: Mapping[str, str] | None = None, tools: Tools | None = None, seed: int | None = None,
    labels: Mapping[str, str] | None = None, queue_ms: int | None = None,
    isolation: str | None = None, idle_ms: int | None = None, ttl_ms: int | None = None,
    detach: bool | None = None, recover: bool | None = None, network: Network | None = None,
    listed: bool | None = None, idle_max_ms: int | None = None, ttl_max_ms: int | None = None,
    snapshot: SnapshotRef | None = None, files_only: bool | None = None,
    pause_ms: int | None = None,
) -> Operation[Granted]:
    """Keeps one sandbox for many jobs.

    With `detach`, it outlives the connection. With `recover`, it outlives its interpreter. With
    `listed`, `leases()` gives its id. With `pause_ms`, it frees its sandbox while it is idle.
    """
    request = make_request("lease", locals())
    return accept_lease(request, (yield request))


def exec(
    self: LeaseState, code: Data | None = None, *, argv: Sequence[Data] | None = None,
    mode: Mode | None = None, args: Sequence[Data] | None = None, stdin: Data | None = None,
    env: Mapping[str, str] | None = None, files: Files | None = None,
    collect: Sequence[str] | None = None, limits: Limits | None = None, tools: Tools | None = None,
    seed: int | None = None, labels: Mapping[str, str] | None = None, queue_ms: int | None = None,
    on_output: OnOutput | None = None, cwd: Path | None = None,
    on_display: OnDisplay | None = None,
) -> Operation[Result]:
    """Runs `code` as a notebook cell, or `argv`, after the lease's earlier jobs."""
    return parse_result((yield make_request("exec", locals())))


def interrupt(self: LeaseState) -> Operation[None]:
    """Interrupts the running job, as Ctrl-C does."""
    yield make_request("interrupt", locals())


def release(self: LeaseState) -> Operation[None]:
    with suppress(*LEASE_ENDED):
        yield make_request("release", locals())


def extend(
    self: LeaseState, *, ttl_ms: int | None = None, idle_ms: int | None = None,
    pause_after_ms: int | None = None,
) -> Operation[Expiry]:
    """Makes the lease end `ttl_ms` from now, or after `idle_ms` without a request.

    It pauses `pause_after_ms` from now, whatever runs in it.
    """
    reply = yield make_request("extend", locals())
    return Expiry(reply["expires"], reply["idle_ms"])


def leases(
    self: object, *, sandbox: str | None = None, labels: Mapping[str, str] | None = None,
    tenant: str | None = None, all: bool | None = None, host: str | None = None,
    usage: bool | None = None,
) -> Operation[Leases]:
    """The `listed` leases that match. With `all`, the others too, without their ids."""
    reply = yield make_request("leases", locals())
    keys = [key.name for key in fields(LeaseInfo)]
    entries: list[Any] = [{"paused": False, **one} for one in reply["leases"]]
    found = Leases(LeaseInfo(*map(one.get, keys)) for one in entries)
    found.unanswered = take_unanswered(reply)
    return found


def end_leases(
    self: object, *, sandbox: str | None = None, labels: Mapping[str, str] | None = None,
    tenant: str | None = None, all: bool | None = None, host: str | None = None,
) -> Operation[Ended]:
    """Ends the leases that match."""
    reply = yield make_request("end_leases", locals())
    return Ended(reply["ended"], take_unanswered(reply))
