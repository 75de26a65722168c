"""The other ways to run a snippet. Each returns what the snippet printed."""

import contextlib
import gc
import importlib
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from common import PYTHON, time_ms

_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "OPENBLAS_NUM_THREADS": "1", "HOME": "/tmp"}
_LINKS = {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64"}
_BUBBLEWRAP = [
    "bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/usr", "/usr",
    "--ro-bind", "/etc/alternatives", "/etc/alternatives", "--proc", "/proc", "--dev", "/dev",
    "--tmpfs", "/tmp",
    *(word for name, to in _LINKS.items() for word in ("--symlink", to, f"/{name}")),
]


def _python(code: str) -> list[str]:
    """Peers skip `site` where the job can do without it, which is their fastest start."""
    needs_site = "pandas" in code or "pickle" in code
    return [PYTHON, *([] if needs_site else ["-S"]), "-c", code]


def _output(argv: list[str]) -> bytes:
    return subprocess.run(argv, env=_ENVIRONMENT, stdout=subprocess.PIPE, check=True).stdout


def unconfined(code: str) -> bytes:
    return _output(_python(code))


def bubblewrap_program(program: Path, *args: str) -> bytes:
    return bubblewrap_command("--ro-bind", str(program), "/program", "/program", *args)


def bubblewrap_command(*argv: str) -> bytes:
    return _output([*_BUBBLEWRAP, *argv])


def bubblewrap(code: str, *options: str) -> bytes:
    return bubblewrap_command(*options, *_python(code))


@contextlib.contextmanager
def runc(code: str) -> Iterator[Callable[[], bytes]]:
    with tempfile.TemporaryDirectory(prefix="sandpool-bench-") as name:
        bundle = Path(name)
        (bundle / "rootfs").mkdir()
        for link, target in _LINKS.items():
            (bundle / "rootfs" / link).symlink_to(target)
        subprocess.run(["runc", "spec"], cwd=bundle, check=True)
        spec = json.loads((bundle / "config.json").read_text())
        spec["process"].update(terminal=False, args=_python(code), rlimits=[],
                               env=[f"{key}={value}" for key, value in _ENVIRONMENT.items()])
        spec["process"].pop("capabilities")
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["type"] != "cgroup"] + [
            {"destination": path, "source": path, "type": "bind", "options": ["rbind", "ro"]}
            for path in ("/usr", "/etc/alternatives")
        ]
        (bundle / "config.json").write_text(json.dumps(spec))
        command = ["/usr/sbin/runc", "--root", f"{bundle}/state", "run", "--bundle", name]
        yield lambda: _output([*command, f"sandpool-bench-{uuid.uuid4().hex}"])


@contextlib.contextmanager
def ipykernel() -> Iterator[Callable[[str], object]]:
    """A cell on a kernel that is running already."""
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"
    managers = importlib.import_module("jupyter_client.manager")
    with tempfile.TemporaryDirectory(prefix="sandpool-bench-") as name:
        manager = managers.KernelManager(transport="ipc", ip=f"{name}/kernel")
        manager.start_kernel(stderr=subprocess.DEVNULL)
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(timeout=60)
        try:
            yield lambda code: client.execute_interactive(code, output_hook=lambda _: None)
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


class Floor:
    """A waiting, rehearsed fork with no sandbox and no daemon: the least that a new process costs.

    The forks come from a small interpreter of their own, as a template's do.
    """

    def __init__(self) -> None:
        self._process = subprocess.Popen([PYTHON, "-u", "-c", "import peers; peers.serve_floor()"],
                                         cwd=Path(__file__).parent, stdin=subprocess.PIPE,
                                         stdout=subprocess.PIPE, bufsize=0)
        assert self._process.stdin and self._process.stdout
        self._to, self._from = self._process.stdin.fileno(), self._process.stdout.fileno()

    def _read_to(self, mark: bytes) -> None:
        while mark not in os.read(self._from, 4096):
            pass

    def prepare(self) -> None:
        os.write(self._to, b"f")
        self._read_to(b"\1")

    def time_ms(self, code: str) -> float:
        def run() -> None:
            os.write(self._to, code.encode())
            self._read_to(b"\0")

        elapsed = time_ms(run)
        os.write(self._to, b"x")
        return elapsed

    def close(self) -> None:
        self._process.communicate()


def serve_floor() -> None:
    gc.freeze()
    while os.read(0, 1):
        if os.fork() == 0:
            for _ in range(2):
                exec(compile("x = [2]\nprint(len(x), end='')", "dummy", "exec"), {})
            os.write(1, b"\1")
            exec(compile(os.read(0, 4096), "main.py", "exec"), {})
            sys.stdout.flush()
            os.write(1, b"\0")
            os.read(0, 1)  # As a sandbox does, it leaves its exit until after the reply.
            os._exit(0)
        os.wait()
