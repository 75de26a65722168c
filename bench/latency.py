"""One request at a time, with the pool in stock. Times are in milliseconds."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable
from pathlib import Path

import peers
from common import (DESCRIBE, GROUP_BY, MERGE, PIVOT, PRELOAD, PRINT, UNREHEARSED, Client, daemon,
                    median_ms, percentile, time_ms)

WARM = 4
QUIET_S = 0.005
POOLS = f"[pool.python]\nwarm = {WARM}\n[pool.data]\nwarm = {WARM}\npreload = {PRELOAD}\n"


def in_stock_ms(client: Client, pool: str, warm: int, action: Callable[[], object]) -> float:
    client.wait_for_stock(pool, warm)
    time.sleep(QUIET_S)
    return time_ms(action)


def medians(rounds: int, takers: dict[str, Callable[[], float]],
            between: dict[str, Callable[[], float]] | None = None, every: int = 1,
            ) -> dict[str, float]:
    """Takes turns, so that a drift of the machine falls on all alike. Slow peers go `between`."""
    samples = collections.defaultdict(list)
    for turn in range(rounds):
        for name, take in (takers | (between if between and turn % every == 0 else {})).items():
            samples[name].append(take())
    return {name: percentile(times, 50) for name, times in samples.items()}


def _print(client: Client) -> dict[str, float]:
    with contextlib.closing(peers.Floor()) as floor, peers.runc(PRINT) as runc:
        def take_floor() -> float:
            client.wait_for_stock("python", WARM)
            floor.prepare()
            time.sleep(QUIET_S)
            return floor.time_ms(PRINT)

        return medians(450, {
            "print": lambda: in_stock_ms(client, "python", WARM, lambda: client.run(PRINT)),
            "print_floor": take_floor,
        }, every=30, between={
            "print_bubblewrap": lambda: median_ms(lambda: peers.bubblewrap(PRINT), 5),
            "print_unconfined": lambda: median_ms(lambda: peers.unconfined(PRINT), 3),
            "print_runc": lambda: time_ms(runc),
        })


def _pandas_job(client: Client, name: str, code: str) -> dict[str, float]:
    run = functools.partial(client.run, code, "data")
    if run() != peers.bubblewrap(code):
        raise RuntimeError(f"{name} prints something else under bubblewrap")
    return medians(40, {name: lambda: in_stock_ms(client, "data", WARM, run)}, every=8, between={
        f"{name}_bubblewrap": lambda: in_stock_ms(client, "data", WARM,
                                                  lambda: peers.bubblewrap(code)),
    })


def _pandas(client: Client) -> dict[str, float]:
    figures = {}
    for name, code in {"group_by": GROUP_BY, "merge": MERGE, "describe": DESCRIBE,
                       "pivot": PIVOT, "unrehearsed": UNREHEARSED}.items():
        figures.update(_pandas_job(client, name, code))
    figures["group_by_unconfined"] = median_ms(lambda: peers.unconfined(GROUP_BY), 5)
    with peers.runc(GROUP_BY) as runc:
        figures["group_by_runc"] = median_ms(runc, 5)
    return figures


def _cells(client: Client) -> dict[str, float]:
    lease = client.call("lease")["lease"]
    ours = median_ms(lambda: client.call("exec", lease=lease, code="1 + 1"), 1000)
    client.call("release", lease=lease)
    with peers.ipykernel() as cell:
        return {"cell": ours} | {
            f"{name}_ipykernel": median_ms(functools.partial(cell, code), 100)
            for name, code in (("cell", "1 + 1"), ("print", PRINT), ("group_by", GROUP_BY))}


def measure(build: Path) -> dict[str, float]:
    with daemon(build, POOLS) as path:
        client = Client(path)
        client.wait_for_stock("data", WARM)
        return _print(client) | _pandas(client) | _cells(client)
