"""What the soak runs: its pools, and a mix of kinds of work, each of which checks its results.

A job is what the audit trail calls one: a run, a lease's `exec`, or a process.
"""
import contextlib
import os
import platform
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import WALL_S, Client, wait_until
from leases import LOSE_VARIABLES, Lease, outcome
from spawned import Process, shell
from stores import holds, listed, prepared, take
from wasm_pools import assemble, command

WARM = 2
HAS_NODE = bool(shutil.which("node") or os.environ.get("CI"))
HAS_WASM = platform.machine() == "x86_64" and bool(shutil.which("wasm2c") or os.environ.get("CI"))

# Copies up to 64 bytes of its input to its output, and traps if there are none.
ECHO = command("""
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (if (i32.eqz (i32.load (i32.const 4))) (then unreachable))
    (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))""", "".join(
    f'(import "wasi_snapshot_preview1" "fd_{name}"'
    f' (func ${name} (param i32 i32 i32 i32) (result i32)))' for name in ("read", "write"))
    + r'(memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\40")')


def settings(folder: Path) -> str:
    """The daemon's. What its pools need is put in `folder`."""
    pools = {"python": "", "data": "preload = numpy, pandas", "shell": ""}
    if HAS_NODE:
        pools["node"] = ""
    if HAS_WASM:
        pools["wasm"] = f"isolation = wasm\nmodule = {assemble(folder / 'echo.wasm', ECHO)}"
    return "[server]\nshrink = 100ms\nmemory_budget = 16GiB\ndefault_pools = no\n" + "".join(
        f"[pool.{name}]\nwarm = {WARM}\nmax = 32\nzygotes = 1\ntemplate_ttl = 7d\n"
        f"wall = {WALL_S}s\n{more}\n" for name, more in pools.items())


class Caller(Client):
    """A connection that counts what it asks for, in `sent`."""

    def __init__(self, path: Path, sent: Counter[str] | None = None) -> None:
        super().__init__(path)
        self.path = path
        self.sent = Counter() if sent is None else sent
        self._unused: set[str] = set()

    def send(self, method: str, /, **params: Any) -> Any:
        self.sent[method] += 1
        if method in ("run", "exec", "spawn"):
            self.sent["jobs"] += 1
            self.sent["fresh"] += (params.get("lease") in self._unused if method != "run"
                                   else params.get("pool") != "wasm")
            self._unused.discard(params.get("lease"))
        return super().send(method, **params)

    def call(self, method: str, /, **params: Any) -> Any:
        result = super().call(method, **params)
        if method == "lease":
            self._unused.add(result["lease"])
        return result

    def another(self) -> "Caller":
        return Caller(self.path, self.sent)


