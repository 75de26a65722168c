"""The asyncio client. Coroutine tools run as tasks, and plain ones in threads."""

from __future__ import annotations

import asyncio
import builtins
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager, closing, suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from . import _api as api
from . import _operations as operations
from . import _processes as processes
from . import _snapshots as saving
from . import _streams as streams
from ._connection import Call, Connection, Event, PumpedConnection
from ._dialer import Dialer
from ._errors import SandpoolError
from ._exchange import BaseStream, Exchange
from ._forward import AsyncForward
from ._operations import LEASE_ENDED, Operation, Request, producing
from ._processes import Exit
from ._results import Batch, Fields, Output, Result
from ._streams import Change, StreamState
from ._tools import Toolbox, Tools, bind, encode_answer, explain_failure, make_toolbox

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec
    P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound="AbstractAsyncContextManager[Any]")


async def _wait(connection: PumpedConnection, call: Call) -> Event:
    if not call.events:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrived.set)

        connection.watch(call, wake)
        await arrived.wait()
    return call.events.popleft()


async def _serve_tool(connection: Connection, toolbox: Toolbox, event: Event) -> None:
    try:
        function = bind(toolbox, event.body)
        is_coroutine = inspect.iscoroutinefunction(function)
        value = function() if is_coroutine else await asyncio.to_thread(function)
        if inspect.isawaitable(value):
            value = await value
        connection.answer(event.id, encode_answer(value))
    except asyncio.CancelledError:
        connection.refuse(event.id, "the call was cancelled")
        raise
    except Exception as error:
        connection.refuse(event.id, explain_failure(event.body["name"], error))


async def _perform(exchange: Exchange[PumpedConnection]) -> AsyncIterator[Output]:
    """Yields the request's output, and leaves its reply in `exchange`."""
    request, dialer = exchange.request, exchange.dialer
    tool_calls: set[asyncio.Task[None]] = set()
    try:
        with exchange:
            while exchange.reply is None:
                while not request.call:
                    exchange.check_home()
                    live = dialer.current()
                    exchange.send(live if live else await asyncio.to_thread(dialer.connect))
                assert exchange.connection
                step = exchange.take(await _wait(exchange.connection, exchange.call))
                if isinstance(step, Output):
                    yield step
                elif isinstance(step, Event):
                    task = asyncio.create_task(
                        _serve_tool(exchange.connection, request.toolbox, step))
                    tool_calls.add(task)
                    task.add_done_callback(tool_calls.discard)
                elif step:
                    await asyncio.sleep(step)
    finally:
        for task in tool_calls:
            task.cancel()
    for output in exchange.last_output():
        yield output


async def _ask(dialer: Dialer[PumpedConnection], request: Request) -> Fields | SandpoolError:
    exchange = Exchange(request, dialer)
    try:
        async for _ in _perform(exchange):
            pass
    except SandpoolError as error:
        return error
    return exchange.reply or {}


def _resume(operation: Operation[T], outcome: Any) -> Request | StopIteration:
    """Hands it a reply or an error, or None to start it. Its end is returned, not raised."""
    try:
        if isinstance(outcome, SandpoolError):
            return operation.throw(outcome)
        return operation.send(outcome)
    except StopIteration as done:
        return done


async def _drive(dialer: Dialer[PumpedConnection], operation: Operation[T]) -> T:
    with closing(operation):
        step = _resume(operation, None)
        while isinstance(step, Request):
            step = _resume(operation, await _ask(dialer, step))
    return cast(T, step.value)


async def _in_thread(function: Callable[..., T], *args: object) -> T:
    """A cancellation waits for the function, so that nothing runs beside the clean-up."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *args)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        future.exception()
        raise


async def _drive_in_threads(dialer: Dialer[PumpedConnection], operation: Operation[T]) -> T:
    """For an operation that works on local files between its requests."""
    try:
        step = await _in_thread(_resume, operation, None)
        while isinstance(step, Request):
            step = await _in_thread(_resume, operation, await _ask(dialer, step))
    except BaseException:
        await _in_thread(operation.close)
        raise
    return cast(T, step.value)


class AsyncStream(BaseStream[PumpedConnection, T]):
    """As Stream, for `async for`."""

    def __aiter__(self) -> AsyncIterator[Output]:
        return _perform(self._begin())


def _method(
    operation: Callable[Concatenate[Any, P], Operation[T]], in_threads: bool = False,
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        drive = _drive_in_threads if in_threads else _drive
        return await drive(self._dialer, operation(self, *args, **kwargs))
    return method


class _Opening(Generic[R]):
    """Serves both `await pool.lease()` and `async with pool.lease()`, and their like."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, R]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, R]:
        return self._open().__await__()

    async def __aenter__(self) -> R:
        self._opened = await self
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.__aexit__(None, None, None)


