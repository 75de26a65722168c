"""A lease's streams, processes and files through another host, and leases across a fleet."""
import hashlib
import io
import random
import signal
import socket
import tarfile
import time

import pytest

from command_line import sandpool
from fleet_rig import Fleet, signed_record
from harness import LATE, PATIENCE, wait_until
from harness.doors import HttpDoor
from harness.e2b import FLAGS, Sdk
from harness.processes import stopped
from harness.tenants import TOKENS
from leases import Lease
from test_ports import DEAF, DIGEST, ECHO, connect, exchange, read_to_end, serving

MINUTE, HOUR = 60_000, 3_600_000
# Both have `one`, which a single lease fills.
COMMON = """
[pool.one]
runtime = shell
warm = 1
max = 1
[tenant.acme]
token_file = {folder}/acme
[tenant.umbra]
token_file = {folder}/umbra
"""
NEAR = """
ttl_max = 30min
allow_hosts = 127.0.0.2:8001
[pool.one]
allow_hosts = 127.0.0.2:8001, registry.test
idle = 2min
ttl_max = 1h
[server]
max_queue = 8
max_queue_bytes = 1MiB
"""
FAR = "[pool.far]\ninterpreter = /usr/bin/python3\nwarm = 2\n"
WIDER = """
allow_hosts = 127.0.0.2
[pool.one]
allow_hosts = 127.0.0.2, registry.test
[tenant.umbra]
allow_hosts = 127.0.0.2
"""


@pytest.fixture(scope="module")
def two_hosts():
    with Fleet() as fleet:
        for tenant, token in TOKENS.items():
            fleet.private_file(tenant, token.encode())
        for name, more in ("near", NEAR), ("far", FAR + WIDER):
            fleet.add(name, COMMON.format(folder=fleet.folder) + more)
        fleet.settle()
        yield fleet


@pytest.fixture
def fleet(two_hosts):
    yield two_hosts
    for host in two_hosts.hosts.values():
        with host.connect() as operator:
            operator.call("end_leases", all=True, host=host.name)


@pytest.fixture
def near(fleet):
    return fleet.hosts["near"]


@pytest.fixture
def far(fleet):
    return fleet.hosts["far"]


@pytest.fixture
def client(near):
    with near.connect() as connection:
        yield connection


def as_tenant(host, tenant):
    client = host.connect()
    client.call("hello", token=TOKENS[tenant])
    return client


def through(host, lease):
    """A detached lease, by way of a new connection to that host."""
    other = object.__new__(Lease)
    other.client, other.id, other.granted = host.connect(), lease.id, lease.granted
    return other


def end_of(client, spawn):
    """Waits for the `exit` of a streamed process."""
    def ends():
        return [params for method, params in client.notifications
                if (method, params["request"]) == ("exit", spawn)]
    client.receive_until(ends)
    (end,) = ends()
    return end


def places(result):
    return sorted((entry["host"], entry["tenant"]) for entry in result["leases"])


def unanswered(result):
    return {entry["host"]: entry["message"] for entry in result["unanswered"]}


def test_leases_are_listed_and_ended_on_every_host(near, far):
    acme, umbra, operator = as_tenant(near, "acme"), as_tenant(near, "umbra"), near.connect()
    here, there = (Lease(acme, pool, listed=True, labels={"k": "v"}) for pool in ("one", "far"))
    hidden = Lease(as_tenant(far, "umbra"), "far", detach=True, labels={"k": "v"})

    listed = acme.call("leases", all=True)
    assert [entry["lease"] for entry in listed["leases"]] == [here.id, there.id]
    assert listed["unanswered"] == []
    everyone = operator.call("leases", all=True)
    assert places(everyone) == [("far", "acme"), ("far", "umbra"), ("near", "acme")]
    assert hidden.id[:32] not in str(everyone)
    assert places(operator.call("leases", host="far")) == [("far", "acme")]
    assert places(operator.call("leases", host="near")) == [("near", "acme")]
    assert operator.refusal("leases", host="nowhere").code == "not_found"
    assert umbra.refusal("end_leases", tenant="acme", host="far").code == "denied"
    assert operator.refusal("end_leases", host="far").code == "bad_request"

    assert acme.call("end_leases", labels={"k": "v"}) == {"ended": 2, "unanswered": []}
    assert "its tenant ended it" in there.refusal("list").message
    assert near.audit(event="forwarded", method="end_leases", host="far", tenant="acme", ended=1)
    assert far.audit(event="end_leases", caller={"via": "near"}, tenant="acme", count=1)
    assert operator.call("end_leases", tenant="umbra")["ended"] == 1
    assert "the operator ended it" in hidden.refusal("list").message


