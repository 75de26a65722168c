"""One MessagePack-RPC connection, shared by any number of threads. It trusts the daemon.

Nothing is read unless some caller waits, so a slow consumer of output slows its job down.
"""

from __future__ import annotations

import itertools
import select
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from signal import SIGKILL
from types import SimpleNamespace
from typing import Any

import msgpack  # type: ignore[import]

from ._errors import BadRequest, Lost, SandpoolError, TooLarge, Unavailable, error_from_wire

MAX_MESSAGE_BYTES = 64 << 20
_MAX_BACKLOG_BYTES = 64 << 20
_EVENT_BYTES = 512  # What an event takes beside its data.
_READ_BYTES = 64 << 10
_AT_ONCE = int(socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
_REQUEST, _RESPONSE, _NOTIFICATION = range(3)
# The compiled unpacker goes from recv() to a message without running Python code, so a signal
# handler's exception cannot make it lose bytes.
_READS_SURVIVE_SIGNALS = not msgpack.Unpacker.__module__.endswith("fallback")


class NotSent(Exception):
    """The connection was dead before the first byte, so the request may go to another."""


@dataclass
class Event:
    """An "output", a "display", or a "tool" request and its id; last, a "reply" or an "error"."""
    kind: str
    body: Any
    id: int = 0


class Call:
    """A request in flight."""

    id = 0
    end = 0  # Its last byte's place among those that its connection sends.
    answered = abandoned = False
    lease: str | None = None
    is_unnamed = True  # What it makes can be found only by its reply.

    def __init__(self, method: str, follower: Follower | None = None) -> None:
        self.method, self.follower = method, follower
        self.events: deque[Event] = deque()

    def add(self, event: Event) -> None:
        self.events.append(event)


class Follower(Call):
    """What comes after the reply to a streamed `spawn`. Each notification counts as a reply.

    Other calls make the connection read on, and a process may write for ever. So output past a
    bound is dropped, and the next piece of its stream has the count.
    """

    def __init__(self) -> None:
        super().__init__("spawn")
        self._added_bytes = self._taken_bytes = 0
        self._dropped: dict[str, int] = {}

    def add(self, event: Event) -> None:
        if event.kind != "output":
            self.events.extend(Event("reply", {"stream": stream, "data": b"", "dropped": count})
                               for stream, count in self._dropped.items())
            self.events.append(event)
            return
        stream, size = event.body["stream"], len(event.body["data"])
        dropped = self._dropped.pop(stream, 0)
        if self._added_bytes - self._taken_bytes > _MAX_BACKLOG_BYTES:
            self._dropped[stream] = dropped + size
        else:
            self._added_bytes += size + _EVENT_BYTES
            self.events.append(Event("reply", {**event.body, "dropped": dropped}))

    def took(self, data: bytes) -> None:
        self._taken_bytes += len(data) + _EVENT_BYTES


_idle_packers: list[Any] = []


def _pack(message: list[Any]) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer()
    try:
        data: bytes = packer.pack(message)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadRequest(f"the request cannot be encoded: {error}") from None
    if len(data) > MAX_MESSAGE_BYTES:
        raise TooLarge("a message holds 64 MiB at most: move large files with a lease's put()")
    if len(data) <= _READ_BYTES:  # A packer's buffer never shrinks.
        _idle_packers.append(packer)
    return data


class Connection:
    """Sends without blocking, and sorts what it reads into calls. A subclass says who reads."""

    def __init__(self, sock: socket.socket, explain_loss: Callable[[], str]) -> None:
        self.usable = True
        self._socket = sock
        self._explain_loss = explain_loss
        # close() only shuts down: a descriptor that another thread is using must not be reused.
        weakref.finalize(self, sock.close)
        self._unpacker = msgpack.Unpacker(
            SimpleNamespace(read=sock.recv), read_size=_READ_BYTES,
            max_buffer_size=2 * MAX_MESSAGE_BYTES)
        self._inbox: deque[list[Any]] = deque()
        self._outbox: deque[bytes | memoryview] = deque()
        self._queued_bytes = self._sent_bytes = 0
        self._ids = itertools.count(1)
        # Reentrant, since the garbage collector may abandon a stream at any point.
        self._lock = threading.RLock()
        self._calls: dict[int, Call] = {}
        self._waiting: dict[Call, Callable[[], object]] = {}

    def start(self, call: Call, params: dict[str, Any]) -> None:
        call.id, call.lease = next(self._ids) & 0xFFFFFFFF, params.get("lease")
        call.is_unnamed = "name" not in params
        data = _pack([_REQUEST, call.id, call.method, [params]])
        with self._lock:
            self._calls[call.id] = call
            if not self._send(data):
                self._calls.pop(call.id, None)
                raise NotSent
            call.end = self._queued_bytes

    def greet(self, token: str) -> None:
        """Presents the token, before the connection is shared."""
        call = Call("hello")
        self.start(call, {"token": token})
        while not call.events:
            self._read()
        if call.events[0].kind == "error":
            raise call.events[0].body

    def answer(self, id: int, text: str) -> None:
        self._send(_pack([_RESPONSE, id, None, text]))

    def refuse(self, id: int, reason: str) -> None:
        error = {"code": "denied", "message": reason, "retry": False}
        self._send(_pack([_RESPONSE, id, error, None]))

    def cancel(self, call: Call) -> None:
        if call.id in self._calls:
            self.tell("cancel", {"request": call.id})

    def abandon(self, call: Call) -> None:
        """The caller has left: cancels the request, and cleans up after whatever still comes."""
        with self._lock:
            call.abandoned = True
            self._waiting.pop(call, None)
            self.cancel(call)
            while call.events:
                self._discard(call, call.events.popleft())
            self._drain(call)

    def leave(self, call: Call) -> None:
        """The caller has left, and a later one will take whatever still comes."""
        with self._lock:
            self._waiting.pop(call, None)
            if not isinstance(call, Follower):
                self.cancel(call)

    def tell(self, method: str, params: dict[str, Any]) -> None:
        """Sends a request whose reply is of no interest."""
        with suppress(NotSent):
            call = Call(method)
            call.abandoned = True
            self.start(call, params)

    def close(self, reason: str, refusal: dict[str, Any] | None = None) -> None:
        """`refusal` is the daemon's word that no unanswered request has started."""
        with self._lock:
            self.usable = False
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            for call in list(self._calls.values()):
                error: SandpoolError = Lost(f"{reason}; the request may have run")
                if refusal:
                    error = error_from_wire(refusal)
                elif call.end > self._sent_bytes:
                    error = Unavailable(f"{reason}; the request never started", retry=True)
                self._deliver(call, Event("error", error))

    def retire(self) -> None:
        """Closes a dead connection, unless replies may still be there for someone to read."""
        with self._lock:
            if not self._calls:
                self.close("the connection was replaced")

    def disown(self) -> None:
        """In a forked child: lets go, and leaves the parent's requests alone."""
        self.usable = False
        self._lock = threading.RLock()
        self._calls.clear()
        self._waiting.clear()
        self._socket.close()

    def _drain(self, call: Call) -> None:
        """Sees to it that an abandoned call's reply is read."""
        raise NotImplementedError

    def _send(self, data: bytes) -> bool:
        """False if no byte left. What does not fit goes to a thread, so that the caller can read:
        the daemon stops reading from a client that does not."""
        with self._lock:
            if not self.usable:
                return False
            try:
                self._outbox.append(data)
                self._queued_bytes += len(data)
                if len(self._outbox) == 1 and self._send_some():
                    threading.Thread(target=self._flush, daemon=True).start()
                return True
            except ConnectionError:
                self.usable = False  # Replies may still be there to read.
                return False
            except BaseException:
                self.close("the connection was interrupted in the middle of a message")
                raise

    def _send_some(self) -> bool:
        """Under the lock, so that close() knows what has left. Says whether more remains."""
        data = self._outbox[0]
        try:
            count = self._socket.send(data, _AT_ONCE)
        except BlockingIOError:
            return True
        self._sent_bytes += count
        if count < len(data):
            self._outbox[0] = memoryview(data)[count:]
        else:
            self._outbox.popleft()
        return bool(self._outbox)

    def _flush(self) -> None:
        room = select.poll()
        room.register(self._socket, select.POLLOUT)
        while True:
            room.poll()
            with self._lock:
                try:
                    if not self._send_some():
                        return
                except ConnectionError:
                    self.usable = False  # Replies, and the reason, may still be there to read.
                    return
                except OSError as error:
                    self.close(f"cannot write to the daemon: {error.strerror}")
                    return

    def _read(self) -> None:
        """Waits for one message and delivers it. For one thread at a time."""
        consistent = _READS_SURVIVE_SIGNALS
        try:
            if not self._inbox:
                try:
                    self._inbox.extend(itertools.islice(self._unpacker, 1))
                except ConnectionError:
                    pass
            if not self._inbox:
                self.close(self._explain_loss())
                return
            with self._lock:
                consistent = False
                self._route(self._inbox.popleft())
                consistent = True
        except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
            self.close(f"the peer does not speak sandpool's protocol ({error!r})")
        finally:
            if not consistent and self.usable:
                self.close("the connection was interrupted in the middle of a message")

    def _route(self, message: list[Any]) -> None:
        if message[0] == _RESPONSE:
            _, id, error, reply = message
            event = Event("error", error_from_wire(error)) if error else Event("reply", reply)
        elif message[0] == _NOTIFICATION:
            if message[1] == "closing":
                why = message[2][0]
                self.close(f"the daemon closed the connection: {why['message']}",
                           why if why["retry"] else None)
            if message[1] not in ("output", "display", "exit"):
                return
            kind = "reply" if message[1] == "exit" else message[1]
            id, event = message[2][0]["request"], Event(kind, message[2][0])
        elif message[2] == "tool":
            id, event = message[3][0]["request"], Event("tool", message[3][0], message[1])
        else:
            self.refuse(message[1], "this client does not know that method")
            return
        if id in self._calls:
            self._deliver(self._calls[id], event)
        elif event.kind == "tool":
            self.refuse(event.id, "the job is over")

    def _deliver(self, call: Call, event: Event) -> None:
        if event.kind in ("reply", "error"):
            call.answered = True
            self._calls.pop(call.id, None)
            if event.kind == "reply" and call.follower and not call.abandoned:
                call.follower.id = call.id
                self._calls[call.id] = call.follower
        if call.abandoned:
            self._discard(call, event)
            if not call.answered:
                return
        call.add(event)
        if wake := self._waiting.pop(call, None):
            wake()

    def _discard(self, call: Call, event: Event) -> None:
        if event.kind == "tool":
            self.refuse(event.id, "the caller has left")
        elif event.kind == "reply" and call.method == "lease":
            self.tell("release", {"lease": event.body["lease"]})
        elif event.kind == "reply" and call.method == "snapshot" and call.is_unnamed:
            self.tell("delete_snapshot", {"snapshot": event.body["snapshot"]})
        elif event.kind == "reply" and call.method == "spawn":
            self.tell("signal", {
                "lease": call.lease, "process": event.body["process"], "signal": SIGKILL})
        elif event.kind == "reply" and call.lease and "stream" in event.body:
            self.tell("close", {"lease": call.lease, "stream": event.body["stream"]})


class BlockingConnection(Connection):
    """A waiting thread reads for itself, and for the others until its own event comes."""

    _reader: Call | None = None

    def wait(self, call: Call) -> Event:
        while not call.events:
            with self._lock:
                if call.events:
                    break
                if self._reader is None:
                    self._reader, turn = call, None
                else:
                    turn = threading.Event()
                    self._waiting[call] = turn.set
            if turn:
                turn.wait()
                continue
            while not call.events:
                self._read()
            self._hand_over(call)
        return call.events.popleft()

    def leave(self, call: Call) -> None:
        super().leave(call)
        self._hand_over(call)

    def _hand_over(self, call: Call) -> None:
        with self._lock:
            if self._reader is call:
                self._reader = None
            if self._reader is None and self._waiting:
                self._waiting.popitem()[1]()

    def _drain(self, call: Call) -> None:
        self._hand_over(call)
        if call.id in self._calls:
            with suppress(RuntimeError):  # No thread starts while the interpreter exits.
                threading.Thread(target=self.wait, args=(call,), daemon=True).start()


class PumpedConnection(Connection):
    """A thread of its own reads, so that it can serve any number of event loops."""

    def __init__(self, sock: socket.socket, explain_loss: Callable[[], str]) -> None:
        super().__init__(sock, explain_loss)
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._pumping = self._idle = False

    def watch(self, call: Call, wake: Callable[[], object]) -> None:
        """Calls `wake` once, from any thread, when the call has an event."""
        with self._lock:
            if call.events:
                wake()
                return
            self._waiting[call] = wake
            self._rouse()
            if not self._pumping:
                threading.Thread(target=self._pump, name="sandpool", daemon=True).start()
                self._pumping = True

    def close(self, reason: str, refusal: dict[str, Any] | None = None) -> None:
        with self._lock:
            super().close(reason, refusal)
            self._rouse()

    def _rouse(self) -> None:
        if self._idle:
            self._idle = False
            self._wakeups.put(None)

    def _drain(self, call: Call) -> None:
        if call.id in self._calls:
            self.watch(call, lambda: None)

    def _pump(self) -> None:
        while True:
            with self._lock:
                if not self.usable and not self._calls:
                    return
                idle = self._idle = not self._waiting
            if idle:
                self._wakeups.get()
            else:
                self._read()
