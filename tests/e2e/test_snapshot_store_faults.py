"""A snapshot is whole or absent, whichever process dies and whatever the disk does."""
import collections
import os
import re
import signal

import pytest

from command_line import after_mounts
from harness import ConnectionClosed, Daemon, descendants, is_alive, wait_until
from leases import Lease
from stores import (MIB, folder_of, holds, listed, prepared, restart, settings, take, traced,
                    wait_for_folders)

pytestmark = [pytest.mark.full, pytest.mark.long_file]
# All by which the store changes the disk, and its replies.
STEPS = "mkdirat,openat,write,utimensat,fsync,renameat,unlinkat,unlink,rmdir,sendto"


@pytest.fixture(scope="module")
def shared():
    with Daemon(settings()) as daemon:
        yield daemon


@pytest.fixture
def own(shared):
    """A daemon with no snapshot."""
    yield shared
    if shared.process.poll() is not None:
        shared.start()
    client = shared.connect()
    for snapshot in listed(client):
        client.call("delete_snapshot", snapshot=snapshot)
    client.close()
    wait_for_folders(shared, [])


def disk_work(trace):
    """The calls that order a snapshot's durability, with the last name in each one's path."""
    work = []
    for _, name, arguments in trace.calls():
        names = re.findall(r'"([\w.]+)"', arguments) or re.findall(r"<[^>]*?([\w.]*)>", arguments)
        last = re.sub(r"snap_\w+", "ID", names[0 if name in ("write", "fsync") else -1])
        step = "reply" if name == "sendto" else f"{name} {last}"
        work += [step] * (work[-1:] != [step])
    return work


def test_nothing_is_answered_before_it_is_on_the_disk(own):
    client = own.connect()
    lease = prepared(client)
    with traced(own, "write,fsync,renameat,unlinkat,sendto") as trace:
        take(lease, name="first")
        snapshot = take(lease, name="first")
        client.call("delete_snapshot", snapshot=snapshot)
        wait_until(lambda: disk_work(trace).count("reply") == 4, "strace to have written all")
    save = ["write manifest.new", "fsync files", "fsync memory", "fsync manifest.new", "fsync ID",
            "fsync snapshots", "renameat manifest", "fsync ID", "reply"]
    unname = ["unlinkat manifest.new", "write manifest.new", "fsync manifest.new",
              "renameat manifest", "fsync ID", "reply"]
    parts = [f"{call} {name}" for call in ("write", "unlinkat")
             for name in ("files", "memory", "ID")]
    assert [step for step in disk_work(trace) if step not in parts] == [
        *save, *save, *unname, "unlinkat manifest", "fsync ID", "reply"]


def test_a_folder_is_open_while_it_is_removed_so_that_the_kernel_forgets_its_name(own):
    client = own.connect()
    snapshot = take(prepared(client))
    with traced(own, "close") as trace:
        client.call("delete_snapshot", snapshot=snapshot)
        wait_until(lambda: re.search(rf"/{snapshot}>? ?\(deleted\)", trace.text()),
                   "the store to close the folder that it has removed")


def steps_of(daemon, act):
    """Each call that the store makes for `act`, as strace's name and count. Only the first two
    writes are steps, because how the bytes arrive varies."""
    with traced(daemon, STEPS) as trace:
        act()
        wait_until(lambda: "sendto" in [call[1] for call in trace.calls()], "the reply")
    counts, steps = collections.Counter(), []
    for _, name, _ in trace.calls():
        counts[name] += 1
        if name != "write" or counts[name] <= 2:
            steps.append((name, counts[name]))
    return steps


def kill_at(daemon, victim, step, send):
    """Stops the store just after `step` of a request, and kills the victim. Returns the request."""
    before = descendants(daemon.process.pid)
    pid, store = daemon.pid(victim), daemon.pid("store")
    with traced(daemon, step[0], f"{step[0]}:signal=STOP:when={step[1]}") as trace:
        request = send()
        wait_until(lambda: "stopped by SIGSTOP" in trace.text(), f"the store to reach {step}")
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(store), "the store to end")
    if victim == "supervisor":
        daemon.process.wait()
        wait_until(lambda: not any(map(is_alive, before)), "the daemon to end")
    return request


def succeeded(client, request):
    """True or False; or None if the daemon died before it said."""
    try:
        error = client.reply(request)[0]
    except (ConnectionClosed, ConnectionError):
        return None
    assert error is None or error["code"] == "unavailable", error
    return error is None


@pytest.mark.parametrize("victim, every", [
    ("store", 9), pytest.param("store", 1, marks=pytest.mark.full),
    pytest.param("supervisor", 1, marks=pytest.mark.full),
    pytest.param("poolmgr", 3, marks=pytest.mark.full)])
@pytest.mark.unsanitized
def test_a_kill_at_any_step_of_a_save_leaves_it_whole_or_absent(start_daemon, victim, every):
    daemon = start_daemon(settings())
    client = daemon.connect()
    lease = prepared(client, "old")
    steps = steps_of(daemon, lambda: take(lease, name="name"))
    assert len(steps) > 15
    outcomes = set()
    for number, step in list(enumerate(steps))[::-every]:
        before, text = listed(client), f"new{number}"
        was = holds(client, "name")
        lease = prepared(client, text)
        said = succeeded(client, kill_at(daemon, victim, step,
                                         lambda: lease.send("snapshot", name="name")))
        if victim == "store":
            assert lease.output("cat file; echo $word").split() == [text, text]
            wait_for_folders(daemon, listed(client))
        client = restart(daemon)
        after = listed(client)
        is_there = after != before
        assert after[:len(before)] == before and said in (None, is_there), step
        assert holds(client, "name") == (text if is_there else was), step
        wait_for_folders(daemon, after)
        assert daemon.stats()["snapshots_damaged"] == 0
        outcomes.add(is_there)
    assert outcomes == {True, False}


