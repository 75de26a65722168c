"""Whether a request may be tried again, as each client reports it when its daemon goes away."""
import asyncio
import collections
import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from client_packages import node_command, output_of, sandpool, started
from harness import PATIENCE, SANDPOOL, wait_until
from harness.doors import HttpDoor, McpDoor
from harness.processes import stopped

pytestmark = pytest.mark.long_file

POOL = "[pool.shell]\ncommand = sh {file}\nwarm = 2\n"
# More than a socket holds, so that the connection can close in the middle of it.
LARGE = "x" * (2 << 20)


# Each of these gives a function that runs some code, and says "ran", "retry" or what else happened.

def outcome_of(error):
    return "retry" if error["retry"] else f"{error['code']}: {error['message']}"


@contextlib.contextmanager
def python_client(path, kind=sandpool.Client, wait=lambda result: result):
    pool = kind(path, reconnect_ms=0)

    def run(code, stdin):
        try:
            wait(pool.run(code, pool="shell", stdin=stdin))
        except sandpool.SandpoolError as error:
            return outcome_of({"code": error.code, **vars(error)})
        return "ran"
    yield run
    wait(pool.close())


def async_client(path):
    return python_client(path, sandpool.AsyncClient, asyncio.run)


@contextlib.contextmanager
def node_client(path):
    script = """
        const { createInterface } = await import("node:readline");
        const pool = new sandpool.Client({ socket: PATH, reconnect_ms: 0 });
        for await (const line of createInterface({ input: process.stdin })) {
          const [code, size] = JSON.parse(line);
          console.log(await pool.run(code, { pool: "shell", stdin: "x".repeat(size) }).then(
            () => "ran", (error) => error.retry ? "retry" : `${error.code}: ${error.message}`));
        }
    """
    with started(node_command(script, PATH=path), None) as process:
        def run(code, stdin):
            print(json.dumps([code, len(stdin)]), file=process.stdin, flush=True)
            return process.stdout.readline().strip()
        yield run


@contextlib.contextmanager
def command_line(path):
    def run(code, stdin):
        done = subprocess.run([SANDPOOL, "run", "--socket", path, "--json", "-p", "shell", "-c",
                               code], input=stdin, capture_output=True, text=True, timeout=PATIENCE)
        if not done.stdout:
            return "retry" if "cannot reach the daemon" in done.stderr else f"lost: {done.stderr}"
        reply = json.loads(done.stdout)
        return outcome_of(reply["error"]) if "error" in reply else "ran"
    yield run


@contextlib.contextmanager
def http_door(path):
    with HttpDoor({**os.environ, "SANDPOOL_SOCKET": str(path)}) as door:
        def run(code, stdin):
            reply = door.request("POST", "/v1/run", {"code": code, "pool": "shell", "stdin": stdin})
            if reply.status == 200:
                return "ran"
            assert ("Retry-After" in reply.headers) == reply.json["error"]["retry"]
            return outcome_of(reply.json["error"])
        yield run


@contextlib.contextmanager
def mcp_door(path):
    with McpDoor(os.environ, "--socket", path) as door:
        door.request("initialize", protocolVersion="2025-06-18", capabilities={})

        def run(code, stdin):
            reply = door.tool("run_code", code=f"{code} #{stdin[:900_000]}", pool="shell")
            text = reply["content"][0]["text"]
            if "safe to try again" in text:
                return "retry"
            return text if re.match(r"lost: ", text) else "ran"
        yield run


CLIENTS = [python_client, async_client, node_client, command_line, http_door, mcp_door]


