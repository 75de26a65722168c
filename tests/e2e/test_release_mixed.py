"""A release, built from the history, works with today's build: in one fleet, and as a client."""
import os
from pathlib import Path

import pytest

from command_line import sandpool
from fleet_rig import Fleet
from harness import wait_until
from harness.doors import McpDoor
from harness.tenants import TOKENS
from releases import RECORDS, stored
from releases.builds import CURRENT, build_release
from releases.player import Player, common_daemon, scenario_params

# The first test waits for the release to be built.
pytestmark = [pytest.mark.full, pytest.mark.unsanitized, pytest.mark.timeout(900)]
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)

# Each host has a pool of its own name. Both have `one`, which a single lease fills.
SETTINGS = """
[pool.{name}]
interpreter = /usr/bin/python3
warm = 2
[pool.one]
runtime = shell
warm = 1
max = 1
output = {output}
[tenant.acme]
token_file = {folder}/acme
max_sandboxes = 1
[tenant.umbra]
token_file = {folder}/umbra
pools = one
"""
OUTPUT_BYTES = {"old": 2048, "new": 4096}
# The old host must put up with being told of this.
NEWER = {"old": "", "new": "[tenant.acme]\naudit_content = hash\n"}
SLEEPS = "import os, time; os.write(1, b'started'); time.sleep(60)"


@pytest.fixture(scope="module", params=RECORDS, ids=lambda record: record.name)
def fleet(request):
    builds = {"old": build_release(request.param.name), "new": CURRENT}
    with Fleet() as fleet:
        for tenant, token in TOKENS.items():
            fleet.private_file(tenant, token.encode())
        for name, build in builds.items():
            with build.in_use():
                host = fleet.add(name, SETTINGS.format(name=name, folder=fleet.folder,
                                                       output=OUTPUT_BYTES[name]) + NEWER[name])
            program = Path(f"/proc/{host.process.pid}/exe").resolve()
            assert program.parents[2] == build.program.resolve().parents[1]
        yield fleet


@pytest.fixture(params=["old", "new"], ids=["old to new", "new to old"])
def near(request, fleet):
    """The host that the client talks to."""
    fleet.settle()
    return fleet.hosts[request.param]


@pytest.fixture
def far(fleet, near):
    return next(host for host in fleet.hosts.values() if host is not near)


@pytest.fixture
def client(near):
    with near.connect() as connection:
        yield connection


def test_run(client, far):
    data = os.urandom(3 << 20)
    result = client.run("import shutil; shutil.copy('in', 'out'); print(input())", pool=far.name,
                        stdin="hi", files={"in": data}, collect=["out"])
    assert (result["host"], result["stdout"]) == (far.name, b"hi\n")
    assert result["files"][0]["data"] == data
    assert client.refusal("run", code="", pool=far.name,
                          limits={"pids": 1 << 20}).code == "over_limit"


def test_batch(client, far):
    request = client.send("batch", pool=far.name, build=["cp", "source", "built"], stream=True,
                          files={"source": "x"}, argv=["cat", "built", "-"],
                          inputs=[{"stdin": "0"}, {"stdin": "1"}])
    assert [(result["host"], result["stdout"]) for result in client.wait(request)["results"]] == [
        (far.name, b"x0"), (far.name, b"x1")]
    assert {params["index"] for _, params in client.notifications} == {0, 1}


def test_lease(client, far):
    granted = client.call("lease", pool=far.name)
    lease = granted["lease"]
    assert granted["host"] == far.name
    assert client.call("put", lease=lease, path="n", data="21")["size"] == 2
    client.call("exec", lease=lease, code="n = int(open('n').read())")
    request = client.send("exec", lease=lease, code=SLEEPS, stream=True)
    client.wait_for_output(request, b"started")
    client.call("interrupt", lease=lease)
    assert client.wait(request)["status"] == "interrupted"
    client.call("exec", lease=lease, code="with open('n', 'w') as out: out.write(str(n * 2))")
    assert client.call("get", lease=lease, path="n")["data"] == b"42"
    assert b"n" in [entry["name"] for entry in client.call("list", lease=lease)["entries"]]
    client.call("release", lease=lease)
    assert client.refusal("list", lease=lease).code == "unknown_lease"


def test_recover_is_neither_dropped_nor_sent_to_a_host_that_lacks_it(fleet):
    fleet.settle()
    with fleet.hosts["new"].connect() as client:
        error = client.refusal("lease", pool="old", recover=True)
        assert error.code == "bad_request" and '"recover" for every host' in str(error)
        assert client.call("lease", pool="old", recover=False)["host"] == "old"

        first, there = (client.call("lease", pool="one") for _ in range(2))
        second = client.send("lease", pool="one", recover=True)
        third = client.send("lease", pool="one")
        client.call("release", lease=there["lease"])
        assert client.wait(third)["host"] == "old"
        client.call("release", lease=first["lease"])
        assert client.wait(second)["host"] == "new"


@pytest.mark.parametrize("method, params", [
    ("lease", {"listed": True}),
    ("run", {"code": "", "cwd": "/tmp"}),
])
def test_a_later_key_goes_only_to_a_host_that_knows_it(fleet, method, params):
    fleet.settle()
    (key,) = params.keys() - {"code"}
    with fleet.hosts["new"].connect() as client:
        error = client.refusal(method, pool="old", **params)
        assert error.code == "bad_request" and f'"{key}" for every host' in error.message
        client.call("lease", pool="one")
        assert client.refusal(method, pool="one", queue_ms=0, **params).code == "busy"


