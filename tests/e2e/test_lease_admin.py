"""Listing, ending and extending leases, and the defaults and ceilings of their times."""
import json
import os
import time

import pytest

from command_line import sandpool
from examples import examples
from harness import LATE, SANDPOOL, Daemon, need_root, wait_until
from harness.tenants import TOKENS, write_tokens
from leases import Lease

MINUTE, HOUR = 60_000, 3_600_000
SETTINGS = """
[pool.plain]
runtime = shell
warm = 2
[pool.short]
runtime = shell
warm = 1
idle = 2min
idle_max = 10min
ttl_max = 1h
[tenant.acme]
token_file = {folder}/acme
[tenant.umbra]
token_file = {folder}/umbra
idle = 5min
ttl_max = 30min
"""


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    need_root("to be the operator of a host with tenants")
    folder = write_tokens(tmp_path_factory.mktemp("tokens"))
    with Daemon(SETTINGS.format(folder=folder)) as daemon:
        yield daemon


@pytest.fixture
def host(shared_host):
    yield shared_host
    shared_host.connect().call("end_leases", all=True)


def connect(host, tenant=None):
    client = host.connect()
    if tenant:
        client.call("hello", token=TOKENS[tenant])
    return client


def take(client, pool="plain", **params):
    return Lease(client, pool, **params)


def sandboxes(*leases):
    return [lease.granted["sandbox"] for lease in leases]


def found(client, **params):
    result = client.call("leases", **params)
    assert result["unanswered"] == []
    return [entry["sandbox"] for entry in result["leases"]]


def seconds_left(times):
    return times["expires"] - time.time()


def test_a_listed_lease_can_be_found_and_used_again(host):
    began = time.time()
    with connect(host, "acme") as first:
        lease = take(first, listed=True, detach=True, labels={"user": "ann"}, ttl_ms=HOUR)
        lease.ok("n=42")
    second = connect(host, "acme")
    (entry,) = second.call("leases")["leases"]
    created, used, limits = entry.pop("created"), entry.pop("used"), entry.pop("limits")
    assert entry == {
        "lease": lease.id, "sandbox": lease.granted["sandbox"], "host": lease.granted["host"],
        "pool": "plain", "tenant": "acme", "labels": {"user": "ann"}, "detach": True,
        "busy": False, "paused": False, "pauses": None, "usage": None,
        "expires": pytest.approx(created + 3600, abs=0.01), "idle_ms": 15 * MINUTE}
    assert began - 0.01 < created <= used <= time.time()
    assert limits["memory_bytes"] == 256 << 20
    assert second.call("exec", lease=entry["lease"], code="echo $n")["stdout"] == b"42\n"


def test_the_id_of_a_lease_that_is_not_listed_is_shown_to_nobody(host):
    owner = connect(host, "acme")
    hidden, shown = take(owner, detach=True), take(owner, detach=True, listed=True)
    hidden.call("extend", ttl_ms=HOUR)
    for client in owner, connect(host):
        assert found(client) == sandboxes(shown)
        assert [entry["lease"] for entry in client.call("leases", all=True)["leases"]] == [
            None, shown.id]
        assert found(client, sandbox=hidden.id, all=True) == []
    for arguments in ["leases"], ["leases", "--json"], ["top", "-n", "1"]:
        text = sandpool(*arguments, env=host.client_env).stdout.decode()
        assert hidden.granted["sandbox"] in text and hidden.id[:32] not in text
        assert (shown.id in text) == (arguments[0] == "leases")
    assert not any(lease.id[:24] in host.audit_path.read_text() for lease in (hidden, shown))