def test_a_lease_gains_no_time_by_going_to_another_host(fleet, near):
    fleet.settle()
    acme = as_tenant(near, "acme")
    assert Lease(acme, "one").granted["host"] == "near"
    assert acme.refusal("lease", pool="one", ttl_ms=2 * HOUR).code == "over_limit"
    lease = Lease(acme, "one")
    assert (lease.granted["host"], lease.granted["idle_ms"]) == ("far", 2 * MINUTE)
    assert lease.granted["expires"] - time.time() == pytest.approx(3600, abs=LATE)
    assert lease.refusal("extend", ttl_ms=2 * HOUR).code == "over_limit"
    assert lease.call("extend", idle_ms=HOUR)["idle_ms"] == HOUR

    umbra = as_tenant(near, "umbra")
    assert "umbra" in umbra.refusal("lease", pool="far", ttl_ms=HOUR).message
    lease = Lease(umbra, "far", detach=True, ttl_max_ms=2 * HOUR)
    assert lease.granted["expires"] - time.time() == pytest.approx(1800, abs=LATE)
    direct = as_tenant(fleet.hosts["far"], "umbra")
    assert direct.refusal("extend", lease=lease.id, ttl_ms=HOUR).code == "over_limit"


def test_a_stream_keeps_its_order_and_takes_no_place_in_the_queue(client, near, far):
    lease = serving(client, pool="far")
    seeded = random.Random(1)
    pieces = [seeded.randbytes(seeded.choice([1, 999, 70000, 1500000])) for _ in range(40)]
    stream = connect(lease, DIGEST)
    writes = [lease.send("write", stream=stream, data=piece) for piece in pieces]
    writes.append(lease.send("write", stream=stream, close=True))
    assert read_to_end(lease, stream).decode() == hashlib.sha256(b"".join(pieces)).hexdigest()
    assert [client.wait(write) for write in writes] == [{}] * 41

    echo = connect(lease, ECHO)
    reads = [lease.send("read", stream=echo, length=1, wait_ms=20000) for _ in range(26)]
    lease.call("write", stream=echo, data="abcdefghijklmnopqrstuvwxyz")
    assert b"".join(client.wait(read)["data"] for read in reads) == b"abcdefghijklmnopqrstuvwxyz"

    lease.call("close", stream=stream)
    sandbox = lease.granted["sandbox"]
    assert [(record["method"], record["stream"]) for record in near.audit(sandbox=sandbox)
            if "stream" in record] == [("connect", stream), ("connect", echo), ("close", stream)]
    assert not near.audit(method="write", sandbox=sandbox)
    assert far.audit(event="connect", sandbox=sandbox, caller={"via": "near"}, port=DIGEST)
    assert far.audit(event="close", sandbox=sandbox, written_bytes=sum(map(len, pieces)))


def test_a_stream_lasts_as_long_as_its_clients_connection(near, far):
    owner = serving(far.connect(), pool="far", detach=True)
    lease, neighbour = through(near, owner), through(near, owner)
    bound, loose = connect(lease, ECHO), connect(lease, ECHO, idle_ms=MINUTE)
    # It would get a connection between the hosts that had been given back, and close it.
    neighbour.send("read", stream=connect(owner, DEAF), wait_ms=MINUTE)
    neighbour.call("extend")
    neighbour.client.close()
    assert exchange(lease, bound, b"ping") == b"ping"
    assert not far.audit(event="close", sandbox=lease.granted["sandbox"])

    lease.client.close()
    wait_until(lambda: far.audit(event="close", sandbox=lease.granted["sandbox"], stream=bound),
               "the stream to close")
    assert exchange(through(near, owner), loose, b"pong") == b"pong"


