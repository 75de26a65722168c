"""A lease's processes, as operations for both clients. Their output and ends are a sandbox's."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from signal import SIGKILL
from typing import Any, Generic, Union

from ._connection import Follower
from ._errors import BadRequest, Lost, NotFound, SandpoolError
from ._operations import (
    Data, L, LeaseState, OnOutput, Operation, Path, Request, make_request, waits,
)
from ._results import Fields, Output, OutputDecoder, decode_path
from ._streams import pieces_to_write

Pty = Union[bool, Mapping[str, int]]
# What a Process is made of: its description, the request for its streamed output, and the callback.
Found = tuple[Fields, Union[Request, None], Union[OnOutput, None]]

_STREAMS = ("stdout", "stderr")
_PAST_THE_END = (1 << 53) - 1


@dataclass(frozen=True)
class Exit:
    """How a process ended. `status` is as a job's: "exited", "signaled", "wall_limit" and so on."""
    status: str
    exit_code: int | None
    signal: int | None

    @property
    def ok(self) -> bool:
        return self.status == "exited" and self.exit_code == 0


@dataclass(frozen=True)
class ProcessOutput:
    """What a process wrote since the last read. `exit` is None until there is no more to read.

    `stdout_dropped` counts bytes that were lost before `stdout_bytes`. `stdout` says so too.
    """
    stdout: str
    stderr: str
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_dropped: int
    stderr_dropped: int
    exit: Exit | None

    @property
    def running(self) -> bool:
        return self.exit is None


def _parse_exit(fields: Fields) -> Exit:
    status = fields.get("status") or ("signaled" if fields.get("signal") else "exited")
    return Exit(status, fields.get("exit_code"), fields.get("signal"))


class ProcessState(Generic[L]):
    """`exit` is None until its end has been seen. The offsets are where the next read starts."""

    def __init__(
        self, fields: Fields, streamed: Request | None, on_output: OnOutput | None, lease: L,
    ) -> None:
        self.id: int = fields["process"]
        self.pid: int = fields["pid"]
        self.argv = [decode_path(arg) if isinstance(arg, bytes) else arg for arg in fields["argv"]]
        self.exit = None if fields.get("running", True) else _parse_exit(fields)
        self.stdout_offset = self.stderr_offset = 0
        self._lease, self._streamed, self._on_output = lease, streamed, on_output
        self._decoder, self._stream_decoder = OutputDecoder(), OutputDecoder()
        self._stream_ended = False
        self._failure: Exception | None = None
        self._dialer = lease._dialer
        if on_output:
            self._start_reporter()

    def _start_reporter(self) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id}, argv={self.argv!r}, exit={self.exit!r})"

    def _request(self, method: str, params: Fields) -> Request:
        return make_request(method, {"self": self._lease, "process": self.id, **params})

    def _take(self, reply: Fields, stream: str) -> Output:
        """What of the reply lies past the stream's offset, which then moves on."""
        key = f"{stream}_offset"
        fresh = max(reply[key] - getattr(self, key), 0)
        data = reply[stream][-fresh:] if fresh else b""
        setattr(self, key, getattr(self, key) + fresh)
        fields = {"stream": stream, "data": data, "dropped": fresh - len(data)}
        return self._decoder.decode(fields, final=not reply["running"])

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Around `on_output`, which has no caller to raise to until `wait`."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, SandpoolError):
                logging.getLogger("sandpool").exception("sandpool: on_output failed")
            self._failure = self._failure or error
            self._on_output = None

    def _reported(self, done: bool, timeout_ms: int | None) -> Exit:
        if self._failure:
            raise self._failure
        if not done:
            raise _still_running(self, timeout_ms)
        if not self.exit:
            raise Lost("the task that called on_output was cancelled")
        return self.exit


def _still_running(process: ProcessState[Any], timeout_ms: int | None) -> TimeoutError:
    return TimeoutError(f"process {process.id} is still running after {timeout_ms} ms")