def _opening(
    operation: Callable[Concatenate[Any, P], Operation[R]],
) -> Callable[Concatenate[Any, P], _Opening[R]]:
    @functools.wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> _Opening[R]:
        started = operation(self, *args, **kwargs)
        return _Opening(lambda: _drive(self._dialer, started))
    return method


class Awaited:
    """Gives a class a coroutine function for each method that its bases declare."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, declared in api.declared_in(cls).items():
            setattr(cls, name, _method(declared.operation, declared.uses_local_files))


class AsyncProcess(api.BaseProcess["AsyncLease"], Awaited):
    """As Process, with methods to await. `on_output` may be a coroutine function."""

    _reporter: asyncio.Task[None] | None = None

    def _start_reporter(self) -> None:
        self._reporter = asyncio.create_task(self._report())

    async def wait(self, *, timeout_ms: int | None = None) -> Exit:
        """Waits for its end, and for `on_output` to have had all, or raises TimeoutError."""
        if not self._reporter:
            return await _drive(self._dialer, processes.wait(self, timeout_ms))
        seconds = None if timeout_ms is None else timeout_ms / 1000
        await asyncio.wait([self._reporter], timeout=seconds)
        return self._reported(self._reporter.done(), timeout_ms)

    async def _report(self) -> None:
        with self._noting_failure():
            while pieces := await _drive(self._dialer, processes.follow(self)):
                for piece in pieces:
                    with self._noting_failure():
                        value = self._on_output(piece) if self._on_output else None
                        if inspect.isawaitable(value):
                            await value

    async def __aiter__(self) -> AsyncIterator[Output]:
        while pieces := await _drive(self._dialer, processes.next_output(self)):
            for piece in pieces:
                yield piece

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(*LEASE_ENDED):
            await self.kill()


class _Closing(StreamState["AsyncLease"], Awaited):
    async def close(self) -> None:
        """Frees it. A read that is waiting, in any task, ends."""
        self._close()

    async def __aenter__(self: T) -> T:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close()


class AsyncPortStream(api.BasePortStream["AsyncLease"], _Closing):
    """As PortStream, with methods to await. A read that is cancelled loses nothing."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read():
            yield data


class AsyncWatch(api.BaseWatch["AsyncLease"], _Closing):
    """As Watch, with methods to await."""

    async def __aiter__(self) -> AsyncIterator[Change]:
        while await _drive(self._dialer, streams.await_changes(self, None)):
            yield self._changes.popleft()


class AsyncForks(saving.BaseForks["AsyncLease"]):
    """As Forks, for `async with`."""

    async def __aenter__(self) -> AsyncForks:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(lease.release() for lease in self))


class AsyncLease(api.BaseLease, Awaited):
    """As Lease, with methods to await."""

    _client: AsyncClient

    stream = api.streaming(operations.exec, AsyncStream[Result])
    fork = _opening(producing(saving.fork, AsyncForks))
    spawn = _opening(producing(processes.spawn, AsyncProcess))
    process = _method(producing(processes.find, AsyncProcess))
    connect = _opening(producing(streams.connect, AsyncPortStream))
    watch = _opening(producing(streams.watch, AsyncWatch))

    async def processes(self) -> builtins.list[AsyncProcess]:
        """The lease's processes: those that run, and the latest that have ended."""
        found = await _drive(self._dialer, processes.find_all(self))
        return [AsyncProcess(*one, self) for one in found]

    def forward(self, port: int, *, local_port: int = 0) -> _Opening[AsyncForward]:
        """Serves the sandbox's `port` on 127.0.0.1, at `local_port` or else at a free one."""
        async def open() -> AsyncForward:
            await _drive(self._dialer, streams.probe(self))
            return AsyncForward(self, port, local_port)
        return _Opening(open)

    async def release(self) -> None:
        """Destroys the sandbox, unless the lease has ended already."""
        for forward in self._client._forwards.copy():
            if forward._lease.id == self.id:
                await forward.close()
        await _drive(self._dialer, operations.release(self))

    async def __aenter__(self) -> AsyncLease:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()


class AsyncClient(api.BaseClient[PumpedConnection], Awaited):
    """As Client, with methods to await. Tasks, loops and threads may share it."""

    _connection_kind = PumpedConnection
    _forwards: set[AsyncForward]

    stream = api.streaming(operations.run, AsyncStream[Result])
    stream_batch = api.streaming(operations.batch, AsyncStream[Batch])
    lease = _opening(producing(operations.lease, AsyncLease))

    def attach(self, id: str, *, tools: Tools = ()) -> AsyncLease:
        """A detached lease, by its id. `tools` are the functions for the grants that it has."""
        return AsyncLease(id, None, None, make_toolbox(tools), None, {}, self)

    async def close(self) -> None:
        """Ends this client's jobs, its leases that are not detached, and its private daemon."""
        for forward in self._forwards.copy():
            await forward.close()
        await asyncio.to_thread(self._dialer.close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