def test_processes_are_driven_and_recorded_through_another_host(client, near, far):
    lease = Lease(client, "far", labels={"user": "ann"})
    spawn = lease.send("spawn", argv=["sh", "-c", "pwd; read line; stty size; exec sleep 60"],
                       cwd="/tmp", pty={}, stream=True)
    process = client.wait(spawn)["process"]
    client.receive_until(lambda: b"/tmp" in client.streamed(spawn))
    lease.call("resize", process=process, rows=7, cols=9)
    lease.call("write", process=process, data="\n")
    client.receive_until(lambda: b"7 9" in client.streamed(spawn))
    assert lease.call("read", process=process)["stdout"].startswith(b"/tmp\r\n")
    assert [each["running"] for each in lease.call("processes")["processes"]] == [True]
    lease.call("signal", process=process, signal=signal.SIGTERM)
    assert end_of(client, spawn)["signal"] == signal.SIGTERM

    subject = {"sandbox": lease.granted["sandbox"], "labels": {"user": "ann"}, "process": process}
    methods = ["spawn", "resize", "write", "read", "signal"]
    assert [record["method"] for record in near.audit(**subject)] == methods
    assert [record["method"] for record in far.audit(caller={"via": "near"}, **subject)] == methods


def test_a_streamed_process_waits_for_its_client_and_outlives_it(near, far):
    owner = Lease(far.connect(), "far", detach=True)
    lease = through(near, owner)
    spawn = lease.send("spawn", stream=True, argv=[
        "sh", "-c", "for i in $(seq 64); do head -c 1M /dev/zero; echo >>count; done; exec cat"])
    process = lease.client.wait(spawn)["process"]
    settled = owner.output(argv=["sh", "-c", """until [ "$now" ] && [ "$now" = "$was" ]; do
        was=$now; sleep .2; now=$(wc -l <count); done; echo $now"""])
    assert int(settled) < 40

    received = 0
    while received + len(lease.client.streamed(spawn)) < 64 << 20:
        received += len(lease.client.receive()[2][0]["data"])
    assert received + len(lease.client.streamed(spawn)) == 64 << 20
    lease.client.close()
    later = through(near, owner)
    later.call("write", process=process, close=True)
    assert later.call("read", process=process, stdout_offset=64 << 20,
                      wait_ms=20000)["exit_code"] == 0


def test_files_and_trees_move_through_another_host(client, near, far):
    lease = Lease(client, "far")
    data, archive = random.Random(2).randbytes(3 << 20), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        member = tarfile.TarInfo("src/data")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    job = lease.send("exec", argv=["sleep", "60"])
    lease.call("mkdir", path="/tmp/in")
    watch = lease.call("watch", path="/tmp/in")["stream"]
    size = archive.tell()
    for offset in range(0, size, 1 << 19):
        lease.call("put", path="/tmp/in", archive="tar", wait=False, upload="tree", offset=offset,
                   data=archive.getvalue()[offset:offset + (1 << 19)],
                   more=offset + (1 << 19) < size)
    assert lease.call("read", stream=watch, wait_ms=20000)["events"]
    lease.call("rename", path="/tmp/in/src", to="out")
    assert lease.call("stat", path="out/data")["size"] == len(data)
    stream = lease.call("get", path="out", archive="tar", stream=True, wait=False)["stream"]
    with tarfile.open(fileobj=io.BytesIO(read_to_end(lease, stream))) as tar:
        assert tar.extractfile("data").read() == data
    lease.call("remove", path="out", recursive=True)
    lease.call("interrupt")
    assert client.wait(job)["status"] == "interrupted"
    for host in near, far:
        assert {"mkdir", "watch", "put", "rename", "stat", "get", "remove"} <= {
            record.get("method") for record in host.audit(sandbox=lease.granted["sandbox"])}


def test_a_sandbox_reaches_no_more_hosts_by_going_to_another(fleet, client, near, far):
    def hosts(*names):
        return {"network": {"allow": names}}

    fleet.settle()
    assert Lease(client, "one").granted["host"] == "near"
    assert client.refusal("run", pool="one", code="", **hosts("127.0.0.2:8002")).code == "denied"
    # There, the name could lead to 127.0.0.2 on any port.
    assert client.refusal("run", pool="one", code="", queue_ms=0,
                          **hosts("registry.test")).code == "busy"
    assert client.run("", pool="one", **hosts("127.0.0.2:8001"))["host"] == "far"

    umbra = as_tenant(near, "umbra")
    error = umbra.refusal("lease", pool="far", **hosts("127.0.0.2:8002"))
    assert error.code == "denied" and "[tenant.umbra]" in error.message
    lease = Lease(umbra, "far", labels={"user": "ann"}, **hosts("127.0.0.2:8001"))
    with far.namespace.inside(socket.create_server, ("127.0.0.2", 8001)) as server:
        server.settimeout(PATIENCE)
        job = lease.send("exec", code="import urllib.request as u\n"
                                      "print(u.urlopen('http://127.0.0.2:8001/').status)")
        with server.accept()[0] as peer:
            assert peer.recv(4096).startswith(b"GET / ")
            peer.sendall(b"HTTP/1.0 204 No Content\r\n\r\n")
        assert umbra.wait(job)["stdout"] == b"204\n"
    wait_until(lambda: far.audit(event="connection", tenant="umbra", labels={"user": "ann"},
                                 sandbox=lease.granted["sandbox"]), "the connection's record")


