"""A fleet: what the hop to another host adds to a run, and what 1,000 hosts cost Redis."""

import contextlib
import os
import random
import resource
import selectors
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import PRINT, PYTHON, Client, daemon, percentile, time_ms

RUNS = 300
WARM = 4
HOSTS = 1000
LOAD_S = 5
# A large fleet's round, as docs/fleet.md describes it. The period is the mean after jitter.
PERIOD_S = 0.95
SAMPLE = 32
POOLS = ("python", "python-data", "shell", "node")


def _command(*words: object) -> bytes:
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


def _fetch(port: int, *words: object) -> bytes:
    """The reply to a command that gives one string."""
    with socket.create_connection(("127.0.0.1", port)) as server, server.makefile("rb") as replies:
        server.sendall(_command(*words))
        return replies.read(max(0, int(replies.readline()[1:])))


@contextlib.contextmanager
def _redis(folder: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "",
               "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not any(b"Ready to accept" in line for line in process.stdout or ()):
                raise RuntimeError("redis-server did not start")
            yield port
        finally:
            process.kill()


def _settings(folder: Path, port: int, name: str, pools: str) -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = probe.getsockname()[1]
    return (f"[fleet]\nname = {name}\nredis = redis://127.0.0.1:{port}\n"
            f"listen = 127.0.0.1:{listen}\nsecret_file = {folder}/key\n{pools}")


def _hop(direct: Client, forwarded: Client) -> dict[str, float]:
    """The same pool from its own host and from another, in turns, always with full stock."""
    forwarded.run(PRINT)
    times: dict[Client, list[float]] = {direct: [], forwarded: []}
    for _ in range(RUNS):
        for client, samples in times.items():
            direct.wait_for_stock("python", WARM)
            samples.append(time_ms(lambda: client.run(PRINT)))
    near, far = (percentile(samples, 50) for samples in times.values())
    return {"direct_p50_ms": near, "forwarded_p50_ms": far, "hop_added_p50_ms": far - near}


def _round(host: int, record: bytes, chance: random.Random) -> bytes:
    name = f"host-{host}"
    commands = [_command("GET", f"load:host:{name}"),
                _command("SET", f"load:host:{name}", record, "PX", 2200)]
    for key in ("load:hosts", *(f"load:pool:{pool}" for pool in POOLS)):
        commands += [_command("SADD", key, name), _command("PEXPIRE", key, 10000)]
    others = (f"load:host:host-{other}" for other in chance.sample(range(HOSTS), SAMPLE))
    return b"".join([*commands, _command("SRANDMEMBER", "load:hosts", SAMPLE),
                     _command("SCARD", "load:hosts"), _command("MGET", *others)])


def _usage(port: int) -> dict[str, float]:
    info = dict(line.split(":", 1) for line in _fetch(port, "INFO").decode().split() if ":" in line)
    return {"commands": float(info["total_commands_processed"]),
            "cpu_s": float(info["used_cpu_sys"]) + float(info["used_cpu_user"]),
            "sent_bytes": float(info["total_net_output_bytes"]),
            "memory_bytes": float(info["used_memory"]), "time_s": time.monotonic()}


def _redis_load(port: int, record: bytes) -> dict[str, float]:
    """Each simulated host has a connection, and sends a real host's commands and record."""
    chance = random.Random(1)
    rounds = [_round(host, record, chance) for host in range(HOSTS)]
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        links = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in rounds]
        for link in links:
            selector.register(link, selectors.EVENT_READ)

        def play(periods: int) -> dict[str, float]:
            start = time.monotonic()
            for turn in range(periods * HOSTS):
                links[turn % HOSTS].sendall(rounds[turn % HOSTS])
                for ready, _ in selector.select(0):
                    os.read(ready.fd, 1 << 20)
                time.sleep(max(0, start + turn * PERIOD_S / HOSTS - time.monotonic()))
            return _usage(port)
        before, after = play(1), play(LOAD_S)

    rate = {name: (after[name] - before[name]) / (after["time_s"] - before["time_s"])
            for name in after}
    return {"redis_commands_per_s": rate["commands"], "redis_cpu_percent": 100 * rate["cpu_s"],
            "redis_sent_mib_per_s": rate["sent_bytes"] / 2**20,
            "redis_memory_mib": after["memory_bytes"] / 2**20}


def measure(build: Path) -> dict[str, float]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    serving = f"[pool.python]\nruntime = python\ninterpreter = {PYTHON}\nwarm = {WARM}\n"
    asleep = [f"[pool.{pool}]\nruntime = shell\nlazy = yes\n" for pool in POOLS[1:]]
    with tempfile.TemporaryDirectory(prefix="sandpool-bench-") as name, _redis(Path(name)) as port:
        folder = Path(name)
        (folder / "key").touch(mode=0o600)
        (folder / "key").write_bytes(os.urandom(32))
        with daemon(build, _settings(folder, port, "far", serving + "".join(asleep))) as far:
            with daemon(build, _settings(folder, port, "near", asleep[0])) as near:
                figures = _hop(Client(far), Client(near))
            record = _fetch(port, "GET", "sandpool:host:far")
        return {**figures, **_redis_load(port, record)}
