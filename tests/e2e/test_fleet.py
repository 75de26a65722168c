"""Three hosts as one pool: where requests go, and that everything works through the hop."""
import os
import time

import pytest

from fleet_rig import Fleet
from harness import wait_until
from harness.tenants import TOKENS

# Every host has `one`, which a single lease fills. `odd` sees a different mount on each host,
# and `early` imports a different module.
COMMON = """
[pool.one]
runtime = shell
warm = 1
max = 1
output = {output}
[pool.odd]
runtime = shell
warm = 1
max = 1
mount = {folder}:/data-{name}
[pool.early]
runtime = python
interpreter = /usr/bin/python3
preload = {module}
warm = 1
max = 1
[tenant.acme]
token_file = {folder}/acme
max_sandboxes = 2
[tenant.umbra]
token_file = {folder}/umbra
pools = one, far
"""
FAR = "[pool.far]\nruntime = python\ninterpreter = /usr/bin/python3\nwarm = 2\n"


@pytest.fixture(scope="module")
def three_hosts():
    with Fleet() as fleet:
        for tenant, token in TOKENS.items():
            fleet.private_file(tenant, token.encode())
        for name, output, more in (("a", "2KiB", ""), ("b", "1MiB", FAR), ("c", "1MiB", "")):
            module = {"a": "json", "b": "csv", "c": "decimal"}[name]
            fleet.add(name, COMMON.format(name=name, folder=fleet.folder, output=output,
                                          module=module) + more)
        yield fleet


@pytest.fixture
def fleet(three_hosts):
    three_hosts.settle()
    return three_hosts


@pytest.fixture
def connect(fleet):
    clients = []

    def to(host, tenant=None):
        clients.append(fleet.hosts[host].connect())
        if tenant:
            clients[-1].call("hello", token=TOKENS[tenant])
        return clients[-1]
    yield to
    for client in clients:
        client.close()


def leased(host, pool):
    return host.stats()["pools"][pool]["leased"]


def test_a_host_with_room_serves_its_own_requests(connect):
    assert connect("a").run("true", pool="one")["host"] == "a"


def test_a_pool_that_is_elsewhere_is_served_there(connect):
    client = connect("a")
    data = os.urandom(3 << 20)
    result = client.run("import sys, shutil; shutil.copy('in', 'out'); print(input())", pool="far",
                        stdin="hi", files={"in": data}, collect=["out"])
    assert (result["host"], result["stdout"]) == ("b", b"hi\n")
    assert result["files"][0]["data"] == data
    assert client.refusal("run", code="", pool="nowhere").code == "unknown_pool"
    assert client.refusal("run", code="", pool="far", limits={"pids": 1 << 20}).code == "over_limit"


def test_overflow_fills_the_fleet_and_then_waits_at_home(fleet, connect):
    client = connect("a")
    leases = [client.call("lease", pool="one") for _ in range(3)]
    assert leases[0]["host"] == "a"
    assert {lease["host"] for lease in leases} == {"a", "b", "c"}

    # c may not have heard that the others are full, and try them.
    other = connect("c")
    assert other.refusal("run", code="true", pool="one", queue_ms=100).code == "busy"
    waiting = client.send("run", code="true", pool="one")
    client.call("release", lease=leases[0]["lease"])
    assert client.wait(waiting)["host"] == "a"


@pytest.mark.parametrize("method, params", [
    ("run", {"code": "true"}), ("batch", {"code": "true", "inputs": [{}]}), ("lease", {})])
def test_a_waiting_request_leaves_when_another_host_gets_room(fleet, connect, method, params):
    client = connect("a")
    leases = {lease["host"]: lease for lease in (client.call("lease", pool="one") for _ in "abc")}
    waiting = client.send(method, pool="one", **params)
    wait_until(lambda: fleet.hosts["a"].stats()["pools"]["one"]["queued"] == 1, "it to wait at a")
    time.sleep(0.1)
    client.call("release", lease=leases["c"]["lease"])
    result = client.wait(waiting)
    assert result.get("results", [result])[0]["host"] == "c"
    assert method != "run" or result["usage"]["queue_us"] >= 100_000


