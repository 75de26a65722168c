"""A sandbox's whole life through E2B's own client: create, one cell, kill."""

import functools
import os
import subprocess
import time
from pathlib import Path

from common import Client, daemon
from latency import QUIET_S, medians

WARM = 2
ROUNDS = 200
WARM_UP = 30


def measure(build: Path) -> dict[str, float]:
    def in_stock(way: str) -> float:
        assert script.stdin and script.stdout
        client.wait_for_stock("e2b", WARM)
        time.sleep(QUIET_S)
        print(way, file=script.stdin, flush=True)
        return float(script.stdout.readline())

    serve = [str(build / "bin/sandpool"), "http", "--e2b", "--no-auth", "--listen", "127.0.0.1:0"]
    with daemon(build, f"[pool.e2b]\nlazy = no\nwarm = {WARM}\n", default_pools=True) as path, \
            subprocess.Popen([*serve, "--socket", path], stderr=subprocess.PIPE, text=True) as http:
        try:
            assert http.stderr
            url = next(line for line in http.stderr if "listening on" in line).split()[-1]
            env = {**os.environ, "E2B_API_URL": url, "E2B_SANDBOX_URL": url,
                   "E2B_DOMAIN": "localhost", "E2B_API_KEY": "e2b_00"}
            client = Client(path)
            with subprocess.Popen(["node", Path(__file__).with_suffix(".js")], env=env, text=True,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
                ways = {f"life_{way}": functools.partial(in_stock, way)
                        for way in ("e2b", "native")}
                medians(WARM_UP, {**ways})
                return medians(ROUNDS, {**ways})
        finally:
            http.terminate()