class Regular(Caller):
    """One that also keeps a lease and a snapshot throughout, so that what they gather shows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.lease = Lease(self, idle_ms=7 * 86400_000, ttl_ms=7 * 86400_000)
        self.lease.ok("kept = ['first']; open('file', 'w').write('first')")
        self.snapshot = take(self.lease, temporary=True)


def expect(result: Any, **wanted: object) -> None:
    assert {key: result[key] for key in wanted} == wanted, (wanted, result)


@contextlib.contextmanager
def released(lease: Lease) -> Iterator[Lease]:
    try:
        yield lease
    finally:
        lease.call("release")


@contextlib.contextmanager
def snapshot_of(lease: Lease, **params: object) -> Iterator[str]:
    snapshot = take(lease, **params)
    try:
        yield snapshot
    finally:
        lease.client.call("delete_snapshot", snapshot=snapshot)
    assert lease.client.refusal("lease", snapshot=snapshot).code == "unknown_snapshot"


def remembering(client: Caller, mark: str, **params: object) -> Lease:
    """A Python lease with `mark` in a variable and in a file."""
    lease = Lease(client, **params)
    lease.ok(f"kept = [{mark!r}]; open('file', 'w').write({mark!r})")
    return lease


# Prints what `remembering` left, and spoils both for whoever might share them.
RECALL = "print(kept.pop(), open('file').read()); open('file', 'w').close()"


def prints(client: Regular, mark: str) -> None:
    expect(client.run(f"print({mark!r})"), stdout=mark.encode() + b"\n", exit_code=0)


def finds_nothing_left(client: Regular, mark: str) -> None:
    code = (f"import os, sys\nprint(os.listdir('/tmp'), hasattr(sys, 'left'), input())\n"
            f"sys.left = open('/tmp/{mark}', 'w')")
    expect(client.run(code, stdin=mark), stdout=f"[] False {mark}\n".encode(), exit_code=0)


def raises(client: Regular, mark: str) -> None:
    expect(client.run(f"raise ValueError({mark!r})")["exception"], name="ValueError", message=mark)


def collects_a_file(client: Regular, mark: str) -> None:
    result = client.run("open('out', 'w').write(open('in').read() * 2)", files={"in": mark},
                        collect=["out"])
    assert [file["data"] for file in result["files"]] == [mark.encode() * 2], result


def leaves_a_child(client: Regular, mark: str) -> None:
    expect(client.run(f"sleep 60 & echo {mark}; exit 3", pool="shell"),
           stdout=mark.encode() + b"\n", exit_code=3)


def executes(client: Regular, mark: str) -> None:
    expect(client.run(argv=["printf", mark], pool="shell"), stdout=mark.encode(), exit_code=0)


def is_signaled(client: Regular, _: str) -> None:
    expect(client.run("import os; os.kill(os.getpid(), 15)"), status="signaled", signal=15)


def meets_the_wall(client: Regular, _: str) -> None:
    expect(client.run("import time; time.sleep(60)", limits={"wall_ms": 20}), status="wall_limit")


def meets_the_memory_limit(client: Regular, _: str) -> None:
    expect(client.run("b'x' * 2**26", limits={"memory_bytes": 8 << 20}), status="memory_limit")


def floods(client: Regular, _: str) -> None:
    expect(client.run(argv=["yes"], pool="shell", limits={"flood_bytes": 1 << 17}),
           status="output_limit")


def start_waiting(client: Caller, mark: str, method: str = "run", **params: object) -> Any:
    request = client.send(method, code=f"echo {mark}; sleep 60", stream=True, **params)
    client.wait_for_output(request, mark.encode())
    client.notifications.clear()
    return request


def is_cancelled(client: Regular, mark: str) -> None:
    request = start_waiting(client, mark, pool="shell")
    client.call("cancel", request=request)
    expect(client.wait(request), status="cancelled")


def uses_pandas(client: Regular, mark: str) -> None:
    code = f"import pandas; print(pandas.Series([{mark!r}, 'other', {mark!r}]).mode()[0])"
    expect(client.run(code, pool="data"), stdout=mark.encode() + b"\n")


def uses_node(client: Regular, mark: str) -> None:
    expect(client.run(f"console.log({mark!r})", pool="node"), stdout=mark.encode() + b"\n")


def wasm_echoes(client: Regular, mark: str) -> None:
    expect(client.run(pool="wasm", stdin=mark), stdout=mark.encode(), exit_code=0)


def wasm_traps(client: Regular, _: str) -> None:
    result = client.run(pool="wasm")
    assert result["exit_code"] != 0 and b"unreachable" in result["stderr"], result


def runs_cells(client: Regular, mark: str) -> None:
    with released(remembering(client, mark)) as lease:
        for count in range(2, 29):
            assert lease.value("kept.append(kept[0]); len(kept)") == str(count)
        expect(lease.raised("raise KeyError(len(kept))"), name="KeyError", message="28")
        assert lease.output(RECALL) == f"{mark} {mark}\n"


def runs_shell_cells(client: Regular, mark: str) -> None:
    with released(prepared(client, mark)) as lease:
        for count in range(1, 6):
            assert lease.output("echo $word $((++count))") == f"{mark} {count}\n"


def uses_its_old_lease(client: Regular, mark: str) -> None:
    client.lease.call("put", path="file", data=mark)
    assert client.lease.value("open('file').read()") == repr(mark)


def recovers(client: Regular, mark: str) -> None:
    with released(remembering(client, mark, recover=True)) as lease:
        expect(lease.exec("import os; kept.clear(); os._exit(7)"), exit_code=7, alive=True,
               recovered="variables")
        assert lease.output(RECALL) == f"{mark} {mark}\n"


def recovers_only_files(client: Regular, mark: str) -> None:
    with released(remembering(client, mark, recover=True)) as lease:
        expect(lease.exec(LOSE_VARIABLES), alive=True)
        assert lease.output("print('kept' in dir(), open('file').read())") == f"False {mark}\n"


def loses_its_lease(client: Regular, mark: str) -> None:
    lease = remembering(client, mark)
    assert outcome(lease.exec("import os; os._exit(7)")) == ("exited", 7, False)
    assert lease.refusal("list", path=".").code == "unknown_lease"


def moves_files(client: Regular, mark: str) -> None:
    with released(Lease(client)) as lease:
        lease.call("put", path="in/file", data=mark * 500)
        lease.call("rename", path="in", to="moved")
        assert lease.value("open('moved/file', 'a').write('!')") == "1"
        tree = lease.call("get", path="moved", archive="tar")["data"]
        lease.call("put", path="copy", archive="tar", data=tree)
        lease.call("remove", path="moved", recursive=True)
        expect(lease.call("get", path="copy/file"), data=mark.encode() * 500 + b"!")
        assert lease.refusal("stat", path="moved").code == "not_found"


def spawns_on_pipes(client: Regular, mark: str) -> None:
    with released(Lease(client)) as lease:
        left_running, killed = Process(lease, "cat"), Process(lease, "sleep", "60")
        for _ in range(4):
            cat = Process(lease, "cat")
            cat.write(mark, close=True)
            assert (cat.finish(), cat.stdout) == (("exited", 0, None), mark.encode())
        killed.call("signal", signal=15)
        assert killed.finish() == ("signaled", None, 15)
        left_running.write(mark)
        left_running.expect(mark.encode())


def spawns_on_terminals(client: Regular, mark: str) -> None:
    with released(Lease(client, "shell")) as lease:
        script = 'read word; echo "<$word>"; stty size; read word; exit 5'
        ended, left_running = (shell(lease, script, pty={"rows": 9, "cols": 70}) for _ in range(2))
        for process in (ended, left_running):
            process.write(mark + "\r")
            process.expect(f"<{mark}>\r\n9 70".encode())
        ended.write("\r")
        assert ended.finish() == ("exited", 5, None)


def runs_from_its_old_snapshot(client: Regular, _: str) -> None:
    for _ in range(4):  # enough in a row for stock to be loaded
        assert client.output(RECALL, snapshot=client.snapshot) == "first first\n"


def snapshots_and_restores(client: Regular, mark: str) -> None:
    with released(remembering(client, mark)) as lease, snapshot_of(lease, name=mark) as snapshot:
        assert client.output(RECALL, snapshot=mark) == f"{mark} {mark}\n"
        assert lease.output(RECALL) == f"{mark} {mark}\n"
        lease.call("restore", snapshot=snapshot)
        assert lease.output(RECALL) == f"{mark} {mark}\n"


def snapshots_a_large_tree(client: Regular, mark: str) -> None:
    with released(prepared(client, mark, mib=2)) as lease, snapshot_of(lease) as snapshot:
        assert [holds(client, snapshot) for _ in range(3)] == [mark] * 3


def forks(client: Regular, mark: str) -> None:
    """As the clients' fork() does it."""
    with released(remembering(client, mark)) as lease, contextlib.ExitStack() as stack:
        with snapshot_of(lease, temporary=True) as snapshot:
            branches = [stack.enter_context(released(Lease(client, None, snapshot=snapshot)))
                        for _ in range(3)]
        for each in (*branches, lease):
            assert each.output(RECALL) == f"{mark} {mark}\n"


