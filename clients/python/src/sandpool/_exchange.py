"""One request from start to reply: the part that both clients share. It trusts the daemon."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast

from ._connection import Call, Event, NotSent
from ._dialer import C, Dialer
from ._errors import Draining, Lost, SandpoolError, Unavailable, UnknownLease
from ._operations import Operation, Request, finish
from ._results import Fields, Output, OutputDecoder

T = TypeVar("T")

_MAX_DEAD_CONNECTIONS = 3
_FIRST_DELAY_SECONDS = 0.02
_MAX_DELAY_SECONDS = 0.5
_MAX_DRAIN_SECONDS = 600


class Exchange(Generic[C]):
    """A context manager: to leave it before the reply is taken cancels the request."""

    reply: Fields | None = None
    _decoder: OutputDecoder | None = None
    _cancelled = False
    _dead_connections = 0
    _delay = _FIRST_DELAY_SECONDS
    _refused_at: float | None = None
    _drained_at = 0.0

    def __init__(self, request: Request, dialer: Dialer[C]) -> None:
        self.request, self.dialer = request, dialer
        self.call = request.call or Call(request.method, request.follower)
        self.connection = cast("C", request.home) if request.call else None
        self._may_resend = request.outlasts_daemon and not request.call

    def __enter__(self) -> None:
        if self.call.answered and not self.call.events:
            raise Lost("the stream broke off earlier, and the rest of it is lost")

    def __exit__(self, *_: object) -> None:
        if self.reply is None and self.connection:
            if self.request.resumable:
                self.connection.leave(self.call)
            else:
                self.connection.abandon(self.call)

    def check_home(self) -> None:
        if self.request.home and not self.request.home.usable:
            raise UnknownLease("the lease ended with its connection; a detached one would not")

    def send(self, connection: C) -> None:
        """If no byte of it leaves, it has no call yet. That is when it is sent again."""
        self.connection = connection
        try:
            connection.start(self.call, self.request.params)
        except NotSent:
            self._dead_connections += 1
            self.check_home()
            if self._dead_connections == _MAX_DEAD_CONNECTIONS:
                raise Unavailable("the daemon closes each new connection: it is stopping, or has "
                                  "its max_connections", retry=True) from None
            return
        self.request.home, self.request.call = connection, self.call
        if self._cancelled:
            self.cancel()

    def take(self, event: Event) -> Output | Event | float | None:
        """Returns what is left to the driver: output, a tool's request, or seconds to sleep."""
        if event.kind == "reply":
            self.reply = event.body or {}
        elif event.kind == "error":
            return self._prepare_resend(event.body)
        elif event.kind == "output":
            self._decoder = self._decoder or OutputDecoder()
            return self.request.report(self._decoder.decode(event.body))
        elif event.kind == "display":
            self.request.show(event.body)
        elif self.connection and self.call.answered:
            self.connection.refuse(event.id, "the job is over")
        else:
            return event
        return None

    def last_output(self) -> Iterable[Output]:
        """The characters that were unfinished at the reply."""
        return map(self.request.report, self._decoder.finish()) if self._decoder else ()

    def _prepare_resend(self, error: SandpoolError) -> float:
        """Raises `error`, or makes the request unsent again and returns the seconds to wait.

        Only a detached lease's is sent again, and only on the word that it never started.
        """
        if not (self._may_resend and error.retry and isinstance(error, (Draining, Unavailable))):
            raise error
        now = time.monotonic()
        if self._refused_at is None:
            self._refused_at = self._drained_at = now
        if isinstance(error, Draining) and now - self._refused_at < _MAX_DRAIN_SECONDS:
            self._drained_at = now
        if self._cancelled or (now - self._drained_at) * 1000 >= self.dialer.reconnect_ms:
            raise error
        self.call = Call(self.request.method, self.request.follower)
        self.connection = self.request.home = self.request.call = None
        self._dead_connections = 0
        self._delay = min(2 * self._delay, _MAX_DELAY_SECONDS)
        return self._delay

    def cancel(self) -> None:
        self._cancelled = True
        if self.connection:
            self.connection.cancel(self.call)


class BaseStream(Generic[C, T]):
    def __init__(self, owner: Any, operation: Operation[T]) -> None:
        self._owner, self._operation = owner, operation
        self._exchange: Exchange[C] = Exchange(next(operation), owner._dialer)
        self._exchange.request.params["stream"] = True
        self._started = False
        self._result: T | None = None

    @property
    def result(self) -> T:
        """The result, once the loop over the output has run to its end."""
        if self._result is None:
            if self._exchange.reply is None:
                raise RuntimeError("a stream has a result only after a whole loop over it")
            self._result = finish(self._operation, self._exchange.reply)
        return self._result

    def cancel(self) -> None:
        """Stops the job, from any thread. The loop goes on to the last output and the result."""
        self._exchange.cancel()

    def _begin(self) -> Exchange[C]:
        if self._started:
            raise RuntimeError("a stream can be looped over only once")
        self._started = True
        return self._exchange
