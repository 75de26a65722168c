"""`snapshot` and `restore`, as a lease's calls."""
import os

import pytest

from harness import wait_until
from leases import Lease
from spawned import Process


def listed(client):
    return {each["snapshot"]: each for each in client.call("snapshots")["snapshots"]}


def take(lease, **params):
    return lease.call("snapshot", temporary=True, **params)["snapshot"]


def test_restore_goes_back_in_a_fresh_sandbox(tier_daemon, tier_client):
    lease = Lease(tier_client, "shell", env={"KEPT": "yes"}, labels={"user": "ann"})
    lease.ok("mkdir work; cd work; echo one >notes; n=1")
    taken = lease.call("snapshot", temporary=True)
    assert (taken["memory"], taken["left_out"]) == (True, [])
    sandboxes = {lease.granted["sandbox"]}
    for _ in range(2):
        lease.ok("echo two >notes; touch extra; n=2; cd /")
        restored = lease.call("restore", snapshot=taken["snapshot"])
        assert (restored["lease"], restored["pool"]) == (lease.id, "shell")
        assert restored["expires"] == lease.granted["expires"]
        assert restored["sandbox"] not in sandboxes
        sandboxes.add(restored["sandbox"])
        result = lease.ok('echo $n $KEPT $(ls) $(cat notes)')
        assert (result["stdout"], result["sandbox"]) == (b"1 yes notes one\n", restored["sandbox"])
    record, = tier_daemon.audit(event="restore", sandbox=restored["sandbox"])
    assert (record["snapshot"], record["labels"]) == (taken["snapshot"], {"user": "ann"})
    assert record["replaces"] in sandboxes - {restored["sandbox"]}


@pytest.mark.parametrize("count, size", [(600, 1), (6, 100_000)])
def test_a_lease_with_more_variables_than_a_snapshot_holds_is_told_so(client, count, size):
    old, new = ({f"{name}{number}": "x" * size for number in range(count)} for name in "AB")
    snapshot = take(Lease(client, env=old))
    lease = Lease(client, None, snapshot=snapshot, env=new)
    refusal = lease.refusal("snapshot")
    assert refusal.code == "too_large" and '"env"' in refusal.message
    lease.call("pause")
    assert lease.value("import os; len(os.environ['A0'] + os.environ['B0'])") == str(2 * size)
    take(Lease(client, None, snapshot=snapshot, env=old))


def test_calls_that_are_sent_together_keep_their_order(client):
    lease = Lease(client)
    lease.send("exec", code="import time; time.sleep(0.1); n = 1")
    saving = lease.send("snapshot", name="in order", temporary=True)
    lease.send("exec", code="n = 2")
    lease.send("restore", snapshot="in order")
    assert lease.value("n") == "1"
    assert client.wait(saving)["snapshot"] in listed(client)


def test_a_call_behind_a_restore_is_served_by_the_new_sandbox(client):
    lease = Lease(client, "shell")
    lease.send("restore", snapshot=take(lease))
    lease.call("mkdir", path="after")
    assert lease.output("ls") == "after\n"


def test_a_restore_that_fails_leaves_the_lease_as_it_was(client):
    of_shell = take(Lease(client, "shell"))
    lease = Lease(client)
    lease.ok("n = 1")
    assert lease.refusal("restore", snapshot="no such").code == "unknown_snapshot"
    assert '"snapshot"' in lease.refusal("restore").message
    assert 'pool "shell"' in lease.refusal("restore", snapshot=of_shell).message
    result = lease.ok("n")
    assert (result["value"]["text/plain"], result["sandbox"]) == ("1", lease.granted["sandbox"])


def test_a_lease_too_small_for_a_snapshot_keeps_what_it_has(client):
    large = Lease(client, "shell")
    large.ok("head -c 8000000 /dev/urandom >big")
    small = Lease(client, "shell", limits={"scratch_bytes": 1 << 20})
    small.ok("n=1")
    error, _ = client.reply(small.send("restore", snapshot=take(large)))
    if error:
        assert "scratch" in error["message"]
    assert small.output("echo $n; ls") == ("1\n" if error else "\nbig\n")


def test_old_numbers_never_mean_a_new_process_or_stream(client):
    lease = Lease(client, "shell")
    snapshot = take(lease)
    old = Process(lease, "sleep", "600")
    old_stream = lease.call("watch")["stream"]
    reading = lease.send("read", process=old.id, wait_ms=60_000)
    lease.call("restore", snapshot=snapshot)
    assert "restored" in client.reply(reading)[0]["message"]
    assert Process(lease, "sleep", "600").id > old.id
    assert lease.call("watch")["stream"] > old_stream
    assert "paused or restored" in old.refusal("signal", signal=9).message


def test_restore_needs_no_quota_for_a_second_sandbox(start_daemon):
    client = start_daemon("[pool.shell]\nruntime = shell\nwarm = 1\n"
                          f"[tenant.one]\nuids = {os.getuid()}\nmax_sandboxes = 1\n").connect()
    lease = Lease(client, "shell")
    assert client.refusal("lease", pool="shell", queue_ms=0).code == "busy"
    lease.ok("n=1")
    lease.call("restore", snapshot=take(lease))
    assert lease.output("echo $n") == "1\n"


def test_a_temporary_snapshot_goes_with_its_connection(daemon, client):
    with daemon.connect() as other:
        lease = Lease(other, "shell")
        deleted, temporary = take(lease), take(lease)
        lasting = lease.call("snapshot")["snapshot"]
        other.call("delete_snapshot", snapshot=deleted)
        assert listed(client)[temporary]["expires"] and not listed(client)[lasting]["expires"]
    wait_until(lambda: temporary not in listed(client))
    client.call("delete_snapshot", snapshot=lasting)


def test_a_cancelled_snapshot_leaves_the_lease_going(client):
    lease = Lease(client)
    lease.ok("data = bytearray(b'x') * (64 << 20)")
    request = lease.send("snapshot", name="cancelled", temporary=True)
    client.send("cancel", request=request)
    error, _ = client.reply(request)
    assert lease.value("len(data) >> 20") == "64"
    names = [each["name"] for each in listed(client).values()]
    assert (error and error["code"], "cancelled" in names) in [("cancelled", False), (None, True)]


def test_the_trail_records_a_snapshot(daemon, client):
    lease = Lease(client, "node")
    lease.ok("let n = 1")
    taken = lease.call("snapshot", name="né\n\x1b", temporary=True)
    record, = daemon.audit(event="snapshot", snapshot=taken["snapshot"])
    assert (record["sandbox"], record["name"]) == (lease.granted["sandbox"], "né\n\x1b")
    assert record["left_out"] == taken["left_out"] != []
    assert (record["memory"], record["size_bytes"]) == (False, taken["size_bytes"])


@pytest.mark.parametrize("params", [{"name": "snap_1"}, {"name": ""}, {"name": "x" * 129},
                                    {"name": b"\xff"}, {"name": "a\0b"}, {"ttl_ms": 0},
                                    {"memory": 1}])
def test_a_bad_parameter_is_named(client, params):
    error = client.refusal("snapshot", lease="any", **params)
    assert error.code == "bad_request" and f'"{next(iter(params))}"' in error.message