def pauses_and_resumes(client: Regular, mark: str) -> None:
    with released(remembering(client, mark)) as lease:
        lease.call("pause")
        assert lease.output(RECALL) == f"{mark} {mark}\n"


def is_released_while_paused(client: Regular, mark: str) -> None:
    with released(prepared(client, mark)) as lease:
        lease.call("pause")
    assert lease.refusal("list", path=".").code == "unknown_lease"


def lets_a_snapshot_expire(client: Regular, mark: str) -> None:
    with released(prepared(client, mark)) as lease:
        take(lease, ttl_ms=50, labels={"mark": mark})
    wait_until(lambda: not listed(client, labels={"mark": mark}), "a snapshot to expire")


# What these leave behind is checked when the daemon next comes to rest.
def hangs_up_on_a_run(client: Regular, mark: str) -> None:
    with client.another() as other:
        start_waiting(other, mark, pool="shell")
        other.send_raw(b"\x94\x00\x09\xa3ru")  # half a request


def hangs_up_on_a_lease(client: Regular, mark: str) -> None:
    with client.another() as other:
        lease = Lease(other, "shell")
        Process(lease, "cat", stream=True, pty={})
        lease.call("put", path="half", data=mark, upload=mark, more=True)
        start_waiting(other, mark, "exec", lease=lease.id)


