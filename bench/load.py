"""Many requests at once: the sustained rate, the tail under arrivals, and overload."""

import functools
import os
import random
import select
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import peers
from common import GROUP_BY, PRELOAD, PRINT, Client, daemon, percentile, rate_of

SUSTAINED_S = 10
ROUNDS = 3
CORES = len(os.sched_getaffinity(0))
WARM = 32
# A job, and how a peer runs it.
OTHER_RUNTIMES = {"shell": ("echo 1", "bash", "-c"), "node": ("console.log(1)", "node", "-e")}


def sustained(client: Client, code: str, seconds: float, **params: object) -> float:
    """Keeps requests waiting, and counts from when the first stock has been used up."""
    outstanding = 8 * CORES
    for _ in range(outstanding):
        client.socket.sendall(client.encode("run", code=code, **params))
    count = -2 * WARM
    start = time.monotonic()
    while count <= 0 or time.monotonic() - start < seconds:
        error, result = client.receive()
        if error or result["exit_code"] != 0:
            raise RuntimeError(f"a job failed: {error or result}")
        count += 1
        if count == 0:
            start = time.monotonic()
        client.socket.sendall(client.encode("run", code=code, **params))
    rate = count / (time.monotonic() - start)
    for _ in range(outstanding):
        client.receive()
    return rate


def _offer(client: Client, gaps_s: Iterator[float], seconds: float) -> list[tuple[float, float]]:
    """Sends on schedule, whatever comes back. Returns each good job's start and end."""
    sent: dict[int, float] = {}
    good = []
    due = time.perf_counter()
    end = due + seconds
    while due < end or sent:
        now = time.perf_counter()
        requests = []
        while due <= now and due < end:
            requests.append(client.encode("run", code=PRINT))
            sent[client.last_id] = now
            due += next(gaps_s)
        if requests:
            client.socket.sendall(b"".join(requests))
        wait_s = max(due - time.perf_counter(), 0.001) if due < end else 1
        if select.select([client.socket], [], [], wait_s)[0]:
            client.unpacker.feed(client.socket.recv(1 << 18))
            for _, number, error, result in client.unpacker:
                start = sent.pop(number)
                if not error and result["stdout"] == b"1\n":
                    good.append((start, time.perf_counter()))
                elif not error or error["code"] != "busy":
                    raise RuntimeError(f"a job failed: {error or result}")
    return good


def _tail_ms(client: Client, gaps_s: Iterator[float]) -> float:
    client.wait_for_stock("python", WARM)
    return percentile([(end - start) * 1000 for start, end in _offer(client, gaps_s, 15)], 99)


def _goodput(client: Client, rate: float) -> float:
    """Good replies a second while the offer lasts, once the queue has filled."""
    start = time.perf_counter()
    good = _offer(client, iter(lambda: 1 / rate, None), 12)
    return sum(start + 2 <= end < start + 12 for _, end in good) / 10


def between(theirs: Callable[[], float], ours: Callable[[], float]) -> tuple[float, float]:
    """Ours, and the mean of theirs just before and after, from the round with the median ratio."""
    rounds = []
    before = theirs()
    for _ in range(ROUNDS):
        result, after = ours(), theirs()
        rounds.append((result, (before + after) / 2))
        before = after
    return sorted(rounds, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]


def _rates(client: Client, name: str, code: str, *command: str) -> dict[str, float]:
    def bubblewrap() -> float:
        """With whichever number of jobs at once suits it best."""
        client.wait_for_stock("python", 1)
        peer = (functools.partial(peers.bubblewrap_command, *command, code) if command
                else functools.partial(peers.bubblewrap, code))
        return max(rate_of(peer, SUSTAINED_S / 4, workers) for workers in (CORES, 2 * CORES))

    ours, theirs = between(bubblewrap, lambda: sustained(client, code, SUSTAINED_S))
    return {f"{name}_rate": ours, f"{name}_rate_bubblewrap": theirs}


def measure(build: Path) -> dict[str, float]:
    with daemon(build, f"[pool.python]\nwarm = {WARM}\n") as path:
        client = Client(path)
        figures = _rates(client, "print", PRINT)
        rate = figures["print_rate"]
        figures["goodput"], figures["goodput_rate"] = between(
            lambda: sustained(client, PRINT, SUSTAINED_S / 2), lambda: _goodput(client, 10 * rate))
    with daemon(build, f"[pool.python]\nwarm = {WARM}\n") as path:
        client = Client(path)
        draw = random.Random(1)
        figures["p99_even"] = _tail_ms(client, iter(lambda: 4 / rate, None))
        figures["p99_random"] = _tail_ms(client, iter(lambda: draw.expovariate(rate / 4), None))
    for runtime, (code, *command) in OTHER_RUNTIMES.items():
        with daemon(build, f"[pool.python]\nruntime = {runtime}\n") as path:
            figures |= _rates(Client(path), runtime, code, *command)
    with daemon(build, f"[pool.python]\npreload = {PRELOAD}\n") as path:
        return figures | _rates(Client(path), "group_by", GROUP_BY)