def test_a_tenant_lists_and_ends_only_its_own_leases(host):
    acme, umbra, operator = connect(host, "acme"), connect(host, "umbra"), connect(host)
    ours, theirs, roots = (take(client, listed=True, detach=True, labels={"k": "v"})
                           for client in (acme, umbra, operator))
    assert found(acme, all=True) == found(acme, tenant="ACME") == sandboxes(ours)
    assert found(operator) == sandboxes(ours, theirs, roots)
    assert found(operator, tenant="umbra") == sandboxes(theirs)
    assert found(operator, tenant="") == sandboxes(roots)
    for method in "leases", "end_leases":
        for tenant in "umbra", "", "nobody":
            assert acme.refusal(method, tenant=tenant).code == "denied"
    for client in acme, operator:
        assert client.refusal("extend", lease=theirs.id, ttl_ms=1).code == "unknown_lease"

    assert acme.call("end_leases", sandbox=theirs.granted["sandbox"])["ended"] == 0
    assert acme.call("end_leases", all=True) == {"ended": 1, "unanswered": []}
    assert "its tenant ended it" in ours.refusal("list").message
    assert operator.call("end_leases", tenant="umbra")["ended"] == 1
    assert "the operator ended it" in theirs.refusal("list").message
    assert found(operator) == sandboxes(roots)


def test_ending_takes_a_filter_and_all_of_them_must_hold(host):
    client = connect(host, "acme")
    both, one, none = (take(client, labels=labels)
                       for labels in ({"user": "ann", "job": "1"}, {"user": "ann"}, None))
    name = both.granted["host"]
    for params in {}, {"labels": {}}, {"host": name}, {"all": False}, {"sandbox": None}:
        assert '"all": true' in client.refusal("end_leases", **params).message
    assert client.refusal("end_leases", all=True, host="elsewhere").code == "not_found"
    for params in ({"sandbox": ""}, {"labels": {"user": "an"}}, {"labels": {"job": ""}},
                   {"labels": {"user": "bob"}, "all": True}):
        assert client.call("end_leases", **params)["ended"] == 0

    job = both.send("exec", code="echo started; sleep 60", stream=True)
    client.wait_for_output(job, b"started")
    assert [entry["busy"] for entry in client.call("leases", all=True)["leases"]] == [
        True, False, False]
    assert client.call("end_leases", labels={"job": "1", "user": "ann"}, host=name)["ended"] == 1
    assert client.wait(job)["status"] == "cancelled"
    assert found(client, all=True) == sandboxes(one, none)
    record = host.audit(event="end_leases")[-1]
    assert (record["tenant"], record["labels"], record["count"]) == (
        "acme", {"job": "1", "user": "ann"}, 1)
    (release,) = host.audit(event="release", sandbox=both.granted["sandbox"])
    assert "end_leases" in release["reason"]


@pytest.mark.parametrize("tenant, pool, standard, most", [
    ("acme", "plain", (15 * MINUTE, 24 * HOUR), (None, None)),
    ("acme", "short", (2 * MINUTE, HOUR), (10 * MINUTE, HOUR)),
    ("umbra", "short", (5 * MINUTE, 30 * MINUTE), (10 * MINUTE, 30 * MINUTE)),
])
def test_pools_and_tenants_have_defaults_and_ceilings(host, tenant, pool, standard, most):
    client = connect(host, tenant)
    stats = client.call("stats")["pools"][pool]
    assert stats["lease_limits"] == dict(zip(("idle_ms", "ttl_ms"), standard))
    assert stats["lease_limits_max"] == dict(zip(("idle_ms", "ttl_ms"), most))
    granted = take(client, pool).granted
    assert granted["idle_ms"] == standard[0]
    assert seconds_left(granted) == pytest.approx(standard[1] / 1000, abs=LATE)
    for name, ceiling in zip(("idle", "ttl"), most):
        take(client, pool, **{f"{name}_ms": ceiling or 1 << 50})
        if ceiling:
            error = client.refusal("lease", pool=pool, **{f"{name}_ms": ceiling + 1})
            assert error.code == "over_limit" and f"{ceiling} at most ({name}_max)" in error.message