def test_later_keys_that_say_nothing_and_later_methods_on_an_old_host(fleet):
    fleet.settle()
    with fleet.hosts["new"].connect() as client:
        assert client.run("", pool="old", cwd=None, network={"allow": []})["host"] == "old"
        lease = client.call("lease", pool="old", listed=False, ttl_max_ms=60000)["lease"]
        error = client.refusal("spawn", lease=lease, argv=["true"])
        assert error.code == "unknown_method" and "for host old" in error.message
        assert client.call("leases") == {"leases": [], "unanswered": []}
        result = client.call("end_leases", all=True)
        assert (result["ended"], [each["host"] for each in result["unanswered"]]) == (0, ["old"])


def test_a_ceiling_holds_on_a_host_that_has_none(fleet):
    fleet.settle()
    with fleet.hosts["new"].connect() as client:
        lease = client.call("lease", pool="old", idle_max_ms=100)["lease"]
        wait_until(lambda: fleet.hosts["old"].stats()["leases"] == 0, "the lease to end")
        assert client.refusal("list", lease=lease).code == "unknown_lease"


@pytest.mark.parametrize("host", ["old", "new"])
def test_mcp_and_the_repl_do_without_recover_on_an_old_host(fleet, host):
    fleet.settle()
    env = fleet.hosts[host].client_env
    with McpDoor(env, "--pool", "old") as door:
        assert door.text("run_code", lease=door.text("create_lease"), code="6 * 7") == "42"
    assert sandpool("repl", "--pool", "old", input=b"6 * 7\n", env=env).stdout == b"42\n"
    assert not [refusal for refusal in fleet.hosts["old"].audit(event="refused")
                if "recover" in str(refusal)]


def test_a_lease_ends_with_its_connection(client, far):
    client.call("lease", pool=far.name)
    assert far.stats()["leases"] == 1
    client.close()
    wait_until(lambda: far.stats()["leases"] == 0, "the lease to end")


def test_a_detached_lease_is_found_by_its_id(client, far):
    with far.connect() as owner:
        lease = owner.call("lease", pool=far.name, detach=True)["lease"]
    assert client.call("exec", lease=lease, code="6 * 7")["value"]["text/plain"] == "42"
    client.call("release", lease=lease)


def test_streaming_and_cancel(client, far):
    request = client.send("run", pool=far.name, code=SLEEPS, stream=True)
    client.wait_for_output(request, b"started")
    client.call("cancel", request=request)
    result = client.wait(request)
    assert (result["status"], result["stdout"]) == ("cancelled", b"started")


def test_host_calls(client, far):
    client.on_tool = lambda name, args: [name, args]
    assert client.output("import sandpool_host; print(sandpool_host.call('f', {'b': 2}))",
                         pool=far.name, tools={"f": {"fixed": {"a": 1}, "free": ["b"]}}
                         ) in ("['f', {'a': 1, 'b': 2}]\n", "['f', {'b': 2, 'a': 1}]\n")


def test_overflow_finds_the_same_pool_and_keeps_its_limits(client, near, far):
    assert client.call("lease", pool="one")["host"] == near.name
    result = client.run("printf %010000d 0", pool="one")
    assert (result["host"], len(result["stdout"])) == (far.name, OUTPUT_BYTES[near.name])


def test_each_sees_the_capacity_of_the_other(near, far):
    with far.connect() as holder:
        holder.call("lease", pool="one")

        def views_agree():
            """On every key of the older one's."""
            old, new = sorted((near.view()[far.name], far.view()[far.name]), key=len)
            return old.items() <= new.items()

        wait_until(views_agree, "the views to agree")
        assert near.view()[far.name]["pools"]["one"]["leased"] == 1
    assert near.metric("redis_rejected_records_total") == 0


def test_a_tenant_keeps_its_name_and_its_pools(client, near, far):
    client.call("hello", token=TOKENS["acme"])
    run = client.run("", pool=far.name)["run"]
    (start,) = far.audit(event="start", run=run)
    assert (start["tenant"], start["caller"]) == ("acme", {"via": near.name})
    assert near.audit(event="forwarded", run=run, tenant="acme", host=far.name)
    with near.connect() as other:
        other.call("hello", token=TOKENS["umbra"])
        assert other.refusal("run", code="", pool=far.name).code == "unknown_pool"


def test_a_quota_counts_what_the_other_holds(client, near, far):
    client.call("hello", token=TOKENS["acme"])
    with far.connect() as holder:
        holder.call("hello", token=TOKENS["acme"])
        holder.call("lease", pool="one")
        wait_until(lambda: near.view()[far.name]["pools"]["one"]["leased"], "news of the lease")
        assert client.refusal("run", code="", pool=near.name, queue_ms=0).code == "busy"
    assert client.run("", pool=near.name)["status"] == "exited"


@pytest.fixture(scope="module")
def common():
    with common_daemon(CURRENT) as daemon:
        yield daemon


@pytest.mark.parametrize("record, steps", scenario_params("python", "node", "cli", "http", "mcp"))
def test_released_clients_work_with_the_new_daemon(common, record, steps):
    with Player(build_release(record.name), common, record, daemons=CURRENT) as player:
        player.check(steps)


@each_record
def test_a_released_image_serves(record, start_daemon, tmp_path):
    settings = stored.write_image(build_release(record.name), tmp_path / "root")
    assert start_daemon(settings + "warm = 1").run("text", pool="command")["stdout"] == b"text"
