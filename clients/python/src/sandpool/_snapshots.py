"""Snapshots, as operations for both clients. What one left out is a sandbox's own claim."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ._connection import Connection
from ._errors import BadRequest, SandpoolError
from ._files import read_pieces
from ._local_file import replacing
from ._operations import (
    Granted, L, LeaseState, Limits, Network, Operation, Path, Request, SnapshotRef, accept_lease,
    make_request,
)
from ._results import Fields, Snapshot, SnapshotInfo, Snapshots, take_unanswered, take_warnings
from ._tools import Tools

_MAX_FORKS = 4096
_FORKS_AHEAD = 16
_PIECE_BYTES = 1 << 20


class BaseForks(list[L]):
    def __init__(self, granted: list[Granted], source: Snapshot, parent: L) -> None:
        super().__init__(type(parent)(*one, parent._client) for one in granted)
        self.memory, self.left_out = source.memory, source.left_out


def _parse_snapshot(reply: Fields, name: str | None) -> Snapshot:
    take_warnings(reply)
    return Snapshot(reply["snapshot"], name, reply["memory"], reply["size_bytes"],
                    reply.get("left_out") or [])


def snapshot(
    self: LeaseState, name: str | None = None, *, memory: bool | None = None,
    ttl_ms: int | None = None, labels: Mapping[str, str] | None = None,
    temporary: bool | None = None,
) -> Operation[Snapshot]:
    """Saves the lease's files, and its variables where that can be done. The lease goes on.

    The snapshot lasts until it is deleted or `ttl_ms` has passed; with `temporary`, no longer than
    this client's connection.
    """
    return _parse_snapshot((yield make_request("snapshot", locals())), name)


def restore(
    self: LeaseState, snapshot: SnapshotRef | None = None, *, files_only: bool | None = None,
) -> Operation[None]:
    """Puts the lease back to a snapshot, in a fresh sandbox. Without one, resumes it if paused."""
    reply = yield make_request("restore", locals())
    take_warnings(reply)
    self.sandbox, self.host = reply["sandbox"], reply["host"]


def pause(self: LeaseState) -> Operation[list[str]]:
    """Saves the lease and frees its sandbox, until its next request. Returns what was left out."""
    return list((yield make_request("pause", locals())).get("left_out") or [])


def _take_leases(first: Request, count: int, home: Connection) -> Operation[list[Fields]]:
    """The replies to `count` such requests. After a failure, all that was granted is released."""
    unanswered: deque[Request] = deque()
    granted: list[Fields] = []
    try:
        try:
            while len(granted) < count:
                while len(unanswered) < min(_FORKS_AHEAD, count - len(granted)):
                    unanswered.append(replace(first))
                    unanswered[-1].send_ahead(home)
                granted.append((yield unanswered.popleft()))
            return granted
        except SandpoolError:
            # Waited for, so that a caller who tries again with fewer finds the room.
            for request in unanswered:
                if request.call:
                    home.cancel(request.call)
            while unanswered and unanswered[0].call:
                with suppress(SandpoolError):
                    granted.append((yield unanswered.popleft()))
            while granted:
                with suppress(SandpoolError):
                    yield Request("release", {"lease": granted[-1]["lease"]},
                                  home=None if first.params.get("detach") else home)
                granted.pop()
            raise
    except BaseException:
        for request in unanswered:
            if request.call:
                home.abandon(request.call)
        for reply in granted:
            home.tell("release", {"lease": reply["lease"]})
        raise


def fork(
    self: LeaseState, count: int = 1, *, memory: bool | None = None, limits: Limits | None = None,
    env: Mapping[str, str] | None = None, tools: Tools | None = None, seed: int | None = None,
    labels: Mapping[str, str] | None = None, queue_ms: int | None = None,
    idle_ms: int | None = None, ttl_ms: int | None = None, detach: bool | None = None,
    recover: bool | None = None, network: Network | None = None, listed: bool | None = None,
    pause_ms: int | None = None,
) -> Operation[tuple[list[Granted], Snapshot]]:
    """Makes `count` new leases that start as this one is now: all of them, or none.

    They have its limits, environment, labels, times and `recover`, unless those are given, but none
    of its grants. What could not be copied is in the list's `left_out`, and is logged.
    """
    options = {key: value for key, value in locals().items()
               if key not in ("self", "count", "memory") and value is not None}
    if not isinstance(count, int) or not 1 <= count <= _MAX_FORKS:
        raise BadRequest(f"fork() makes 1 to {_MAX_FORKS} leases, not {count!r}")
    taking = make_request("lease", {"self": object(), **self._heritage, **options})
    saving = make_request("snapshot", {"self": self, "memory": memory, "temporary": True})
    source = _parse_snapshot((yield saving), None)
    home = saving.home
    assert home
    try:
        taking.params["snapshot"] = source.id
        granted = yield from _take_leases(taking, count, home)
    finally:
        home.tell("delete_snapshot", {"snapshot": source.id})
    if source.left_out:
        logging.getLogger("sandpool").warning("sandpool: fork() left out %r", source.left_out)
    taking.home = home
    return [accept_lease(taking, reply) for reply in granted], source


def snapshots(
    self: object, *, labels: Mapping[str, str] | None = None, tenant: str | None = None,
    all: bool | None = None,
) -> Operation[Snapshots]:
    """The tenant's snapshots that have `labels`. The operator may ask for a `tenant`, or `all`."""
    reply = yield make_request("snapshots", locals())
    found = Snapshots(
        SnapshotInfo(one["snapshot"], one.get("name"), one["memory"], one["size_bytes"],
                     one["pool"], one["created"], one.get("expires"), one.get("labels") or {},
                     one.get("tenant"))
        for one in reply["snapshots"])
    found.unanswered = take_unanswered(reply)
    return found


