"""Our own processes are killed, starved and reconfigured under load."""
import collections
import os
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import SANDPOOL, ConnectionClosed, cgroups, is_alive, need_root, wait_until
from harness.processes import stopped
from held import hold

POOL = "[pool.python]\nwarm = 3\n"


class Load:
    """Three clients that run numbered jobs until the `with` ends, and keep how each ended."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.outcomes = {}
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._work, args=[n]) for n in range(3)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _work(self, worker):
        client = self.daemon.connect()
        for turn in range(100000):
            if self._stop.is_set():
                return
            name = f"{worker}-{turn}"
            try:
                error, result = client.reply(client.send("run", code=f"print('{name}', end='')"))
                right = not error and result["stdout"].decode() == name
                self.outcomes[name] = "ok" if right else error["code"] if error else str(result)
            except (ConnectionClosed, BrokenPipeError):
                self.outcomes[name] = "closed"
                client = self.daemon.connect()
            except OSError as problem:
                self.outcomes[name] = repr(problem)

    def counts(self):
        return collections.Counter(list(self.outcomes.values()))

    def wait_for_more(self):
        wanted = self.counts()["ok"] + 20
        wait_until(lambda: self.counts()["ok"] >= wanted, "more good runs")


@pytest.mark.parametrize("role, allowed", [
    ("scrubber", set()),
    ("template", {"unavailable"}),
    ("zygote", {"lost", "unavailable"}),
    ("poolmgr", {"closed"}),
])
def test_a_killed_helper_comes_back_and_no_code_runs_twice(start_daemon, role, allowed):
    daemon = start_daemon(POOL)
    with Load(daemon) as load:
        for _ in range(2):
            victim = daemon.template() if role == "template" else daemon.pid(role)
            os.kill(victim, signal.SIGKILL)
            wait_until(lambda: not is_alive(victim))
            load.wait_for_more()
    assert set(load.counts()) <= {"ok"} | allowed
    started = collections.Counter(record["code"] for record in daemon.audit(event="start"))
    assert max(started.values()) == 1
    wait_until(lambda: daemon.stats()["pools"]["python"]["dying"] == 0, "the teardown")


@pytest.mark.alone
def test_a_helper_that_keeps_dying_is_restarted_ever_more_slowly(start_daemon):
    daemon = start_daemon(POOL)
    delays = []
    for _ in range(6):
        victim = daemon.pid("scrubber")
        killed = time.monotonic()
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: daemon.pids("scrubber") not in ([], [victim]))
        delays.append(time.monotonic() - killed)
    assert min(delays) < 0.5 < delays[-1]


def test_deadlines_outlive_the_scrubber(start_daemon):
    daemon = start_daemon(POOL)
    daemon.wait_for_stock(count=3)
    before = set(daemon.processes())
    with stopped(daemon.pid("scrubber")):
        assert daemon.run("while True: pass", limits={"wall_ms": 100})["status"] == "wall_limit"
        wait_until(lambda: len(before - set(daemon.processes())) == 2, "init and worker to go")
        assert daemon.stats()["pools"]["python"]["dying"] == 1


def test_a_slot_is_given_back_only_when_its_mounts_are_gone(start_daemon):
    need_root("to hold a sandbox's mount namespace")
    daemon = start_daemon("[pool.python]\nwarm = 1\nmax = 1")
    daemon.wait_for_stock()
    worker = daemon.processes()[-1]
    with open(f"/proc/{worker}/ns/mnt"):
        daemon.run("1")
        wait_until(lambda: not is_alive(worker), "the worker to end")
        time.sleep(0.3)
        assert daemon.stats()["pools"]["python"]["dying"] == 1
        # The last close of the output buffer can be slow, so it too is the scrubber's.
        wait_until(lambda: any("memfd:stdout" in os.path.realpath(fd) for fd in Path(
            f"/proc/{daemon.pid('scrubber')}/fd").iterdir()), "the scrubber to hold the buffer")
    daemon.wait_for_stock()


@pytest.mark.alone
def test_nothing_outlives_the_supervisor_and_the_next_start_sweeps_only_the_dead(start_daemon):
    bystander = start_daemon(POOL).connect()
    lease = bystander.call("lease")["lease"]
    daemon = start_daemon(POOL)
    client = daemon.connect()
    client.wait_for_output(client.send("run", code="print(1)\nwhile True: pass", stream=True), b"1")
    daemon.wait_for_stock(count=3)
    processes = daemon.processes()
    folders = cgroups.made_for(processes)

    daemon.process.kill()
    daemon.process.wait()
    wait_until(lambda: not any(map(is_alive, processes)), "every process to go")
    assert any(map(Path.exists, folders))
    daemon.start()
    assert [folder for folder in folders if folder.exists()] == []
    assert daemon.run("print(2)")["stdout"] == b"2\n"
    assert bystander.call("exec", lease=lease, code="1")["alive"]


def test_sigterm_drains_and_leaves_nothing(start_daemon):
    daemon = start_daemon(POOL)
    client = daemon.connect()
    release = hold(client)
    folders = cgroups.made_for(daemon.processes())
    assert folders and daemon.socket.exists()
    daemon.process.terminate()
    error = wait_until(lambda: client.reply(client.send("run", code="1"))[0], "a refusal")
    assert (error["code"], error["retry"]) == ("draining", True)
    release()
    assert daemon.process.wait(30) == 0
    assert not daemon.socket.exists() and not any(map(Path.exists, folders))


def test_sighup_applies_settings_without_dropping_a_request(start_daemon):
    daemon = start_daemon(POOL)
    asks = "import sys; print('decimal' in sys.modules)"
    with Load(daemon) as load:
        daemon.reload(POOL + "preload = decimal\n[pool.shell]\nruntime = shell")
        wait_until(lambda: daemon.run(asks)["stdout"] == b"True\n")
        daemon.reload(POOL + "memroy = 1g")
        daemon.wait_for_log("old settings stay in force")
        load.wait_for_more()
    assert set(load.counts()) == {"ok"}
    assert daemon.run("echo still", pool="shell")["stdout"] == b"still\n"


def test_running_out_of_descriptors_passes(start_daemon):
    daemon = start_daemon(POOL, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE,
                                                                      (160, 160)))
    client = daemon.connect()
    daemon.wait_for_stock(count=3)
    crowd = [daemon.connect() for _ in range(160)]
    assert "out of file descriptors" in str(crowd[-1].receive())
    for _ in range(8):
        error, result = client.reply(client.send("run", code="print(1)", queue_ms=200))
        assert error["retry"] if error else result["stdout"] == b"1\n"
    for other in crowd:
        other.close()
    wait_until(lambda: client.reply(client.send("run", code="print(1)"))[1])
    assert daemon.run("print(2)")["stdout"] == b"2\n"


def test_a_second_daemon_does_not_take_a_live_socket(start_daemon):
    daemon = start_daemon(POOL)
    second = subprocess.run([SANDPOOL, "serve", "--config", daemon.config], capture_output=True)
    assert second.returncode == 1 and b"another daemon is listening" in second.stderr
    assert daemon.run("print(1)")["stdout"] == b"1\n"