@pytest.mark.unsanitized
@pytest.mark.parametrize("victim", ["store", "supervisor"])
def test_a_kill_at_any_step_of_a_deletion_leaves_it_whole_or_absent(start_daemon, victim):
    daemon = start_daemon(settings())
    client = daemon.connect()
    first = take(prepared(client))
    steps = steps_of(daemon, lambda: client.call("delete_snapshot", snapshot=first))
    for step in [step for step in steps if step[0] != "openat" or step[1] == 1]:
        snapshot = take(prepared(client))
        said = succeeded(client, kill_at(daemon, victim, step,
                                         lambda: client.send("delete_snapshot", snapshot=snapshot)))
        assert said or victim != "store", "the next store takes it up"
        client = restart(daemon)
        if snapshot in listed(client):
            assert not said and holds(client, snapshot) == "kept", step
        wait_for_folders(daemon, listed(client))


@pytest.mark.parametrize("fault, words", [
    ("write:error=ENOSPC:when=1", "is full"), ("fsync:error=EIO:when=6", "Input/output error"),
    *[pytest.param(*case, marks=pytest.mark.full) for case in (
        ("mkdirat:error=EDQUOT", "is full"), ("renameat:error=ENOSPC", "is full"),
        *[(f"fsync:error=EIO:when={n}", "Input/output error") for n in range(2, 6)])]])
def test_a_failing_disk_is_named_and_loses_nothing(own, fault, words):
    client = own.connect()
    lease = prepared(client)
    earlier = take(lease, name="name")
    with traced(own, fault.split(":")[0], fault):
        error = lease.refusal("snapshot", name="name")
    assert (error.code, words in error.message) == ("unavailable", True), error
    wait_for_folders(own, [earlier])
    assert lease.output("echo $word") == "kept\n" and holds(client, "name") == "kept"
    size = client.call("snapshots")["snapshots"][0]["size_bytes"]
    wait_until(lambda: own.stats()["snapshot_bytes"] == size, "the bytes to be given back")


def test_a_full_disk_refuses_a_save_and_allows_a_deletion(start_daemon, tmp_path):
    daemon = start_daemon(settings(f"state_dir = {tmp_path}\naudit = {tmp_path}/audit.jsonl"),
                          wrapper=after_mounts(f"mount -t tmpfs -o size=64M none {tmp_path}"))
    client = daemon.connect()
    lease = prepared(client, mib=4)
    earlier = take(lease)
    filler = folder_of(daemon).parent / "filler"
    for spare in (6 * MIB, MIB):
        with open(filler, "ab") as file:
            os.posix_fallocate(file.fileno(), filler.stat().st_size,
                               os.statvfs(filler).f_bavail * 4096 - spare)
        error = lease.refusal("snapshot")
        assert error.code == "unavailable" and "kept for other uses" in error.message
        wait_for_folders(daemon, [earlier])
        assert lease.output("echo $word") == "kept\n", "the trail has room still"
    built = client.call("batch", pool="shell", build=["touch", "made"], code="ls made", inputs=[{}])
    assert built["results"][0]["stdout"] == b"made\n"
    wait_for_folders(daemon, [earlier])

    with open(filler, "ab", 0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(MIB))
    client.call("delete_snapshot", snapshot=earlier)
    assert os.listdir(folder_of(daemon)) == []
    filler.unlink()
    wait_until(lambda: daemon.stats()["audit_error"] is None, "the trail to recover")
    lease.ok("rm big")
    assert holds(client, take(lease)) == "kept"


def test_a_flush_that_hangs_delays_no_other_request(own):
    client = own.connect()
    earlier = take(prepared(client))
    lease = prepared(client, "slow")
    with traced(own, "fsync", "fsync:delay_enter=600s"):
        request = lease.send("snapshot")
        wait_until(lambda: list(folder_of(own).glob("*/manifest.new")), "the save to flush")
        assert holds(own.connect(), earlier) == "kept"
        assert listed(client) == [earlier]
    assert holds(client, client.wait(request)["snapshot"]) == "slow"


def test_a_save_that_is_cancelled_as_it_is_flushed_leaves_nothing(own):
    client = own.connect()
    lease = prepared(client)
    with traced(own, "fsync", "fsync:delay_enter=600s"):
        request = lease.send("snapshot")
        wait_until(lambda: list(folder_of(own).glob("*/manifest.new")), "the save to flush")
        client.call("cancel", request=request)
        assert client.reply(request)[0]["code"] == "cancelled"
    wait_for_folders(own, [])
    assert listed(client) == []
    wait_until(lambda: own.stats()["snapshot_bytes"] == 0, "the bytes to be given back")


def test_a_new_store_and_a_new_poolmgr_find_everything(own):
    client = own.connect()
    kept, deleted = take(prepared(client), name="name"), take(prepared(client, "deleted"))
    user = Lease(client, "shell", snapshot=deleted)
    client.call("delete_snapshot", snapshot=deleted)
    entries = client.call("snapshots")

    os.kill(store := own.pid("store"), signal.SIGKILL)
    wait_until(lambda: not is_alive(store), "the store to end")
    assert holds(client, "name") == "kept" and user.output("cat file") == "deleted\n"
    wait_for_folders(own, [kept, deleted])

    os.kill(poolmgr := own.pid("poolmgr"), signal.SIGKILL)
    wait_until(lambda: not is_alive(poolmgr), "poolmgr to end")
    client = own.connect()
    assert client.call("snapshots") == entries and holds(client, "name") == "kept"
    wait_for_folders(own, [kept])
    own.wait_for_log(f"removed what was left of {deleted}")
