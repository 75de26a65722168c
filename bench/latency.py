"""One request at a time, with the pool in stock. Times are in milliseconds."""

import contextlib
import functools
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import peers
from common import (DESCRIBE, GROUP_BY, MERGE, PRELOAD, PRINT, Client, daemon, median_ms,
                    percentile, time_ms)

WARM = 4
QUIET_S = 0.005
POOLS = f"[pool.python]\nwarm = {WARM}\n[pool.data]\nwarm = {WARM}\npreload = {PRELOAD}\n"


def in_stock_ms(client: Client, pool: str, warm: int, action: Callable[[], object]) -> float:
    client.wait_for_stock(pool, warm)
    time.sleep(QUIET_S)
    return time_ms(action)


def _medians(count: int, takers: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Takes turns, so that a drift of the machine falls on all alike."""
    rounds = [{name: take() for name, take in takers.items()} for _ in range(count)]
    return {name: percentile([row[name] for row in rounds], 50) for name in takers}


def _print(client: Client) -> dict[str, float]:
    with contextlib.closing(peers.Floor()) as floor, peers.runc(PRINT) as runc:
        def take_floor() -> float:
            client.wait_for_stock("python", WARM)
            floor.prepare()
            time.sleep(QUIET_S)
            return floor.time_ms(PRINT)

        figures = _medians(300, {
            "print": lambda: in_stock_ms(client, "python", WARM, lambda: client.run(PRINT)),
            "print_floor": take_floor,
        })
        figures["print_bubblewrap"] = median_ms(lambda: peers.bubblewrap(PRINT), 100)
        figures["print_unconfined"] = median_ms(lambda: peers.unconfined(PRINT), 50)
        figures["print_runc"] = median_ms(runc, 20)
    return figures


def _pandas(client: Client) -> dict[str, float]:
    figures = {}
    for name, code in (("group_by", GROUP_BY), ("merge", MERGE), ("describe", DESCRIBE)):
        run = functools.partial(client.run, code, "data")
        if run() != peers.bubblewrap(code):
            raise RuntimeError(f"{name} prints something else under bubblewrap")
        figures[name] = percentile([in_stock_ms(client, "data", WARM, run) for _ in range(60)], 50)
        figures[f"{name}_bubblewrap"] = median_ms(functools.partial(peers.bubblewrap, code), 7)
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


@contextlib.contextmanager
def _http(build: Path, path: Path) -> Iterator[Callable[[], object]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = path.with_name("token")
    token.write_text("bench")
    server = subprocess.Popen([build / "bin/sandpool", "http", "--socket", path,
                               "--listen", f"127.0.0.1:{port}", "--token-file", token])
    connection = socket.socket()

    def post() -> None:
        """As bare as the socket's client, so that the difference is the server's."""
        body = json.dumps({"code": PRINT})
        connection.sendall("POST /v1/run HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer bench\r\n"
                           "Content-Type: application/json\r\n"
                           f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        if json.loads(connection.recv(65536).partition(b"\r\n\r\n")[2])["stdout"] != "1\n":
            raise RuntimeError("the job failed over HTTP")

    try:
        time.sleep(0.5)
        connection.connect(("127.0.0.1", port))
        yield post
    finally:
        connection.close()
        server.terminate()
        server.wait()


def _clients(build: Path, path: Path, client: Client) -> dict[str, float]:
    sys.path.insert(0, str(Path(__file__).parent.parent / "clients/python/src"))
    import sandpool  # type: ignore[import]

    take = functools.partial(in_stock_ms, client, "python", WARM)
    with sandpool.Client(path) as package, _http(build, path) as post:
        return _medians(200, {
            "bare_client": lambda: take(lambda: client.run(PRINT)),
            "python_client": lambda: take(lambda: package.run(PRINT)),
            "http_client": lambda: take(post),
        })


def measure(build: Path) -> dict[str, float]:
    with daemon(build, POOLS) as path:
        client = Client(path)
        client.wait_for_stock("data", WARM)
        return _print(client) | _pandas(client) | _cells(client) | _clients(build, path, client)