def test_a_client_that_outruns_the_other_host_is_held_back(client, far):
    lease = serving(client, pool="far")
    stream, piece = connect(lease, DIGEST), bytes(1 << 20)
    with stopped(far.pid("poolmgr")):
        client.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(100):
                lease.send("write", stream=stream, data=piece)


@pytest.fixture
def spare_fleet():
    """One that a test may damage."""
    with Fleet() as fleet:
        fleet.add("near", "[pool.one]\nruntime = shell\nwarm = 1")
        fleet.add("far", FAR + "[server]\ndrain = 0")
        fleet.settle()
        yield fleet


def test_a_client_is_told_when_a_host_is_lost(spare_fleet):
    near, far = spare_fleet.hosts.values()
    client = near.connect()
    Lease(client, "one", listed=True)
    lease = serving(client, pool="far", listed=True)
    read = lease.send("read", stream=connect(lease, ECHO), wait_ms=HOUR)
    spawn = lease.send("spawn", argv=["sleep", "600"], stream=True)
    process = client.wait(spawn)["process"]
    far.process.kill()
    far.process.wait()
    assert client.reply(read)[0]["code"] == "lost"
    assert end_of(client, spawn) == {"request": spawn, "process": process, "status": "lost",
                                     "exit_code": None, "signal": None}

    spare_fleet.redis.call("DEL", "sandpool:host:far")
    result = client.call("leases")
    assert places(result) == [("near", None)] and "out of reach" in unanswered(result)["far"]
    done = sandpool("leases", "end", "--all", env=near.client_env)
    assert (done.returncode, done.stdout) == (1, b"ended 1 lease\n")
    assert b"host far left out" in done.stderr


@pytest.mark.full
def test_without_redis_the_known_hosts_are_asked_and_the_doubt_is_told(spare_fleet):
    client = spare_fleet.hosts["near"].connect()
    Lease(client, "far", listed=True)
    with spare_fleet.redis.hung():
        result = client.call("leases")
    assert places(result) == [("far", None)] and "Redis" in unanswered(result)[None]


@pytest.mark.full
def test_every_host_of_a_large_fleet_is_asked_or_named(spare_fleet):
    client = spare_fleet.hosts["near"].connect()
    Lease(client, "far", listed=True)
    names = [f"old-{i}" for i in range(1500)]
    spare_fleet.redis.pipeline(
        [["SET", f"sandpool:host:{name}", signed_record(spare_fleet.secret, name)]
         for name in names] + [["SADD", "sandpool:hosts", *names]])
    result = client.call("leases", all=True)
    assert places(result) == [("far", None)] and unanswered(result).keys() == set(names)
    assert client.call("leases")["unanswered"] == []


@pytest.mark.full
def test_an_e2b_sandbox_is_served_through_another_host(near, far):
    key = TOKENS["acme"]
    with (HttpDoor(far.client_env, *FLAGS, token=None) as first, Sdk(first, key) as maker,
          HttpDoor(near.client_env, *FLAGS, token=None) as second, Sdk(second, key) as user):
        made = maker("""
            const box = await Sandbox.create("one");
            await box.files.write("/tmp/a", "from far");
            return box.sandboxId;""")
        assert user("""
            const box = await Interpreter.connect(made);
            const seen = [await box.files.read("/tmp/a"),
                          (await box.commands.run("cat /tmp/a")).stdout,
                          (await box.runCode("open('/tmp/a').read()")).text];
            return [seen, await box.kill(), await box.isRunning()];
        """, made=made) == [["from far"] * 3, True, False]
