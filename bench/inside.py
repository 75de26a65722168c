"""Jobs that are long enough for their own work to count, in milliseconds from request to reply."""

import functools
from pathlib import Path

import peers
from common import Client, daemon
from latency import WARM, in_stock_ms, medians

JOBS = {
    "prints": "for n in range(150_000):\n    print(n)",
    "computing": "print(sum(n * n % 7 for n in range(1_500_000)))",
    "files": """\
import os
paths = [f"/tmp/{n}" for n in range(3000)]
for path in paths:
    with open(path, "w") as file:
        file.write("x" * 1000)
print(sum(len(open(path).read()) for path in paths))
for path in paths:
    os.unlink(path)
""",
    "memory": "for _ in range(2):\n    print(len(b'x' * (128 << 20)))",
    "processes": """\
import subprocess
print(sum(subprocess.call(["/bin/true"]) for _ in range(100)))
""",
}


def measure(build: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    with daemon(build, f"[pool.python]\nwarm = {WARM}\n") as path:
        client = Client(path)
        take = functools.partial(in_stock_ms, client, "python", WARM)
        for name, code in JOBS.items():
            if client.run(code) != peers.bubblewrap(code):
                raise RuntimeError(f"{name} prints something else under bubblewrap")
            figures |= medians(9, {
                f"inside_{name}": lambda: take(lambda: client.run(code)),
                f"inside_{name}_bubblewrap": lambda: take(lambda: peers.bubblewrap(code)),
            })
    return figures
