"""The methods that the two clients share. Each client's driver makes them its own kind."""

from __future__ import annotations

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast, overload

from . import _files, _operations, _processes, _snapshots, _streams
from ._dialer import C, Dialer
from ._operations import L, LeaseState, Operation

T = TypeVar("T", covariant=True)
S = TypeVar("S")

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec

    from ._async import Awaited
    from ._sync import Blocking
    P = ParamSpec("P")
    Coro = Coroutine[Any, Any, T]

    class Method(Protocol[P, T]):
        """For type checkers: a function that gives T if its class blocks, or else a coroutine."""

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...
        @overload
        def __get__(self, of: Blocking, _: Any) -> Callable[P, T]: ...
        @overload
        def __get__(self, of: Awaited, _: Any) -> Callable[P, Coro[T]]: ...
        @overload
        def __get__(self, _: None, of: type[Blocking]) -> Callable[Concatenate[Any, P], T]: ...
        @overload
        def __get__(self, _: None, of: type[Awaited]) -> Callable[Concatenate[Any, P], Coro[T]]: ...


@dataclass
class Declared:
    """Stands for a method, until a driver puts a function in its place."""
    operation: Callable[..., Operation[Any]]
    uses_local_files: bool


def method(
    operation: Callable[Concatenate[Any, P], Operation[T]], *, uses_local_files: bool = False,
) -> Method[P, T]:
    return cast("Method[P, T]", Declared(operation, uses_local_files))


def declared_in(kind: type) -> dict[str, Declared]:
    return {name: one for name in dir(kind)
            if isinstance(one := inspect.getattr_static(kind, name), Declared)}


def streaming(
    operation: Callable[Concatenate[Any, P], Operation[T]], kind: Callable[[Any, Operation[T]], S],
) -> Callable[Concatenate[Any, P], S]:
    """A method that leaves the operation to a stream of that `kind`."""
    @functools.wraps(operation)
    def start(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> S:
        return kind(self, operation(self, *args, **kwargs))
    return start


class BaseClient(Generic[C]):
    _connection_kind: type[C]

    def __init__(
        self, socket: str | os.PathLike[str] | None = None, *, token: str | None = None,
        reconnect_ms: int = 5000,
    ) -> None:
        self._dialer = Dialer(self._connection_kind, socket, token, reconnect_ms)
        self._forwards: set[Any] = set()
        weakref.finalize(self, self._dialer.close)

    hello = method(_operations.hello)
    stats = method(_operations.stats)
    run = method(_operations.run)
    batch = method(_operations.batch)
    leases = method(_operations.leases)
    end_leases = method(_operations.end_leases)
    snapshots = method(_snapshots.snapshots)
    delete_snapshot = method(_snapshots.delete_snapshot)
    export_snapshot = method(_snapshots.export_snapshot, uses_local_files=True)
    import_snapshot = method(_snapshots.import_snapshot, uses_local_files=True)


class BaseLease(LeaseState):
    exec = method(_operations.exec)
    interrupt = method(_operations.interrupt)
    extend = method(_operations.extend)
    snapshot = method(_snapshots.snapshot)
    restore = method(_snapshots.restore)
    pause = method(_snapshots.pause)
    put = method(_files.put)
    get = method(_files.get)
    upload = method(_files.upload, uses_local_files=True)
    download = method(_files.download, uses_local_files=True)
    list = method(_files.list_folder)
    stat = method(_files.stat)
    mkdir = method(_files.mkdir)
    remove = method(_files.remove)
    rename = method(_files.rename)


class BaseProcess(_processes.ProcessState[L]):
    read = method(_processes.read)
    write = method(_processes.write)
    close_input = method(_processes.close_input)
    signal = method(_processes.send_signal)
    kill = method(_processes.kill)
    resize = method(_processes.resize)


class BasePortStream(_streams.StreamState[L]):
    read = method(_streams.read_bytes)
    write = method(_streams.write)
    close_write = method(_streams.close_write)


class BaseWatch(_streams.StreamState[L]):
    read = method(_streams.read_changes)
