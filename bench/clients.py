"""What the Python package and the HTTP server add to a job, in milliseconds."""

import contextlib
import functools
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from common import PRINT, Client, daemon, python_package
from latency import WARM, in_stock_ms, medians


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


def _compare(build: Path, path: Path, client: Client) -> dict[str, float]:
    sandpool = python_package()
    take = functools.partial(in_stock_ms, client, "python", WARM)
    with sandpool.Client(path) as package, _http(build, path) as post:
        return medians(500, {
            "bare_client": lambda: take(lambda: client.run(PRINT)),
            "python_client": lambda: take(lambda: package.run(PRINT)),
            "http_client": lambda: take(post),
        })


def measure(build: Path) -> dict[str, float]:
    with daemon(build, f"[pool.python]\nwarm = {WARM}\n") as path:
        return _compare(build, path, Client(path))
