"""The real `sandpool serve`, with its files in a temporary folder."""
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import textwrap
from pathlib import Path

from . import cgroups
from .host import SANDPOOL
from .processes import descendants, parent_of, program_of
from .rpc import Client
from .vm import with_emulation
from .waiting import PATIENCE, SLOWDOWN, WALL_S, wait_until

SANITIZER_REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|: runtime error: ")
START_S = int(min(120 * SLOWDOWN, 600))
# For pools whose sandboxes are dear. Stock that grows with demand would only be thrown away.
NO_GROWTH = "[server]\nshrink = 50ms\n"


def standard_pools(tier="process"):
    """Settings for the four usual pools, in one isolation tier."""
    pools = {
        "python": "runtime = python\ninterpreter = /usr/bin/python3\nwarm = 2",
        "python-data": "runtime = python\ninterpreter = /usr/bin/python3\nlazy = yes\nwarm = 1\n"
                       f"preload = numpy, pandas, matplotlib.pyplot\nstart_timeout = {START_S}s",
        "shell": "runtime = shell\nlazy = yes\nwarm = 1",
        "node": "runtime = node\nlazy = yes\nwarm = 1",
    }
    if tier == "gvisor":  # A restore costs half what a start does, which test_gvisor.py has.
        pools["python"] += "\npreload = os"
    if not shutil.which("node"):
        del pools["node"]
    wall = f"wall = {WALL_S}s\n" * (tier != "vm")  # which gets a longer one
    return NO_GROWTH * (tier != "process") + "".join(
        f"[pool.{name}]\n{body}\n{wall}isolation = {tier}\n" for name, body in pools.items())


class DaemonExited(AssertionError):
    """The daemon ended instead of serving."""

    def __init__(self, status, log):
        super().__init__(f"the daemon exited with status {status}:\n{log}")
        self.status, self.log = status, log


class Daemon:
    """Use it in a `with`, or through the `start_daemon` fixture.

    `settings` is INI text, which may be indented. `socket`, `state_dir` and `audit` go in
    `folder` unless it sets them. `wrapper` is an argv that executes the daemon in its own place,
    such as `ip netns exec NAME`. `env` is added to the environment; `popen` goes to Popen.
    """

    def __init__(self, settings="", *, wrapper=(), env=None, **popen):
        # Not pytest's tmp_path, which is too long for a socket and closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="sandpool-test-"))
        self.folder.chmod(0o755)
        self.config = self.folder / "sandpool.ini"
        self.log_path = self.folder / "log"
        self.process = None
        self._command = [*cgroups.wrapper_into(cgroups.delegate()), *wrapper,
                         SANDPOOL, "serve", "--config", self.config]
        self._popen = {"env": {**os.environ, **(env or {})}, **popen}
        self._clients = []
        self.write_settings(settings)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def write_settings(self, settings):
        text = with_emulation(textwrap.dedent(settings)) + "\n[server]\n"
        paths = []
        for key, name in (("socket", "socket"), ("state_dir", "state"), ("audit", "audit.jsonl")):
            given = re.search(rf"^\s*{key}\s*=\s*(.*?)\s*$", text, re.MULTILINE)
            paths.append(Path(given[1]) if given else self.folder / name)
            if not given:
                text += f"{key} = {paths[-1]}\n"
        self.socket, self.state_dir, self.audit_path = paths
        self.config.write_text(text)

    def use_program(self, program):
        """From its next start, as after an upgrade."""
        self._command[self._command.index("serve") - 1] = program

    def start(self):
        """Starts it, again if it was stopped, and waits for an answer. Raises DaemonExited."""
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, **self._popen)
        wait_until(self._answers, "the daemon to answer")
        return self

    def _answers(self):
        if self.process.poll() is not None:
            raise DaemonExited(self.process.returncode, self.log())
        try:
            with Client(self.socket, timeout=2) as client:
                return client.reply(client.send("hello"))
        except OSError:
            return None

    @property
    def client_env(self):
        """An environment in which the product's clients find this daemon."""
        return {**os.environ, "SANDPOOL_SOCKET": str(self.socket)}

    def connect(self, **options):
        """A new Client, which `stop` closes if the test does not."""
        self._clients.append(Client(self.socket, **options))
        return self._clients[-1]

    def run(self, code=None, **params):
        """One run, on a connection of its own."""
        with Client(self.socket) as client:
            return client.run(code, **params)

    def stats(self):
        with Client(self.socket) as client:
            return client.call("stats")

    def wait_for_stock(self, pool="python", count=1):
        wait_until(lambda: self.stats()["pools"][pool]["warm"] >= count,
                   f"{count} warm in pool {pool}")

    def wake(self, pool):
        """Starts a lazy pool. Under gVisor on a busy host, that can outlast the usual queue_ms."""
        if not self.stats()["pools"][pool]["created"]:
            with Client(self.socket, timeout=START_S + PATIENCE) as client:
                client.run("", pool=pool, queue_ms=START_S * 1000)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"{text!r} in the log")

    def audit(self, **wanted):
        """The trail's finished records that have the `wanted` fields, such as event="end"."""
        records = map(json.loads, self.audit_path.read_bytes().split(b"\n")[:-1])
        return [record for record in records if wanted.items() <= record.items()]

    def processes(self):
        """The pids of the supervisor and of all below it, sandboxes included."""
        return [self.process.pid, *descendants(self.process.pid)]

    def pids(self, role):
        """Those of a role: supervisor, poolmgr, scrubber or zygote."""
        if role == "supervisor":
            return [self.process.pid]
        # A zygote that is up has executed sandpool-init.
        programs = [f"sandpool-{role}", *["sandpool-init"] * (role == "zygote")]
        return [pid for pid in self.processes()
                if parent_of(pid) == self.process.pid and program_of(pid) in programs]

    def pid(self, role):
        """Waits until a role has exactly one process, and returns it."""
        return wait_until(lambda: len(pids := self.pids(role)) == 1 and pids[0], f"one {role}")

    def template(self):
        """The pid of the one pool's. A zygote's other children are its sandboxes' inits."""
        def find():
            zygote = self.pid("zygote")
            children = (pid for pid in descendants(zygote) if parent_of(pid) == zygote)
            return next((pid for pid in children if program_of(pid).startswith("python")), None)

        return wait_until(find, "a template")

    def reload(self, settings=None):
        """Writes new settings and sends SIGHUP. The caller waits for the effect that it expects."""
        if settings is not None:
            self.write_settings(settings)
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        """Closes its clients and drains it. Fails on a hang, a bad exit or a sanitizer's report.

        The status of a daemon that the test has already waited for is the test's to check.
        """
        while self._clients:
            self._clients.pop().close()
        if self.process is None:
            return
        if self.process.returncode is None:
            self.process.terminate()
            try:
                status = self.process.wait(1.5 * PATIENCE)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
                raise AssertionError(f"the daemon did not drain:\n{self.log()}") from None
            assert status == 0, f"the daemon exited with status {status}:\n{self.log()}"
        assert not SANITIZER_REPORT.search(self.log()), self.log()

    def close(self):
        """Stops it and removes its folder."""
        try:
            self.stop()
        finally:
            if self.log_path.exists():
                print(f"--- the daemon's log ---\n{self.log()[-8000:]}")  # shown on a failure
            shutil.rmtree(self.folder, ignore_errors=True)
