"""What a user's type checker must see. `make lint-types` checks this file, and nothing runs it.

An `ignore` marks a mistake that must be caught: mypy reports one that is not needed.
"""

from __future__ import annotations

from typing import Any, Protocol

from typing_extensions import assert_type

from sandpool import (
    AsyncClient, AsyncLease, AsyncProcess, Change, Client, Entry, Exit, Lease, Process,
    ProcessOutput, Result,
)


def blocking(pool: Client) -> None:
    assert_type(pool.run("1", limits={"wall_ms": 1}), Result)
    assert_type(Client.run(pool, "1"), Result)
    assert_type(pool.stream("1").result, Result)
    pool.run("1", seed="1")  # type: ignore[arg-type]
    pool.run("1", sead=1)  # type: ignore[call-arg]
    with pool.lease() as box:
        assert_type(box.list(), list[Entry])
        assert_type(box.upload("a", "b"), int)
        assert_type(box.fork()[0], Lease)
        assert_type(box.processes(), list[Process])
        assert_type(box.spawn(["sh"]).read(), ProcessOutput)
        assert_type(box.process(1).wait(), Exit)
        assert_type(box.connect(80).read(), bytes)
        assert_type(box.watch().read(), list[Change])


async def awaited(pool: AsyncClient) -> None:
    assert_type(await pool.run("1", limits={"wall_ms": 1}), Result)
    assert_type(await AsyncClient.run(pool, "1"), Result)
    assert_type(pool.stream("1").result, Result)
    await pool.run("1", seed="1")  # type: ignore[arg-type]
    pool.run("1")  # type: ignore[unused-coroutine]
    async with pool.lease() as box:
        assert_type(await box.list(), list[Entry])
        assert_type(await box.upload("a", "b"), int)
        assert_type((await box.fork())[0], AsyncLease)
        assert_type(await box.processes(), list[AsyncProcess])
        assert_type(await (await box.spawn(["sh"])).read(), ProcessOutput)
        assert_type(await (await box.process(1)).wait(), Exit)
        assert_type(await (await box.connect(80)).read(), bytes)
        assert_type(await (await box.watch()).read(), list[Change])


class Runner(Protocol):
    def run(self, code: str) -> Result: ...


runner: Runner = Client()


class Wrapped(Client):
    def run(self, *args: Any, **kwargs: Any) -> Result:
        return super().run(*args, **kwargs)