def hammer(daemon, disturb, rounds):
    """Returns each request's outcome, by its name, and how often each name started."""
    outcomes, over, numbers = {}, threading.Event(), itertools.count()

    def keep_running(kind, run):
        while not over.is_set():
            name = f"{kind.__name__}-{(number := next(numbers))}"
            outcomes[name] = run(f": {name}.", LARGE if number % 8 == 0 else "")
            if outcomes[name] != "ran":
                over.wait(0.002)

    def all_ran_since(count):
        assert not any(task.done() and task.result() for task in tasks)
        recent = list(outcomes.copy().items())[count:]
        clients = {name.split("-")[0] for name, outcome in recent if outcome == "ran"}
        return len(clients) == len(CLIENTS)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        callers = [(kind, stack.enter_context(kind(daemon.socket))) for kind in CLIENTS]
        # The Python clients' connections are each shared by two threads.
        tasks = [threads.submit(keep_running, *caller) for caller in callers + callers[:2]]
        try:
            for _ in range(rounds):
                count = len(outcomes)
                wait_until(lambda: all_ran_since(count), "every client to run something")
                disturb()
        finally:
            over.set()
        for task in tasks:
            task.result()
    starts = json.dumps(daemon.audit(event="start"))
    return outcomes, collections.Counter(re.findall(r": (\w+-\d+)\.", starts))


@pytest.mark.parametrize("rounds", [
    4, pytest.param(60, marks=[pytest.mark.full, pytest.mark.unsanitized])])
def test_no_request_is_lost_to_a_restart(start_daemon, rounds):
    daemon = start_daemon(POOL)
    outcomes, starts = hammer(daemon, lambda: (daemon.stop(), daemon.start()), rounds)
    assert {name: outcome for name, outcome in outcomes.items()
            if outcome not in ("ran", "retry")} == {}
    assert starts == {name: 1 for name, outcome in outcomes.items() if outcome == "ran"}
    assert "retry" in outcomes.values()


def test_what_a_crash_may_have_run_is_never_called_safe(start_daemon):
    daemon = start_daemon(POOL)
    outcomes, starts = hammer(daemon, lambda: os.kill(daemon.pid("poolmgr"), signal.SIGKILL), 3)
    assert set(starts.values()) == {1}
    assert [name for name in starts if outcomes[name] == "retry"] == []
    assert any(outcome.startswith("lost") for outcome in outcomes.values())


def all_that_comes(peer):
    """Up to a clean end: a reset raises."""
    peer.settimeout(PATIENCE)
    with peer:
        return list(msgpack.Unpacker(peer.makefile("rb", buffering=0)))


def test_a_stop_tells_every_client_in_the_backlog_and_resets_none(start_daemon):
    daemon = start_daemon(POOL + "[server]\nmax_connections = 100\n")
    daemon.wait_for_stock("shell")
    poolmgr, peers = daemon.pid("poolmgr"), []
    with stopped(poolmgr):
        for _ in range(200):
            peers.append(socket.socket(socket.AF_UNIX))
            peers[-1].connect(str(daemon.socket))
            peers[-1].sendall(msgpack.packb([0, 1, "run", [{"stdin": LARGE}]])[:150_000])
        os.kill(poolmgr, signal.SIGTERM)
    notices = [all_that_comes(peer) for peer in peers]
    assert {(method, why["code"], why["retry"]) for ((_, method, (why,)),) in notices} == {
        ("closing", "draining", True), ("closing", "busy", True)}
    assert not daemon.socket.exists()


def test_the_next_daemon_keeps_its_socket_while_the_last_one_exits(start_daemon):
    old = start_daemon(POOL)
    client, supervisor = old.connect(), old.pid("supervisor")
    client.output(":", pool="shell")
    old.process.terminate()
    assert all_that_comes(client.socket)[-1][1] == "closing"
    os.kill(supervisor, signal.SIGSTOP)  # It may have exited, but has yet to be waited for.
    try:
        new = start_daemon(f"{POOL}[server]\nsocket = {old.socket}\n")
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert old.process.wait(PATIENCE) == 0
    assert new.run(":", pool="shell")["exit_code"] == 0


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_daemon_with_its_max_connections_may_be_tried_again(start_daemon, kind):
    daemon = start_daemon(POOL + "[server]\nmax_connections = 2\n")
    with kind(daemon.socket) as run:
        first = daemon.connect()
        wait_until(lambda: first.call("stats")["connections"] == 1, "the others to close")
        daemon.connect().call("hello")
        assert {run(":", stdin) for stdin in ["", LARGE] * 5} == {"retry"}
    assert daemon.audit(event="start") == []


