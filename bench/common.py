"""What every measurement needs: a daemon, a bare client, and timing."""

import contextlib
import importlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgpack  # type: ignore[import]

PYTHON = "/usr/bin/python3"
PRELOAD = "numpy, pandas, matplotlib.pyplot"

PRINT = "print(1)"
GROUP_BY = """\
import pandas as pd
df = pd.DataFrame({"shop": ["a", "b", "c", "d"] * 25, "units": range(100)})
print(df.groupby("shop")["units"].sum().to_dict())
"""
MERGE = """\
import pandas as pd
left = pd.DataFrame({"id": range(50), "x": [n * 7 % 13 for n in range(50)]})
right = pd.DataFrame({"id": range(0, 100, 2), "y": range(50)})
print(left.merge(right, on="id").sort_values(["x", "y"]).head(3).values.tolist())
"""
DESCRIBE = """\
import io
import pandas as pd
text = "a,b\\n" + "".join(f"{n},{n * n / 7}\\n" for n in range(100))
print(pd.read_csv(io.StringIO(text)).describe().round(2).to_dict())
"""
PIVOT = """\
import pandas as pd
df = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=90), "tag": list("xyz") * 30})
df = df.assign(month=df.day.dt.month, tag=df.tag.str.upper(), n=df.day.dt.day.rolling(3).max())
print(df.pivot_table(index="month", columns="tag", values="n").to_csv())
"""
# No program that a template rehearses does any of this.
UNREHEARSED = """\
import pandas as pd
df = pd.DataFrame({"age": [n * 7 % 60 if n % 9 else None for n in range(90)],
                   "tags": ["a b", "b", "c a"] * 30})
df["band"] = pd.cut(df.age.interpolate().bfill().clip(5, 55), [0, 20, 40, 60])
df["place"] = df.age.rank()
top = df.assign(tags=df.tags.str.split()).explode("tags").nlargest(12, "place")
print(pd.get_dummies(top[["band", "tags"]]).sum().to_dict())
"""


class Client:
    """The wire protocol and no more, so that a time is the daemon's and not a library's."""

    def __init__(self, path: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.unpacker = msgpack.Unpacker()
        self.last_id = 0

    def encode(self, method: str, **params: object) -> bytes:
        self.last_id += 1
        return bytes(msgpack.packb([0, self.last_id, method, [params]]))

    def receive(self) -> tuple[Any, Any]:
        """The next reply's error and result."""
        while True:
            for message in self.unpacker:
                return message[2], message[3]
            data = self.socket.recv(65536)
            if not data:
                raise ConnectionError("the daemon closed the connection")
            self.unpacker.feed(data)

    def call(self, method: str, **params: object) -> Any:
        self.socket.sendall(self.encode(method, **params))
        error, result = self.receive()
        if error:
            raise RuntimeError(f"{method}: {error}")
        return result

    def run(self, code: str, pool: str = "python") -> bytes:
        result = self.call("run", code=code, pool=pool)
        if result["exit_code"] != 0:
            raise RuntimeError(f"the job failed: {result}")
        return bytes(result["stdout"])

    def wait_for_stock(self, pool: str, warm: int, patience_s: float = 180) -> None:
        """Returns when the pool is full and nothing is being built or torn down."""
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline:
            now = self.call("stats")["pools"][pool]
            if now["warm"] >= warm and now["starting"] == now["dying"] == 0:
                return
            time.sleep(0.003 if warm - now["warm"] < 10 else 0.2)
        raise TimeoutError(f"{pool} never had {warm} warm sandboxes")


@contextlib.contextmanager
def daemon(build: Path, settings: str, server: str = "",
           default_pools: bool = False) -> Iterator[Path]:
    """Runs `sandpool serve` with every guard and the audit trail on, and yields its socket."""
    with tempfile.TemporaryDirectory(prefix="sandpool-bench-") as name:
        folder = Path(name)
        path = folder / "socket"
        config = folder / "sandpool.ini"
        config.write_text(f"[server]\nsocket = {path}\nstate_dir = {folder}\n{server}\n"
                          f"default_pools = {'yes' if default_pools else 'no'}\n{settings}")
        process = subprocess.Popen([build / "bin/sandpool", "serve", "--config", config])
        try:
            while not path.exists():
                if process.poll() is not None:
                    raise RuntimeError("the daemon did not start")
                time.sleep(0.01)
            time.sleep(0.05)
            yield path
        finally:
            process.terminate()
            process.wait()


def python_package() -> Any:
    """The checkout's own."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "clients/python/src"))
    return importlib.import_module("sandpool")


def processes_of(socket_path: Path, skipped_levels: int = 0) -> list[Path]:
    """The /proc folders of the daemon on a socket and of all beneath it, level by level."""
    def children(processes: list[Path]) -> list[Path]:
        return [Path("/proc", pid) for process in processes
                for listing in process.glob("task/*/children")
                for pid in listing.read_text().split()]

    levels = [[child for child in children([Path("/proc/self")])
               if bytes(socket_path.parent) in (child / "cmdline").read_bytes()]]
    while levels[-1]:
        levels.append(children(levels[-1]))
    return [process for level in levels[skipped_levels:] for process in level]


def idle_cpu_ms(processes: list[Path], seconds: float) -> float:
    """The CPU time that they use in each second of a wait."""
    def used_ns() -> int:
        return sum(int(stat.read_text().split()[0])
                   for process in processes for stat in process.glob("task/*/schedstat"))

    before = used_ns()
    time.sleep(seconds)
    return (used_ns() - before) / 1e6 / seconds


def time_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def percentile(samples: Sequence[float], percent: float) -> float:
    return sorted(samples)[min(int(len(samples) * percent / 100), len(samples) - 1)]


def median_ms(action: Callable[[], object], count: int) -> float:
    action()
    return percentile([time_ms(action) for _ in range(count)], 50)


def rate_of(action: Callable[[], object], seconds: float, workers: int) -> float:
    """Completions a second, with `workers` at it at once."""
    start = time.monotonic()

    def work() -> int:
        count = 0
        while time.monotonic() - start < seconds:
            action()
            count += 1
        return count

    with ThreadPoolExecutor(workers) as threads:
        total = sum(done.result() for done in [threads.submit(work) for _ in range(workers)])
    return total / (time.monotonic() - start)


def warm_ms(client: Client, code: str, warm: int, count: int) -> float:
    """The median time of a job in the pool `python`, which is full and at rest before each."""
    samples = []
    for _ in range(count):
        client.wait_for_stock("python", warm)
        time.sleep(0.1)
        samples.append(time_ms(lambda: client.run(code)))
    return percentile(samples, 50)


def idle_cost(socket_path: Path, warm: int) -> tuple[float, float]:
    """For each waiting sandbox: MiB charged to its cgroup, and percent of a core."""
    processes = processes_of(socket_path, skipped_levels=2)  # Their first ones, and all below.
    cpu_percent = idle_cpu_ms(processes, 3) / 10 / warm

    groups = dict(line.split(":", 2)[1:] for line in (processes[-1] / "cgroup").read_text().split())
    counter = (f"/sys/fs/cgroup/memory{groups['memory']}/memory.usage_in_bytes"
               if "memory" in groups else f"/sys/fs/cgroup{groups['']}/memory.current")
    return int(Path(counter).read_text()) / 2**20, cpu_percent