def spawn(
    self: LeaseState, argv: Sequence[Data], *, env: Mapping[str, str] | None = None,
    cwd: Path | None = None, pty: Pty | None = None, wall_ms: int | None = None,
    labels: Mapping[str, str] | None = None, stream: bool | None = None,
    on_output: OnOutput | None = None,
) -> Operation[Found]:
    """Starts a process beside the lease's jobs. `pty` is True, or {"rows": ..., "cols": ...}.

    With `stream` or `on_output`, it waits for its output to be taken, so that none is dropped.
    """
    if isinstance(pty, bool):
        pty = {"rows": 24, "cols": 80} if pty else None
    request = make_request("spawn", locals())
    request.on_output = None
    request.follower = Follower() if request.params.get("stream") else None
    fields = {**(yield request), "argv": argv}
    if not request.follower:
        return fields, None, None
    streamed = Request("spawn", {}, home=request.home, call=request.follower, resumable=True)
    return fields, streamed, on_output


def find_all(lease: LeaseState) -> Operation[list[Found]]:
    reply = yield make_request("processes", {"self": lease})
    return [(fields, None, None) for fields in reply["processes"]]


def find(self: LeaseState, id: int) -> Operation[Found]:
    """The process with that `id`, whoever started it. Reading starts at its first byte."""
    for found in (yield from find_all(self)):
        if found[0]["process"] == id:
            return found
    raise NotFound(f"the lease has no process {id!r}: processes() lists those that it has")


def _read(process: ProcessState[Any], total_ms: int | None) -> Operation[Fields]:
    for wait_ms in waits(total_ms):
        offsets = {"stdout_offset": process.stdout_offset, "stderr_offset": process.stderr_offset}
        reply = yield process._request("read", {**offsets, "wait_ms": wait_ms})
        if not reply["running"]:
            process.exit = _parse_exit(reply)
            break
        if any(reply[key] > offset for key, offset in offsets.items()):
            break
    return reply


def read(self: ProcessState[Any], *, wait_ms: int = 0) -> Operation[ProcessOutput]:
    """The output since the last read. If there is none, waits up to `wait_ms` for some."""
    reply = yield from _read(self, wait_ms)
    out, err = (self._take(reply, stream) for stream in _STREAMS)
    return ProcessOutput(out.text, err.text, out.data, err.data, out.dropped, err.dropped,
                         None if reply["running"] else self.exit)


def follow(process: ProcessState[Any]) -> Operation[Iterator[Output] | None]:
    """The next of a streamed process's pieces, or None after the last."""
    request = process._streamed
    assert request and isinstance(request.call, Follower)
    if process._stream_ended:
        return None
    fields = yield request
    if "data" in fields:
        request.call.took(fields["data"])
        return iter([process._stream_decoder.decode(fields)])
    process.exit, process._stream_ended = _parse_exit(fields), True
    return process._stream_decoder.finish()


def next_output(process: ProcessState[Any]) -> Operation[Iterator[Output] | None]:
    """The next pieces, or None after the last. One that is not taken stays unread."""
    if process._on_output:
        raise BadRequest("this process's output goes to on_output: use read() to see it again")
    if process._streamed:
        return (yield from follow(process))
    reply = yield from _read(process, None)
    pieces = (piece for stream in _STREAMS
              if (piece := process._take(reply, stream)).data or piece.text)
    first = next(pieces, None)
    return chain([first], pieces) if first else iter(()) if reply["running"] else None


def wait(process: ProcessState[Any], timeout_ms: int | None) -> Operation[Exit]:
    for wait_ms in waits(timeout_ms):
        if not process.exit:
            reply = yield process._request("read", {
                "stdout_offset": _PAST_THE_END, "stderr_offset": _PAST_THE_END, "wait_ms": wait_ms})
            if not reply["running"]:
                process.exit = _parse_exit(reply)
        if process.exit:
            return process.exit
    raise _still_running(process, timeout_ms)


def write(self: ProcessState[Any], data: Data) -> Operation[None]:
    """Sends all of `data` to its input or its terminal, and waits while it is behind."""
    for piece in pieces_to_write(data):
        yield self._request("write", {"data": piece})


def close_input(self: ProcessState[Any]) -> Operation[None]:
    """Ends its input."""
    yield self._request("write", {"data": b"", "close": True})


def send_signal(self: ProcessState[Any], signal: int) -> Operation[None]:
    """Sends it a signal, such as `signal.SIGTERM`."""
    yield self._request("signal", {"signal": signal})


def kill(self: ProcessState[Any]) -> Operation[None]:
    """Sends it SIGKILL, unless it has ended and been forgotten."""
    with suppress(NotFound):
        yield from send_signal(self, SIGKILL)


def resize(self: ProcessState[Any], rows: int, cols: int) -> Operation[None]:
    """Changes the size of its terminal."""
    yield self._request("resize", {"rows": rows, "cols": cols})
