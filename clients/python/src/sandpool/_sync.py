"""The blocking client. Tools and callbacks run in the thread that made the call."""

from __future__ import annotations

import builtins
import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from . import _api as api
from . import _operations as operations
from . import _processes as processes
from . import _snapshots as saving
from . import _streams as streams
from ._connection import BlockingConnection, Connection, Event
from ._dialer import Dialer
from ._errors import BadRequest, SandpoolError
from ._exchange import BaseStream, Exchange
from ._forward import Forward
from ._operations import LEASE_ENDED, Operation, producing
from ._processes import Exit
from ._results import Batch, Output, Result
from ._streams import Change, StreamState
from ._tools import Toolbox, Tools, bind, encode_answer, explain_failure, make_toolbox

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec
    P = ParamSpec("P")
T = TypeVar("T")


def _serve_tool(connection: Connection, toolbox: Toolbox, event: Event) -> None:
    try:
        connection.answer(event.id, encode_answer(bind(toolbox, event.body)()))
    except Exception as error:
        connection.refuse(event.id, explain_failure(event.body["name"], error))


def _perform(exchange: Exchange[BlockingConnection]) -> Iterator[Output]:
    """Yields the request's output, and leaves its reply in `exchange`."""
    request, dialer = exchange.request, exchange.dialer
    for name in request.toolbox:
        if inspect.iscoroutinefunction(request.toolbox[name].function):
            raise BadRequest(f"the tool {name} is a coroutine function: use AsyncClient")
    with exchange:
        while exchange.reply is None:
            while not request.call:
                exchange.check_home()
                exchange.send(dialer.current() or dialer.connect())
            assert exchange.connection
            if (step := exchange.take(exchange.connection.wait(exchange.call))) is None:
                continue
            if isinstance(step, Output):
                yield step
            elif isinstance(step, Event):
                _serve_tool(exchange.connection, request.toolbox, step)
            else:
                time.sleep(step)
    yield from exchange.last_output()


def _drive(dialer: Dialer[BlockingConnection], operation: Operation[T]) -> T:
    try:
        request = next(operation)
        while True:
            exchange, failure = Exchange(request, dialer), None
            try:
                for _ in _perform(exchange):
                    pass
            except SandpoolError as error:
                failure = error
            request = operation.throw(failure) if failure else operation.send(exchange.reply or {})
    except StopIteration as done:
        value: T = done.value
        return value
    finally:
        operation.close()


class Stream(BaseStream[BlockingConnection, T]):
    """A job's output as it is written. The loop starts the job, and leaving it early cancels it."""

    def __iter__(self) -> Iterator[Output]:
        return _perform(self._begin())


def _method(
    operation: Callable[Concatenate[Any, P], Operation[T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _drive(self._dialer, operation(self, *args, **kwargs))
    return method


class Blocking:
    """Gives a class a blocking method for each that its bases declare."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, declared in api.declared_in(cls).items():
            setattr(cls, name, _method(declared.operation))


class Process(api.BaseProcess["Lease"], Blocking):
    """A process in a lease. A loop over it yields its output, and its `with` block kills it."""

    _reporter: threading.Thread | None = None

    def _start_reporter(self) -> None:
        self._reporter = threading.Thread(target=self._report, name="sandpool", daemon=True)
        self._reporter.start()

    def wait(self, *, timeout_ms: int | None = None) -> Exit:
        """Waits for its end, and for `on_output` to have had all, or raises TimeoutError."""
        if not self._reporter:
            return _drive(self._dialer, processes.wait(self, timeout_ms))
        self._reporter.join(None if timeout_ms is None else timeout_ms / 1000)
        return self._reported(not self._reporter.is_alive(), timeout_ms)

    def _report(self) -> None:
        with self._noting_failure():
            while pieces := _drive(self._dialer, processes.follow(self)):
                for piece in pieces:
                    with self._noting_failure():
                        if self._on_output:
                            self._on_output(piece)

    def __iter__(self) -> Iterator[Output]:
        while pieces := _drive(self._dialer, processes.next_output(self)):
            yield from pieces

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(*LEASE_ENDED):
            self.kill()


class _Closing(StreamState["Lease"], Blocking):
    def close(self) -> None:
        """Frees it. A read that is waiting, in any thread, ends."""
        self._close()

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()


class PortStream(api.BasePortStream["Lease"], _Closing):
    """A TCP connection to a port in the sandbox. A loop over it yields bytes as they come."""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")


class Watch(api.BaseWatch["Lease"], _Closing):
    """Changes to files. A loop over it yields each Change, until it is closed."""

    def __iter__(self) -> Iterator[Change]:
        while _drive(self._dialer, streams.await_changes(self, None)):
            yield self._changes.popleft()


class Forks(saving.BaseForks["Lease"]):
    """A list of leases, with a Snapshot's `memory` and `left_out`. A `with` block releases them."""

    def __enter__(self) -> Forks:
        return self

    def __exit__(self, *_: object) -> None:
        for lease in self:
            lease.release()


class Lease(api.BaseLease, Blocking):
    """One sandbox, kept for many jobs. Leaving its `with` block releases it."""

    _client: Client

    stream = api.streaming(operations.exec, Stream[Result])
    fork = _method(producing(saving.fork, Forks))
    spawn = _method(producing(processes.spawn, Process))
    process = _method(producing(processes.find, Process))
    connect = _method(producing(streams.connect, PortStream))
    watch = _method(producing(streams.watch, Watch))

    def processes(self) -> builtins.list[Process]:
        """The lease's processes: those that run, and the latest that have ended."""
        return [Process(*one, self) for one in _drive(self._dialer, processes.find_all(self))]

    def forward(self, port: int, *, local_port: int = 0) -> Forward:
        """Serves the sandbox's `port` on 127.0.0.1, at `local_port` or else at a free one."""
        _drive(self._dialer, streams.probe(self))
        return Forward(self, port, local_port)

    def release(self) -> None:
        """Destroys the sandbox, unless the lease has ended already."""
        for forward in self._client._forwards.copy():
            if forward._lease.id == self.id:
                forward.close()
        _drive(self._dialer, operations.release(self))

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Client(api.BaseClient[BlockingConnection], Blocking):
    """A client of the daemon, which threads may share. It connects on first use.

    `socket` defaults to $SANDPOOL_SOCKET, then the host's daemon, then a private one. `token`
    defaults to $SANDPOOL_TOKEN. `reconnect_ms` is how long to wait for a daemon to come back.
    """

    _connection_kind = BlockingConnection
    _forwards: set[Forward]

    stream = api.streaming(operations.run, Stream[Result])
    stream_batch = api.streaming(operations.batch, Stream[Batch])
    lease = _method(producing(operations.lease, Lease))

    def attach(self, id: str, *, tools: Tools = ()) -> Lease:
        """A detached lease, by its id. `tools` are the functions for the grants that it has."""
        return Lease(id, None, None, make_toolbox(tools), None, {}, self)

    def close(self) -> None:
        """Ends this client's jobs, its leases that are not detached, and its private daemon."""
        for forward in self._forwards.copy():
            forward.close()
        self._dialer.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