def test_a_burst_spreads_over_the_fleet_and_each_request_runs_once(fleet, connect):
    client = connect("a")
    requests = [client.send("run", pool="one", code=f"sleep 0.01; echo {n}", labels={"burst": "1"})
                for n in range(60)]
    results = [client.wait(request) for request in requests]
    assert [int(result["stdout"]) for result in results] == list(range(60))
    assert {result["host"] for result in results} == {"a", "b", "c"}
    assert sum(len(host.audit(event="start", labels={"burst": "1"}))
               for host in fleet.hosts.values()) == 60


def test_overflow_keeps_the_limits_of_the_host_that_was_asked(connect):
    client = connect("a")
    client.call("lease", pool="one")
    result = client.run("head -c 5000 /dev/zero", pool="one")
    assert result["host"] in ("b", "c") and len(result["stdout"]) == 2048


@pytest.mark.parametrize("pool", ["odd", "early"])
def test_overflow_never_goes_to_a_pool_that_is_set_up_differently(connect, pool):
    client = connect("a")
    client.call("lease", pool=pool)
    assert client.refusal("run", code="true", pool=pool, queue_ms=300).code == "busy"


def test_streaming_and_cancel(connect):
    client = connect("a")
    request = client.send("run", pool="far", stream=True,
                          code="import time; print('up', flush=True); time.sleep(60)")
    client.wait_for_output(request, b"up")
    assert client.call("cancel", request=request) == {}
    assert client.wait(request)["status"] == "cancelled"


def test_displays_and_their_order_cross_the_hop(connect):
    client = connect("a")
    result = client.run("print(end='a'); display(1); print(end='b')", pool="far", mode="cell",
                        stream=True)
    assert result["host"] == "b"
    assert result["outputs"] == [{"stdout": b"a"}, {"display": 0}, {"stdout": b"b"}]
    assert [params.get("data") or params["display"] for _, params in client.notifications] == [
        b"a", {"text/plain": "1"}, b"b"]


@pytest.mark.unsanitized
@pytest.mark.full
def test_a_slow_reader_holds_back_the_job_and_loses_nothing(fleet, connect):
    client = connect("a")
    size = 48 << 20
    code = f"import os\nfor _ in range({size >> 16}): os.write(1, bytes(65536))"
    request = client.send("run", pool="far", code=code, stream=True, limits={"wall_ms": 60000})
    time.sleep(5)  # longer than a silent connection lives
    assert leased(fleet.hosts["b"], "far") == 1
    assert client.wait(request)["exit_code"] == 0
    assert len(client.streamed(request)) == size


def test_small_replies_survive_a_full_socket(connect):
    client = connect("a")
    data = os.urandom(12000)
    lease = client.call("lease", pool="far")["lease"]
    client.call("put", lease=lease, path="f", data=data)
    requests = [client.send("get", lease=lease, path="f") for _ in range(1500)]
    time.sleep(1.5)
    assert all(client.wait(request)["data"] == data for request in requests)


def test_host_calls_from_two_hosts_keep_their_ids_apart(connect):
    client = connect("a")
    tools = {"echo": {"free": ["n"]}}
    here = client.send("run", pool="one", tools=tools, code="""sandpool-call echo '{"n": 1}'""")
    there = client.send("run", pool="far", tools=tools,
                        code="import sandpool_host; print(sandpool_host.call('echo', {'n': 2}))")
    questions = [client.next_tool_request() for _ in range(2)]
    assert questions[0][0] != questions[1][0]
    for question, params in reversed(questions):
        client.answer(question, "10" if params["request"] == here else "20")
    assert [client.wait(each)["stdout"].strip() for each in (here, there)] == [b"10", b"20"]


def test_batch(connect):
    batch = connect("c").call("batch", pool="far", code="print(int(input()) ** 2)",
                              inputs=[{"stdin": str(n)} for n in range(5)])
    assert [(each["host"], int(each["stdout"])) for each in batch["results"]] == [
        ("b", n * n) for n in range(5)]


def test_a_lease_stays_on_its_host_and_ends_with_its_connection(fleet, connect):
    client = connect("a")
    lease = client.call("lease", pool="far")["lease"]
    client.call("put", lease=lease, path="n", data="20")
    steps = [client.send("exec", lease=lease, code=code)
             for code in ("n = int(open('n').read())", "n += 1", "n * 2")]
    assert client.wait(steps[-1])["value"] == {"text/plain": "42"}
    assert client.call("get", lease=lease, path="n")["data"] == b"20"

    spin = client.send("exec", lease=lease, stream=True, code="print(1, flush=True)\nwhile 1: pass")
    client.wait_for_output(spin, b"1")
    client.call("interrupt", lease=lease)
    assert client.wait(spin)["status"] == "interrupted"

    assert connect("a").refusal("exec", lease=lease, code="n").code == "unknown_lease"
    client.close()
    wait_until(lambda: leased(fleet.hosts["b"], "far") == 0, "the lease to end")