def delete_snapshot(self: object, snapshot: SnapshotRef) -> Operation[None]:
    """Deletes a snapshot. Sandboxes that started from it go on."""
    take_warnings((yield make_request("delete_snapshot", locals())))


def _discard(first: Request, transfer: object) -> None:
    if first.home and transfer is not None:
        first.home.tell(first.method, {"transfer": transfer, "discard": True})


def export_snapshot(self: object, snapshot: SnapshotRef, target: Path) -> Operation[int]:
    """Writes a snapshot to the local file `target`, all or nothing, and returns its size.

    It holds whatever the sandbox held, so a new file is for its owner alone.
    """
    first = make_request("export_snapshot", {"self": self, "snapshot": snapshot})
    transfer, offset = None, 0
    try:
        with replacing(os.fsdecode(target), 0o600) as file:
            reply = yield first
            while True:
                transfer = reply["transfer"] if reply["more"] else None
                offset += file.write(reply["data"])
                if transfer is None:
                    return offset
                reply = yield Request(first.method, {"transfer": transfer, "offset": offset})
    finally:
        _discard(first, transfer)


def import_snapshot(
    self: object, source: Path, *, name: str | None = None, pool: str | None = None,
    ttl_ms: int | None = None, labels: Mapping[str, str] | None = None,
) -> Operation[Snapshot]:
    """Makes a snapshot of a file that was exported. `pool` and `labels` default to the file's."""
    first = make_request("import_snapshot", locals())
    transfer, offset = None, 0
    try:
        with open(first.params.pop("source"), "rb") as file:
            for data, more in read_pieces(file, _PIECE_BYTES):
                later = Request(first.method, {"transfer": transfer, "offset": offset})
                request = later if offset else first
                request.params.update(data=data, more=more)
                reply = yield request
                transfer = reply["transfer"] if more else None
                offset += len(data)
    finally:
        _discard(first, transfer)
    return _parse_snapshot(reply, name)