@contextlib.contextmanager
def peer(serve):
    """A socket for what the daemon does only in a race. `serve` gets each connection."""
    def accept_all():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection, contextlib.suppress(OSError):
                    serve(connection)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        threading.Thread(target=accept_all, daemon=True).start()
        yield f"{folder}/socket"
        listener.shutdown(socket.SHUT_RDWR)


def closing(retry):
    why = {"code": "draining" if retry else "bad_request", "message": "stopped", "retry": retry}
    return msgpack.packb([2, "closing", [why]])


def requests(connection):
    return msgpack.Unpacker(connection.makefile("rb", buffering=0))


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("last_word, expected", [
    (closing(True), "retry"), (closing(False), "lost"), (b"", "lost"),
], ids=["closing with retry", "closing without", "silence"])
def test_only_a_closing_with_retry_makes_a_sent_request_safe(kind, last_word, expected):
    def serve(connection):
        for _, id, method, _ in requests(connection):
            if method != "hello":
                return connection.sendall(last_word)
            connection.sendall(msgpack.packb([1, id, None, {}]))

    with peer(serve) as path, kind(path) as run:
        assert run(":", "").split(":")[0] == expected


@pytest.mark.parametrize("kind", [kind for kind in CLIENTS if kind != node_client])
def test_a_request_that_never_all_left_is_safe(kind):
    def serve(connection):
        while b"\xa5hello" in (start := connection.recv(100)):
            connection.sendall(msgpack.packb([1, msgpack.unpackb(start)[1], None, {}]))

    with peer(serve) as path, kind(path) as run:
        assert run(":", LARGE) == "retry"


def test_node_reads_what_came_before_a_write_failed(tmp_path):
    def serve(connection):
        arriving = requests(connection)
        (_, answered, _, _), _ = next(arriving), next(arriving)
        wait_until((tmp_path / "busy").exists)
        connection.sendall(msgpack.packb([1, answered, None, {"host": "h"}]) + closing(True))
        connection.shutdown(socket.SHUT_RDWR)
        (tmp_path / "closed").touch()

    with peer(serve) as path:
        output_of(node_command("""
            const fs = await import("node:fs"), { Dialer } = await dist("dialer.js");
            const connection = await new Dialer({ socket: PATH }).connect();
            const ask = () => new Promise((resolve, reject) =>
              connection.start("hello", {}, { resolve, reject }));
            const answered = ask(), unanswered = ask();
            fs.writeFileSync(`${DIR}/busy`, "");
            while (!fs.existsSync(`${DIR}/closed`));
            assert.equal(connection.start("hello", {}), undefined);
            await assert.rejects(unanswered, { name: "Draining", retry: true });
            assert.equal((await answered).host, "h");
        """, PATH=path, DIR=tmp_path))


def test_a_drop_in_route_invites_no_retry_once_the_code_has_run(daemon):
    def serve(connection):
        with daemon.connect() as real:
            for _, id, method, (params,) in requests(connection):
                if method == "get":
                    return connection.sendall(closing(True))
                connection.sendall(msgpack.packb([1, id, *real.reply(real.send(method, **params))]))

    with peer(serve) as path, HttpDoor({**os.environ, "SANDPOOL_SOCKET": path}) as door:
        reply = door.ok("POST", "/run_code", {"code": "open('out', 'w')", "language": "python",
                                              "fetch_files": ["out"]})
    assert reply["status"] == "SandboxError" and "the code ran" in reply["message"]
