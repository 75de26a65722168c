"""Snapshots and paused leases across a fleet, on the loopback of a network namespace."""
import contextlib
import itertools
import os
import socket
import threading

import pytest

from fleet_rig import Fleet
from harness import Daemon, wait_until
from harness.processes import stopped
from harness.tenants import TOKENS

# Three leases fill a host. Only `a` has the pool `own`.
SETTINGS = """
[server]
fair_share = no
default_pools = no
[fleet]
name = {name}
redis = redis://127.0.0.1
listen = 127.0.0.1:{port}
advertise = 127.0.0.1:{advertised}
secret_file = {folder}/key
[pool.one]
runtime = shell
warm = 1
max = 3
[tenant.acme]
token_file = {folder}/acme
[tenant.umbra]
token_file = {folder}/umbra
"""
OWN = "[pool.own]\nruntime = shell\nlazy = yes\n"
SHOW = {"code": "echo $kept; cat file", "mode": "cell"}
NAMES = (f"näme {number}\r\n* :{{x}}" for number in itertools.count())


class Relay:
    """Passes connections on. With `trap` set, the first to bring that many bytes back stops."""

    def __init__(self, namespace, port, target):
        self.namespace, self.target, self.trap = namespace, target, None
        self.trapped, self.freed, self.cuts = threading.Event(), threading.Event(), False
        self.listener = namespace.inside(socket.create_server, ("127.0.0.1", port))
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with near, contextlib.suppress(OSError), self.namespace.inside(
                socket.create_connection, ("127.0.0.1", self.target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            thread = threading.Thread(target=self._pass, args=[near, far], daemon=True)
            thread.start()
            self._pass(far, near)
            thread.join()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.trap is not None:
                    self.trap -= len(data)
                    if self.trap < 0 and len(data) > 4096:
                        self.trap = None
                        self.trapped.set()
                        if self.freed.wait() and self.cuts:
                            break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def stopping(self, after, cuts):
        self.trapped.clear()
        self.freed.clear()
        self.trap, self.cuts = after, cuts
        try:
            yield lambda: wait_until(self.trapped.is_set, "half of a copy")
        finally:
            self.trap = None
            self.freed.set()


class Member(Daemon):
    def __init__(self, fleet, name, port, advertised, more=""):
        super().__init__(SETTINGS.format(name=name, port=port, advertised=advertised,
                                         folder=fleet.folder) + more, wrapper=fleet.hub.wrapper)
        self.name = name

    def view(self):
        return {entry["host"]: entry for entry in self.stats()["fleet"]}

    def client(self, tenant="acme"):
        client = self.connect()
        client.call("hello", token=TOKENS[tenant])
        return client

    def holds(self, snapshot):
        return any(snapshot in folders for _, folders, _ in os.walk(self.state_dir))

    def lease(self, client, **params):
        """One of its own."""
        def attempt():
            lease = client.call("lease", **{"pool": "one", **params})
            if lease["host"] == self.name:
                return lease["lease"]
            client.call("release", lease=lease["lease"])
        return wait_until(attempt, f"a lease on {self.name}")

    def take(self, text, size=0, pool="one", tenant="acme", **params):
        with self.client(tenant) as client:
            lease = self.lease(client, pool=pool)
            client.call("exec", lease=lease,
                        code=f"kept={text}; echo {text} >file; head -c {size} /dev/urandom >noise")
            result = client.call("snapshot", lease=lease, **params)
            client.call("release", lease=lease)
            return result

    def copy(self, snapshot):
        with self.client() as client:
            client.call("restore", lease=self.lease(client), snapshot=snapshot)

    @contextlib.contextmanager
    def full(self):
        with self.client("umbra") as client:
            leases = [self.lease(client) for _ in range(3)]
            yield
            for lease in leases:
                client.call("release", lease=lease)

    @contextlib.contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


@pytest.fixture(scope="module")
def shared():
    with Fleet() as fleet:
        for name, text in {**TOKENS, "key": "k" * 32}.items():
            fleet.private_file(name, text.encode())
        fleet.relay = Relay(fleet.hub, 7100, 7001)
        fleet.callback(fleet.relay.close)
        for name, *rest in [("a", 7001, 7100, OWN), ("b", 7002, 7002), ("c", 7003, 7003)]:
            fleet.hosts[name] = fleet.enter_context(Member(fleet, name, *rest))
        yield fleet


@pytest.fixture
def fleet(shared):
    for host in shared.hosts.values():
        wait_until(lambda: host.stats()["redis"] == "up" and host.view().keys() == set("abc")
                   and not any(entry["draining"] for entry in host.view().values()),
                   f"{host.name} to see the others")
    return shared


@pytest.fixture
def hosts(fleet):
    yield fleet.hosts.values()
    for host in fleet.hosts.values():
        while host._clients:
            host._clients.pop().close()


def shown(host, snapshot, **params):
    """(what the snapshot has, where that ran)"""
    with host.client() as client:
        result = client.run(**SHOW, snapshot=snapshot, **params)
    variable, text = result["stdout"].decode().split("\n")[:2]
    assert variable == text, result
    return text, result["host"]


def listed(host, tenant="acme"):
    with host.client(tenant) as client:
        entries = client.call("snapshots")["snapshots"]
    assert len({entry["snapshot"] for entry in entries}) == len(entries)
    return {entry["snapshot"]: entry for entry in entries}


def copies(host, snapshot):
    return len(host.audit(event="copy_snapshot", snapshot=snapshot))


def test_a_request_goes_to_the_host_that_has_its_snapshot(fleet, hosts):
    a, b, c = hosts
    name = next(NAMES)
    snapshot = a.take("first", pool="own", name=name)["snapshot"]
    client = b.client()
    assert shown(b, name) == shown(c, snapshot) == ("first", "a")
    batch = client.call("batch", **SHOW, snapshot=name, inputs=[{}, {}])
    assert [result["stdout"] for result in batch["results"]] == [b"first\nfirst\n"] * 2
    lease = client.call("lease", snapshot=name)["lease"]
    assert client.call("exec", lease=lease, code="echo $kept")["stdout"] == b"first\n"
    exported = client.call("export_snapshot", snapshot=name)
    assert (exported["snapshot"], len(exported["data"])) == (snapshot, exported["size"])
    assert listed(c)[snapshot]["hosts"] == ["a"] and not b.holds(snapshot)
    assert not any(b"me " in key or b"snap" in key for key in fleet.redis.call("KEYS", "*"))

    umbra = c.client("umbra")
    assert umbra.refusal("run", code="", snapshot=snapshot).code == "unknown_snapshot"
    assert umbra.refusal("delete_snapshot", snapshot=snapshot).code == "unknown_snapshot"
    assert a.holds(snapshot) and shown(c, snapshot)[0] == "first"


def test_a_host_with_room_copies_it_once_and_a_deletion_finds_every_copy(hosts):
    a, b, c = hosts
    name = next(NAMES)
    snapshot = a.take("busy", size=1_500_000, name=name)["snapshot"]
    with a.full():
        client = b.client()
        requests = [client.send("run", **SHOW, snapshot=name) for _ in range(2)]
        assert [client.wait(request)["stdout"] for request in requests] == [b"busy\nbusy\n"] * 2
        assert shown(a, name)[1] != "a"
    assert 1 <= copies(b, snapshot) + copies(c, snapshot) and copies(b, snapshot) <= 1
    entry = listed(c)[snapshot]
    assert entry["name"] == name and len(entry["hosts"]) > 1

    assert c.client().call("delete_snapshot", snapshot=name) == {}
    assert snapshot not in listed(b)
    for host in hosts:
        wait_until(lambda: not host.holds(snapshot), f"{host.name} to remove it")


def test_restore_fetches_the_snapshot_and_nothing_overtakes_it(hosts):
    a, b, c = hosts
    snapshot = a.take("there", size=1_500_000)["snapshot"]
    leases = [b.lease(b.client(), detach=True) for _ in range(2)]
    client, name = c.client(), next(NAMES)
    restores = [client.send("restore", lease=lease, snapshot=snapshot) for lease in leases]
    steps = [client.send(method, lease=leases[0], **params) for method, params in [
        ("exec", {"code": "kept+=!"}), ("snapshot", {"name": name}), ("exec", {"code": "kept="}),
        ("restore", {"snapshot": name}), ("pause", {}), ("exec", {"code": "echo $kept"})]]
    assert [client.wait(request)["host"] for request in restores] == ["b", "b"]
    assert [client.wait(request) for request in steps][-1]["stdout"] == b"there!\n"
    assert copies(b, snapshot) == 1 == len(a.audit(event="export_snapshot", snapshot=snapshot))
    for lease in leases:
        client.call("release", lease=lease)


def test_a_name_moves_on_every_host_and_never_back(hosts):
    a, b, c = hosts
    name = next(NAMES)
    old = a.take("old", name=name)["snapshot"]
    b.copy(name)
    assert [shown(host, name)[0] for host in hosts] == ["old"] * 3
    new = c.take("new", name=name)
    assert "warnings" not in new
    assert [shown(host, name)[0] for host in hosts] == ["new"] * 3
    assert (listed(a)[old]["name"], shown(b, old)[0]) == (None, "old")
    a.client().call("delete_snapshot", snapshot=new["snapshot"])
    assert b.client().refusal("run", code="", snapshot=name).code == "unknown_snapshot"


@pytest.mark.parametrize("is_deleted", [False, True], ids=["cut", "deleted"])
def test_a_copy_that_ends_halfway_leaves_nothing(fleet, hosts, is_deleted):
    a, b, _ = hosts
    snapshot = a.take("whole", size=4_000_000)["snapshot"]
    client = b.client()
    lease = b.lease(client)
    client.call("exec", lease=lease, code="kept=mine")
    with fleet.relay.stopping(after=1_500_000, cuts=not is_deleted) as wait_for_half:
        restore = client.send("restore", lease=lease, snapshot=snapshot)
        wait_for_half()
        wait_until(lambda: b.holds(snapshot), "a part of it on disk")
        if is_deleted:
            a.client().call("delete_snapshot", snapshot=snapshot)
    error, _ = client.reply(restore)
    if is_deleted:
        assert error["code"] == "unknown_snapshot"
        wait_until(lambda: not b.holds(snapshot), "the part to go")
    else:
        assert error is None and copies(b, snapshot) == 1
        assert f"{snapshot} could not be copied from host a" in b.log()
    assert client.call("exec", lease=lease, code="echo $kept")["stdout"] == (
        b"mine\n" if is_deleted else b"whole\n")


def damage(host, snapshot):
    [folder] = host.state_dir.glob(f"**/{snapshot}")
    part = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    os.truncate(part, part.stat().st_size - 1)


def test_a_damaged_copy_does_not_hide_the_original(hosts):
    a, b, _ = hosts
    snapshot = a.take("good")["snapshot"]
    b.copy(snapshot)
    damage(b, snapshot)
    b.copy(snapshot)
    assert copies(b, snapshot) == 2
    damage(b, snapshot)
    assert shown(b, snapshot)[0] == "good"


@pytest.mark.full
def test_a_damaged_original_is_kept_and_does_not_hide_a_copy(hosts):
    a, b, c = hosts
    snapshot = a.take("good")["snapshot"]
    b.copy(snapshot)
    damage(a, snapshot)
    assert shown(a, snapshot)[0] == shown(c, snapshot)[0] == "good"
    assert a.client().call("export_snapshot", snapshot=snapshot)["snapshot"] == snapshot
    assert a.holds(snapshot)

    alone = a.take("bad")["snapshot"]
    damage(a, alone)
    for host in (a, c):
        assert host.client().refusal("run", code="", snapshot=alone).code == "bad_snapshot"


@pytest.mark.full
def test_a_copy_ends_when_its_original_does(hosts):
    a, b, c = hosts
    expiring = a.take("brief", ttl_ms=10 ** 7)["snapshot"]
    b.copy(expiring)
    expires = listed(a)[expiring]["expires"]
    with a.down():
        assert listed(c)[expiring]["expires"] == expires

    with c.client() as client:
        lease = wait_until(lambda: client.reply(client.send("lease", pool="own", detach=True))[1])
        temporary = client.call("snapshot", lease=lease["lease"], temporary=True)["snapshot"]
        client.call("release", lease=lease["lease"])
        assert client.run(":", snapshot=temporary)["exit_code"] == 0
    wait_until(lambda: not a.holds(temporary), "it to end with its connection")

    with a.client() as client:
        temporary = client.call("snapshot", lease=a.lease(client), temporary=True)["snapshot"]
        b.copy(temporary)
    wait_until(lambda: not b.holds(temporary), "the copy to end too")


@pytest.mark.full
def test_a_host_that_was_down_learns_what_it_missed(fleet, hosts):
    a, b, c = hosts
    moved, dropped = next(NAMES), next(NAMES)
    original, copied = a.take("x")["snapshot"], b.take("y")["snapshot"]
    unheard_of = a.take("z")["snapshot"]
    a.copy(copied)
    a.take("old", name=moved)
    a.take("old", name=dropped)
    wait_until(lambda: c.view()["a"]["snapshots"] > 0, "c to see that a has snapshots")
    with a.down():
        client = c.client()
        refusal = client.refusal("run", code="", snapshot=original)
        assert refusal.retry and "host a" in refusal.message
        assert [entry["host"] for entry in client.call("snapshots")["unanswered"]] == ["a"]
        for result in (client.call("delete_snapshot", snapshot=original),
                       client.call("delete_snapshot", snapshot=copied),
                       c.take("new", name=moved), c.take("new", name=dropped)):
            assert [text[:7] for text in result["warnings"]] == ["host a "]
        client.call("delete_snapshot", snapshot=dropped)
        with c.down():
            fleet.redis.call("DEL", "sandpool:host:a")  # as when it expires
        wait_until(lambda: "b" in c.view(), "c to see b")
        assert c.client().refusal("delete_snapshot", snapshot=unheard_of).code == "unknown_snapshot"
    first = a.client().run(**SHOW, snapshot=moved)
    assert first["stdout"] == b"new\nnew\n" or "may have moved" in first["warnings"][0]
    wait_until(lambda: not any(map(a.holds, [original, copied, unheard_of])), "a to remove them")
    assert shown(a, moved)[0] == "new"
    assert a.client().refusal("run", code="", snapshot=dropped).code == "unknown_snapshot"


@pytest.mark.full
def test_without_redis_a_host_serves_its_own_and_says_that_a_name_is_in_doubt(fleet, hosts):
    a, b, _ = hosts
    name = next(NAMES)
    snapshot = a.take("here", pool="own", name=name)["snapshot"]
    client = a.client()
    assert "warnings" not in client.run(":", snapshot=name)
    with fleet.redis.hung():
        wait_until(lambda: a.stats()["redis"] == "down", "a to miss Redis")
        assert "warnings" not in client.run(":", snapshot=snapshot)
        assert "may have moved" in client.run(":", snapshot=name)["warnings"][0]
        assert "may have moved" in client.call("lease", snapshot=name)["warnings"][0]
        assert shown(b, snapshot) == ("here", "a")
        assert "Redis" in a.take("next", pool="own", name=name)["warnings"][0]
        assert shown(b, name) == ("next", "a")


@pytest.mark.full
def test_a_paused_lease_is_reached_through_another_host_after_a_restart(hosts):
    a, b, _ = hosts
    client = b.client()
    lease = client.call("lease", pool="own", detach=True)["lease"]
    client.call("exec", lease=lease, code="kept=still")
    client.call("pause", lease=lease)
    wait_until(lambda: b.view()["a"]["paused"] == 1, "b to see it paused")
    with a.down():
        refusal = client.refusal("exec", lease=lease, code=":")
        if refusal.code == "lost":  # It was sent before b had read that the connection was over.
            refusal = client.refusal("exec", lease=lease, code=":")
        assert refusal.retry and "paused" in refusal.message
    assert client.call("exec", lease=lease, code="echo $kept")["stdout"] == b"still\n"
    client.call("release", lease=lease)


@pytest.mark.full
def test_the_operator_lists_and_deletes_every_tenants(hosts):
    a, b, c = hosts
    name = next(NAMES)
    acme, umbra = (a.take("x", tenant=tenant, name=name)["snapshot"] for tenant in TOKENS)
    b.copy(acme)
    root = c.connect()
    names = {entry["snapshot"]: entry["name"]
             for entry in root.call("snapshots", all=True)["snapshots"]}
    assert names[acme] == names[umbra] == name
    assert acme not in listed(c, "umbra")
    root.call("delete_snapshot", snapshot=acme)
    assert acme not in listed(b) and umbra in listed(b, "umbra")


@pytest.fixture(scope="module")
def fair():
    with Fleet() as fleet:
        for name, text in {**TOKENS, "key": "k" * 32}.items():
            fleet.private_file(name, text.encode())
        a, b = Member(fleet, "a", 7001, 7001), Member(fleet, "b", 7002, 7002)
        b.write_settings(b.config.read_text().replace("fair_share = no", "fair_share = yes"))
        with a, b:
            yield a, b


@pytest.mark.full
def test_a_tenant_leaves_some_of_a_hosts_copies_to_the_others(fair):
    a, b = fair
    wait_until(lambda: "a" in b.view(), "b to see a")
    taken = {}
    for tenant, count in (("acme", 16), ("umbra", 1)):
        with a.client(tenant) as client:
            lease = a.lease(client)
            taken[tenant] = [client.call("snapshot", lease=lease)["snapshot"] for _ in range(count)]
    begun = {}
    with stopped(b.pid("store")):
        for tenant, snapshots in taken.items():
            with b.client(tenant) as client:
                lease = b.lease(client)
                begun[tenant] = sum("which goes on" in client.refusal(
                    "restore", lease=lease, snapshot=each, queue_ms=1).message
                    for each in snapshots)
    assert begun == {"acme": 12, "umbra": 1}


@pytest.mark.full
def test_a_tenant_leaves_some_of_a_hosts_searches_to_the_others(fair):
    a, b = fair
    wait_until(lambda: "a" in b.view(), "b to see a")
    umbra = b.client("umbra")
    with stopped(a.pid("poolmgr")), b.client() as acme:
        requests = [acme.send("run", code="", snapshot=f"none {number}") for number in range(900)]
        acme.receive_until(lambda: any("being looked for" in acme.replies[each][0]["message"]
                                       for each in requests if each in acme.replies))
        request = umbra.send("run", code="", snapshot="none")
        umbra.call("hello")
    assert umbra.reply(request)[0]["code"] in ("unknown_snapshot", "unavailable")
