"""A save that is cancelled, that fails or that lies leaves no snapshot, and harms nothing else."""
import contextlib
import os
import signal
import socket
import struct
from pathlib import Path

import pytest

from harness import Daemon, need_root, wait_until
from harness.cgroups import made_for
from harness.processes import parent_of, program_of, sockets_of, stopped
from leases import Lease

MIB = 1 << 20
OPEN, DATA, CLOSE = 32, 34, 37
FILES, MEMORY = 0, 1
SAVED_MEMORY, SAVED_LOST_VARIABLES = 1, 2


@pytest.fixture(scope="module")
def site():
    with Daemon("[server]\ndefault_pools = no\n[pool.shell]\nwarm = 1\n") as daemon:
        yield daemon


@pytest.fixture
def client(site):
    with site.connect() as connection:
        yield connection
        for each in connection.call("snapshots")["snapshots"]:
            connection.call("delete_snapshot", snapshot=each["snapshot"])


def savers(site):
    return [pid for pid in site.processes() if program_of(pid) == "sandpool-files"]


def init_of(site, lease):
    need_root("to look into a lease's processes")
    space = lease.output("readlink /proc/self/ns/pid").strip()
    for pid in site.processes():
        with contextlib.suppress(OSError):
            if program_of(pid) == "bash" and os.readlink(f"/proc/{pid}/ns/pid") == space:
                return parent_of(pid)
    raise AssertionError("the lease has no shell")


def cgroup_number(pid, *names):
    return next(int(path.read_text()) for folder in made_for([pid]) for name in names
                if (path := folder / name).exists()
                and str(pid) in (folder / "cgroup.procs").read_text().split())


def memory_limit_of(pid):
    return cgroup_number(pid, "memory.max", "memory.limit_in_bytes")


@pytest.mark.parametrize("how", ["cancelled", "killed"])
def test_a_save_that_ends_halfway_leaves_the_lease_as_it_was(site, client, how):
    lease = Lease(client, "shell")
    lease.ok("x=kept; mkdir shut; head -c 8M /dev/zero >shut/large; chmod 0 shut/large shut")
    init = init_of(site, lease)
    limit = memory_limit_of(init)
    with stopped(site.pid("store")):
        request = lease.send("snapshot")
        saver, = wait_until(lambda: savers(site), "the save to begin")
        wait_until(lambda: int(Path(f"/proc/{saver}/io").read_text().split()[1]) > MIB // 2,
                   "it to reach the large file")
        assert site.run("echo served", pool="shell")["stdout"] == b"served\n"
        assert savers(site) == [saver]  # since poolmgr takes no more than it can pass on
        assert memory_limit_of(init) > limit
        if how == "cancelled":
            client.call("cancel", request=request)
        else:
            os.kill(saver, signal.SIGKILL)
        wait_until(lambda: not savers(site), "it to end")
    error, _ = client.reply(request)
    assert error["code"] == {"cancelled": "cancelled", "killed": "unavailable"}[how]
    assert lease.output("echo $x; stat -c%a shut; chmod 700 shut; stat -c%a */*") == "kept\n0\n0\n"
    assert client.call("snapshots")["snapshots"] == []
    wait_until(lambda: memory_limit_of(init) == limit, "the limit to be the lease's again")
    assert lease.call("snapshot")["memory"]
    assert memory_limit_of(init) == limit


def test_a_lease_whose_memory_is_full_can_be_saved(site, client):
    lease = Lease(client, "shell", limits={"memory_bytes": 16 * MIB})
    lease.ok("x=kept")
    init = init_of(site, lease)
    # The walk holds a folder's names, and these take more than is left.
    lease.ok("name=$(printf %0240d); for ((i = 0; i < 6000; i++)); do : >$name$i; done")
    used = cgroup_number(init, "memory.current", "memory.usage_in_bytes")
    lease.ok(f"fallocate -l {memory_limit_of(init) - used - MIB} full")
    assert lease.call("snapshot")["memory"]
    assert lease.output("echo $x") == "kept\n"


def frame(kind, *fields):
    fields = [struct.pack("<Q", each) if isinstance(each, int) else each for each in fields]
    body = b"".join(struct.pack("<I", len(each)) + each for each in fields)
    return struct.pack("<II", len(body), kind) + body


def forged_save(site, client, frames, **params):
    """The reply to a `snapshot` whose agent is stopped, and for which the test sends `frames`."""
    lease = Lease(client, "shell")
    init = init_of(site, lease)
    with stopped(init), sockets_of(init) as sockets:
        request = lease.send("snapshot", **params)

        def offered():
            for each in sockets:
                with contextlib.suppress(OSError):
                    head = each.recv(20, socket.MSG_DONTWAIT | socket.MSG_PEEK)
                    if head[4:8] == struct.pack("<I", OPEN):
                        return each, struct.unpack("<Q", each.recv(4096)[12:20])[0]

        channel, stream = wait_until(offered, "poolmgr to open a stream")
        with contextlib.suppress(ConnectionError):
            channel.sendall(b"".join(frame(kind, stream, *fields) for kind, *fields in frames))
        return client.reply(request)


SOME_FILES = (DATA, FILES, bytes(100))


@pytest.mark.parametrize("frames, params", [
    ([SOME_FILES, (DATA, 2, b"x"), (CLOSE, 0, 0, 0, 0)], {}),
    ([SOME_FILES, (DATA, MEMORY, b"x"), (CLOSE, 0, SAVED_MEMORY, 0, 0)], {"memory": False}),
    ([SOME_FILES, (CLOSE, 0, SAVED_MEMORY, 0, 0)], {}),
    ([SOME_FILES, (CLOSE, 0, SAVED_LOST_VARIABLES, 0, 0)], {"memory": True}),
    ([SOME_FILES, (CLOSE, 0, 0, 6, 0)], {}),
    ([SOME_FILES, (CLOSE, 0, 0, 0, 1 << 60)], {}),
    ([SOME_FILES, (CLOSE, 0)], {}),
], ids=["part", "unasked", "no memory", "lost", "entries", "bytes", "no counts"])
def test_a_save_that_lies_is_refused(site, client, frames, params):
    error, _ = forged_save(site, client, frames, **params)
    assert (error["code"], "nonsense" in error["message"]) == ("unknown_lease", True), error
    assert client.call("snapshots")["snapshots"] == []


def test_claims_are_bounded_and_clean_and_foreign_files_are_refused(site, client):
    claims = ["\u00e9".encode() * 5000, b"\x1b[2J\n\xff", *[b"x"] * 1000]
    _, taken = forged_save(site, client, [SOME_FILES, (CLOSE, 0, 0, 0, 0, *claims)])
    assert taken["left_out"] == ["\u00e9" * 254 + "...", r"\x1b[2J\x0a\xff", *["x"] * 62,
                                 "938 more things"]
    refusal = client.refusal("run", code="", snapshot=taken["snapshot"])
    assert (refusal.code, "not a tar archive" in refusal.message) == ("bad_snapshot", True)