def test_extend_cannot_get_round_a_ceiling(host):
    lease = take(connect(host, "acme"), "short", ttl_ms=MINUTE)
    wait_until(lambda: seconds_left(lease.granted) < 59.99, "it to be 10 ms old")
    error = lease.refusal("extend", ttl_ms=HOUR)
    assert error.code == "over_limit" and "whole life" in error.message
    assert lease.refusal("extend", ttl_ms=2 * MINUTE, idle_ms=HOUR).code == "over_limit"
    assert lease.refusal("extend", ttl_ms=0).code == "bad_request"
    assert lease.call("extend") == {"expires": lease.granted["expires"], "idle_ms": 2 * MINUTE}

    times = lease.call("extend", ttl_ms=50 * MINUTE, idle_ms=10 * MINUTE)
    assert (seconds_left(times), times["idle_ms"]) == (pytest.approx(3000, abs=LATE), 10 * MINUTE)
    assert host.audit(event="extend", sandbox=lease.granted["sandbox"], ttl_ms=50 * MINUTE)

    bounded = take(lease.client, ttl_max_ms=MINUTE)
    assert seconds_left(bounded.granted) <= 60
    assert "the lease allows" in bounded.refusal("extend", ttl_ms=2 * MINUTE).message


@pytest.mark.parametrize("key, words", [("ttl_ms", "age limit"), ("idle_ms", "idle limit")])
def test_extend_brings_the_end_nearer_too(host, key, words):
    lease = take(connect(host))
    lease.call("extend", **{key: 30})
    wait_until(lambda: not found(lease.client, all=True), "it to end")
    assert words in lease.refusal("extend", **{key: HOUR}).message


def test_the_command_line_takes_lists_extends_and_ends(host):
    def leases(*arguments, status=0, **env):
        done = sandpool("leases", *arguments, env={**host.client_env, **env})
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).decode()

    note = "\x1b]0;owned\x07\nsecond \u202eline"
    first = leases("new", "-p", "plain", "--listed", "--ttl", "2h", "--label", f"note={note}")
    second = leases("new", "-p", "short", "--label", "user=ann", SANDPOOL_TOKEN=TOKENS["acme"])
    third = take(connect(host), labels={"raw": b"\xff\0"})
    for text in leases(), sandpool("top", "-n", "1", env=host.client_env).stdout.decode():
        assert r"note=\x1b]0;owned\x07\x0asecond \xe2\x80\xaeline" in text and "\x1b" not in text
    entries = json.loads(leases("--json"))["leases"]
    assert [entry["lease"] for entry in entries] == [first.strip(), None, None]
    assert entries[0]["labels"] == {"note": note}
    assert len(leases("list", "--tenant", "acme").splitlines()) == 2

    assert leases("extend", "-", "--idle", "90s", SANDPOOL_LEASE=first.strip()).endswith(
        "or after 1m30s without a request\n")
    assert "ttl_max" in leases("extend", second.strip(), "--ttl", "1d", status=1,
                               SANDPOOL_TOKEN=TOKENS["acme"])
    assert "say which" in leases("end", status=2)
    assert "twice" in leases("end", "--label", "user=bob", "--label", "user=ann", status=2)
    assert "found no lease" in leases("end", "s-none", status=1)
    for which in ["--label", "user=ann"], [first.strip()], sandboxes(third):
        assert leases("end", *which) == "ended 1 lease\n"
    assert host.stats()["leases"] == 0


@pytest.mark.unsanitized
@pytest.mark.parametrize("example", examples("docs/leases.md"), ids=str)
def test_example(example, daemon, tmp_path):
    example.run(tmp_path, {**daemon.client_env, "PATH": f"{SANDPOOL.parent}:{os.environ['PATH']}"})


@pytest.mark.full
def test_a_list_that_does_not_fit_is_refused_and_not_cut(host):
    client, labels = connect(host), {str(n): "x" * 4096 for n in range(64)}
    leases = [take(client, labels=labels, listed=True, limits={"memory_bytes": 8 << 20,
                                                               "scratch_bytes": 1 << 20})
              for _ in range(130)]
    assert client.refusal("leases").code == "too_large"
    assert found(client, sandbox=leases[-1].granted["sandbox"]) == sandboxes(leases[-1])
    assert client.call("end_leases", all=True)["ended"] == 130


def test_a_new_lease_whose_id_cannot_be_printed_is_released(host):
    done = sandpool("leases", "new", "-p", "plain", env=host.client_env,
                    wrapper=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
    assert done.returncode == 1 and b"No space left" in done.stderr
    assert host.stats()["leases"] == 0