def test_a_disconnect_ends_the_run(fleet, connect):
    client = connect("a")
    request = client.send("run", pool="far", stream=True, limits={"wall_ms": 300000},
                          code="import time; print('up', flush=True); time.sleep(300)")
    client.wait_for_output(request, b"up")
    client.close()
    wait_until(lambda: leased(fleet.hosts["b"], "far") == 0, "the run to end")


def test_a_lease_recovers_and_says_why_it_ended_through_the_hop(connect):
    owner, other = connect("a"), connect("a")
    lease = owner.call("lease", pool="far", recover=True)["lease"]
    result = owner.call("exec", lease=lease, code="import os; os._exit(3)")
    assert result["recovered"] == "variables"
    owner.call("release", lease=lease)

    lease = owner.call("lease", pool="far")["lease"]
    assert not owner.call("exec", lease=lease, code="import os; os._exit(3)")["alive"]
    assert "no such lease" in str(other.refusal("list", lease=lease))
    for _ in range(2):
        assert "exited with code 3" in str(owner.refusal("list", lease=lease))


def test_a_detached_lease_is_its_tenants_through_any_host(connect):
    with connect("a", "acme") as first:
        lease = first.call("lease", pool="far", detach=True)["lease"]
        first.call("exec", lease=lease, code="x = 5")
    for host in "abc":
        assert connect(host, "umbra").refusal("exec", lease=lease, code="x").code == "unknown_lease"
    client = connect("c", "acme")
    assert client.call("exec", lease=lease, code="x")["value"] == {"text/plain": "5"}
    client.call("release", lease=lease)
    assert client.refusal("release", lease="00@nobody").code == "unknown_lease"


def test_both_trails_name_the_tenant(fleet, connect):
    run = connect("a", "umbra").run("print('audited')", pool="far")["run"]
    (start,) = fleet.hosts["b"].audit(event="start", run=run)
    assert (start["tenant"], start["caller"]) == ("umbra", {"via": "a"})
    (answer,) = fleet.hosts["a"].audit(event="forwarded", run=run)
    for record in (fleet.hosts["a"].audit(event="forward")[-1], answer):
        assert (record["tenant"], record["host"]) == ("umbra", "b")


def test_a_tenant_sees_only_its_pools_in_the_fleet(connect):
    hosts = connect("a", "umbra").call("stats")["fleet"]
    assert {pool for host in hosts for pool in host["pools"]} == {"one", "far"}


def test_a_quota_holds_across_hosts(fleet, connect):
    holders = [connect(host, "acme") for host in "bc"]
    for holder in holders:
        holder.call("lease", pool="odd")
    view = fleet.hosts["a"].view
    wait_until(lambda: all(view()[host]["pools"]["odd"]["leased"] for host in "bc"),
               "a to hear of the leases")
    client = connect("a", "acme")
    assert client.refusal("run", code="true", pool="one", queue_ms=100).code == "busy"
    assert connect("a", "umbra").run("true", pool="one")["exit_code"] == 0

    waiting = client.send("run", code="true", pool="one")
    holders[0].close()
    assert client.wait(waiting)["exit_code"] == 0


def test_redis_sees_no_request_and_only_keys_that_expire(fleet, connect):
    client = connect("a")
    with fleet.redis.stream() as monitor:
        monitor.write(b"MONITOR\r\n")
        monitor.flush()
        from_a = f" {fleet.hosts['a'].address}:".encode()
        assert any(from_a in monitor.readline().split(b"]")[0] for _ in range(500))
        began = time.monotonic()
        for _ in range(60):
            client.output("print('marker')", pool="far")
        rounds = 2 + (time.monotonic() - began) / 0.225
        fleet.redis.call("ECHO", "over")
        seen = []
        while b'"ECHO"' not in (line := monitor.readline()):
            seen.append(line)
    assert not any(b"marker" in line for line in seen)
    assert sum(from_a in line.split(b"]")[0] for line in seen) <= 7 * rounds
    keys = fleet.redis.call("KEYS", "*")
    assert len(keys) == 4 and all(fleet.redis.call("PTTL", key) > 0 for key in keys)
