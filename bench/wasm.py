"""The wasm tier, beside the same C built natively: under bubblewrap, in the process tier, bare."""

import functools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import latency
import load
import peers
from common import Client, daemon, rate_of, time_ms

CORES = len(os.sched_getaffinity(0))
WARM = 32
SUSTAINED_S = 5
KERNELS = 4
ARGS = ["hash", "these", "four", "words"]


def _build(folder: Path, name: str) -> Path:
    """Returns the native program, which is static as its fastest start is. The module is beside."""
    source, program = Path(__file__).with_name(f"wasm_{name}.c"), folder / name
    subprocess.run(["clang", "-O2", "-static", "-o", program, source], check=True)
    subprocess.run(["clang", "-O2", "--target=wasm32-wasi", "-o", f"{program}.wasm", source],
                   check=True)
    for made in folder.iterdir():
        made.chmod(0o755)
    return program


def _output(client: Client, **params: object) -> bytes:
    result = client.call("run", **params)
    if result["exit_code"] != 0:
        raise RuntimeError(f"the job failed: {result}")
    return bytes(result["stdout"])


def _latency(client: Client, native: Path) -> dict[str, float]:
    jobs: dict[str, tuple[str, dict[str, object]]] = {
        "wasm_ms": ("small", {"args": ARGS}),
        "wasm_process_ms": ("native", {"argv": ["/program", *ARGS]}),
    }
    if {_output(client, pool=pool, **job) for pool, job in jobs.values()} != {
            peers.bubblewrap_program(native, *ARGS)}:
        raise RuntimeError("the module and the native program printed different things")

    def take(pool: str, job: dict[str, object]) -> float:
        for other, _ in jobs.values():
            client.wait_for_stock(other, latency.WARM)
        time.sleep(latency.QUIET_S)
        return time_ms(lambda: _output(client, pool=pool, **job))

    return latency.medians(300, {name: functools.partial(take, *job) for name, job in jobs.items()})


def _rate(client: Client, native: Path) -> dict[str, float]:
    def bubblewrap() -> float:
        """With whichever number of jobs at once suits it best."""
        client.wait_for_stock("small", 1)
        job = functools.partial(peers.bubblewrap_program, native, *ARGS)
        return max(rate_of(job, SUSTAINED_S / 2, workers) for workers in (CORES, 2 * CORES))

    ours, theirs = load.between(
        bubblewrap, lambda: load.sustained(client, "", SUSTAINED_S, pool="small", args=ARGS))
    return {"wasm_rate": ours, "wasm_rate_bubblewrap": theirs}


def _kernel_ms(client: Client, native: Path, kernel: str) -> tuple[float, float]:
    """Ours includes the request, and theirs the start of a process."""
    if _output(client, pool="kernels", args=[kernel]) != subprocess.check_output([native, kernel]):
        raise RuntimeError(f"kernel {kernel} has another result natively")
    times = latency.medians(5, {
        "ours": lambda: time_ms(lambda: _output(client, pool="kernels", args=[kernel])),
        "theirs": lambda: time_ms(lambda: subprocess.check_output([native, kernel])),
    })
    return times["ours"], times["theirs"]


def measure(build: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="sandpool-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        small, kernels = _build(folder, "small"), _build(folder, "kernels")
        with daemon(build, f"""
[pool.small]\nisolation = wasm\nmodule = {small}.wasm\nwarm = {WARM}
[pool.kernels]\nisolation = wasm\nmodule = {kernels}.wasm\nwarm = 1
[pool.native]\ncommand = cat {{file}}\nmount = {small}:/program
warm = {latency.WARM}\n""") as path:
            client = Client(path)
            client.wait_for_stock("kernels", 1)
            client.wait_for_stock("small", WARM)
            figures = _latency(client, small) | _rate(client, small)
            pairs = [_kernel_ms(client, kernels, str(kernel)) for kernel in range(KERNELS)]
    ours, theirs = max(pairs, key=lambda pair: pair[0] / pair[1])
    return figures | {"wasm_compute_ms": ours, "wasm_compute_native_ms": theirs}