def hangs_up_on_a_snapshot(client: Regular, mark: str) -> None:
    with client.another() as other:
        lease = remembering(other, mark)
        lease.send("snapshot", temporary=True)
        lease.call("stat", path="file")  # which does not wait for its turn


def hangs_up_on_a_load(client: Regular, _: str) -> None:
    with client.another() as other:
        other.send("lease", snapshot=client.snapshot)
        other.call("hello")


Kind = Callable[[Regular, str], None]
# How often each is chosen. Over a third of the jobs get a fresh sandbox of the process tier.
MIX: dict[Kind, float] = {kind: weight for kind, weight in {
    prints: 182, finds_nothing_left: 45, raises: 18, collects_a_file: 15, leaves_a_child: 12,
    executes: 15, is_signaled: 8, meets_the_wall: 2, meets_the_memory_limit: 1, floods: 2,
    is_cancelled: 3, uses_pandas: 1, uses_node: 0.3 * HAS_NODE,
    wasm_echoes: 420 * HAS_WASM, wasm_traps: 10 * HAS_WASM,
    runs_cells: 24, runs_shell_cells: 2, uses_its_old_lease: 60, recovers: 2,
    recovers_only_files: 0.3, loses_its_lease: 1, moves_files: 3,
    spawns_on_pipes: 3, spawns_on_terminals: 2,
    runs_from_its_old_snapshot: 2, snapshots_and_restores: 0.6, snapshots_a_large_tree: 0.4,
    forks: 0.6, pauses_and_resumes: 0.6, is_released_while_paused: 0.3, lets_a_snapshot_expire: 0.4,
    hangs_up_on_a_run: 3, hangs_up_on_a_lease: 1.5, hangs_up_on_a_snapshot: 0.4,
    hangs_up_on_a_load: 0.6,
}.items() if weight}


def shuffled(seed: int, first: list[Kind]) -> Iterator[tuple[Kind, str]]:
    """`first`, and then the mix without end. Each comes with a text that no other has."""
    chance = random.Random(seed)
    kinds = first
    while True:
        yield from ((kind, f"m{chance.getrandbits(64):x}") for kind in kinds)
        kinds = chance.choices(list(MIX), list(MIX.values()), k=1000)
