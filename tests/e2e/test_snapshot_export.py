"""A snapshot as one file: `export_snapshot`, `import_snapshot` and `sandpool snapshot`."""
import hashlib
import json
import os
import random
import signal
import stat
import struct

import msgpack
import pytest

from command_line import at_terminal, mock_daemon, running, sandpool
from harness import Daemon, wait_until
from harness.processes import stopped
from harness.tenants import write_tokens

pytestmark = pytest.mark.full
MIB = 1 << 20
MAGIC = b"\x89sandpool\r\n\x1a\n\0\0\0"
TOKENS = {name: f"token-of-{name}-0123456789" for name in ("acme", "umbra", "tiny")}
SETTINGS = """
[server]
default_pools = no
[pool.shell]
runtime = shell
warm = 2
[pool.other]
runtime = shell
lazy = yes
[pool.python]
interpreter = /usr/bin/python3
lazy = yes
[tenant.acme]
token_file = {folder}/acme
[tenant.umbra]
token_file = {folder}/umbra
memory_max = 64m
pools = shell
[tenant.tiny]
token_file = {folder}/tiny
snapshot_budget = 1m
"""
CHECK = {"code": "echo $kept $GIVEN; cmp noise twin && echo same", "mode": "cell"}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = write_tokens(tmp_path_factory.mktemp("tokens"), TOKENS)
    with Daemon(SETTINGS.format(folder=folder)) as daemon:
        yield daemon


def connect(host, tenant):
    client = host.connect()
    client.call("hello", token=TOKENS[tenant])
    return client


def take(client, code, **params):
    lease = client.call("lease", pool="shell", env={"GIVEN": "given"})["lease"]
    assert client.call("exec", lease=lease, code=code)["exit_code"] == 0
    snapshot = client.call("snapshot", lease=lease, **params)["snapshot"]
    client.call("release", lease=lease)
    return snapshot


def export(client, snapshot):
    piece = client.call("export_snapshot", snapshot=snapshot)
    data = piece["data"]
    while piece["more"]:
        assert len(piece["data"]) <= MIB + 64
        piece = client.call("export_snapshot", transfer=piece["transfer"], offset=len(data))
        data += piece["data"]
    assert len(data) == piece["size"]
    return data


def upload(client, data, size=MIB, **params):
    """The (error, result) of the piece that ended the import."""
    for offset in range(0, len(data) + 1, size):
        more = offset + size <= len(data)
        error, result = client.reply(client.send(
            "import_snapshot", data=data[offset:offset + size], offset=offset, more=more, **params))
        if error or not more:
            return error, result
        params = {"transfer": result["transfer"]}


def unpack(data):
    """(manifest, files, memory), as the manual describes the file."""
    magic, version, *sizes = struct.unpack_from(">16sIIQQ", data)
    assert (magic, version) == (MAGIC, 1)
    head, files = 40 + sizes[0], 72 + sizes[0]
    assert hashlib.sha256(data[:head]).digest() == data[head:files]
    assert hashlib.sha256(data[:-32]).digest() == data[-32:]
    assert len(data) == files + sizes[1] + sizes[2] + 32
    return msgpack.unpackb(data[40:head]), data[files:files + sizes[1]], data[files + sizes[1]:-32]


def forge(data, **changes):
    manifest, files, memory = unpack(data)
    packed = msgpack.packb({**manifest, **changes})
    data = struct.pack(">16sIIQQ", MAGIC, 1, len(packed), len(files), len(memory)) + packed
    data += hashlib.sha256(data).digest() + files + memory
    return data + hashlib.sha256(data).digest()


@pytest.fixture(scope="module")
def large(host):
    """The file of a snapshot that takes three pieces."""
    acme = connect(host, "acme")
    take(acme, "kept=yes; head -c 1200000 /dev/urandom >noise; cp noise twin", name="large",
         labels={"step": "1"})
    return export(acme, "large")


@pytest.fixture(scope="module")
def small(host):
    acme = connect(host, "acme")
    return export(acme, take(acme, "kept=yes; echo 1 | tee noise >twin", name="small"))


def listed(client):
    return {entry["snapshot"]: entry for entry in client.call("snapshots")["snapshots"]}


def stored(host):
    return sorted(path for path, _, _ in os.walk(host.state_dir))


def test_an_imported_snapshot_is_the_importers_own(host, large):
    acme, umbra = connect(host, "acme"), connect(host, "umbra")
    before = listed(acme)
    assert b"acme" not in large[:2000]
    error, result = upload(umbra, forge(large, tenant="acme", expires_us=1, copy=True))
    assert error is None and result["snapshot"] not in before
    assert (result["name"], result["pool"], result["memory"]) == (None, "shell", True)
    assert umbra.output(**CHECK, snapshot=result["snapshot"]) == "yes given\nsame\n"
    entry = listed(umbra)[result["snapshot"]]
    assert (entry["labels"], entry["expires"]) == ({"step": "1"}, None)
    assert listed(acme) == before
    assert acme.refusal("export_snapshot", snapshot=result["snapshot"]).code == "unknown_snapshot"
    [record] = host.audit(event="import_snapshot", snapshot=result["snapshot"])
    assert (record["tenant"], record["size_bytes"]) == ("umbra", result["size_bytes"])
    assert host.audit(event="export_snapshot", tenant="acme", name="large")


def test_a_manifest_that_is_longer_than_a_piece_is_exported(host):
    acme = connect(host, "acme")
    env = {f"LARGE{number}": "x" * 100_000 for number in range(9)}
    labels = {str(number): "y" * 4096 for number in range(64)}
    lease = acme.call("lease", pool="shell", env=env)["lease"]
    data = export(acme, acme.call("snapshot", lease=lease, labels=labels, memory=False,
                                  temporary=True)["snapshot"])
    manifest = unpack(data)[0]
    assert (msgpack.unpackb(manifest["env"]), msgpack.unpackb(manifest["labels"])) == (env, labels)
    acme.close()


def test_a_file_gives_no_limit_beyond_the_importers_ceiling(host, small):
    umbra = connect(host, "umbra")
    _, result = upload(umbra, small)
    assert ["memory_bytes" in text for text in result["warnings"]] == [True]
    assert unpack(export(umbra, result["snapshot"]))[0]["limits"]["memory"] == 64 * MIB


def test_the_importer_chooses_name_pool_labels_and_time(host, small):
    acme = connect(host, "acme")
    _, result = upload(acme, small, size=37 * 13, name="mine", pool="other", labels={},
                       ttl_ms=10 ** 7)
    entry = listed(acme)[result["snapshot"]]
    assert (entry["name"], entry["pool"], entry["labels"]) == ("mine", "other", {})
    assert entry["expires"] == pytest.approx(entry["created"] + 10 ** 4, abs=600)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


@pytest.mark.parametrize("change, code, words", [
    (lambda data: b"", "bad_snapshot", "is empty"),
    (lambda data: data[:20], "bad_snapshot", "truncated after 20 bytes"),
    (lambda data: data[:-1], "bad_snapshot", "truncated"),
    (lambda data: data + b"\n", "bad_snapshot", "more follows"),
    (lambda data: flipped(data, 60), "bad_snapshot", "manifest does not match"),
    (lambda data: flipped(data, 4000), "bad_snapshot", "contents do not match"),
    (lambda data: flipped(data, 20), "bad_snapshot", "impossible"),
    (lambda data: b"PK\3\4", "bad_snapshot", "not a sandpool snapshot"),
    (lambda data: data.replace(b"\n", b"\r\n"), "bad_snapshot", "line endings"),
    (lambda data: data[:19] + b"\2" + data[20:], "bad_snapshot", "later format"),
    (lambda data: forge(data, runtime="cobol"), "bad_snapshot", "later format"),
    (lambda data: forge(data, kind="paused"), "bad_snapshot", "paused lease"),
    (lambda data: forge(data, kind="notes"), "bad_snapshot", "paused lease"),
    (lambda data: forge(data, lease=b"x"), "bad_snapshot", "paused lease"),
    (lambda data: forge(data, memory=False), "bad_snapshot", "variables"),
    (lambda data: forge(data, entries=len(data) // 100), "bad_snapshot", "more files"),
    (lambda data: forge(data, content_bytes=len(data)), "bad_snapshot", "could hold"),
    (lambda data: forge(data, limits={"pids": 0}), "bad_snapshot", "pids"),
    (lambda data: forge(data, env=msgpack.packb({"A=B": "c"})), "bad_snapshot", "not valid"),
    (lambda data: forge(data, labels=msgpack.packb([1])), "bad_snapshot", "not valid"),
    (lambda data: forge(data, pool="gone"), "unknown_pool", "gone"),
    (lambda data: forge(data, pool="other"), "denied", "other"),
    (lambda data: forge(data, runtime="python"), "bad_request", "another runtime"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_file_is_refused_and_leaves_nothing(host, small, change, code, words):
    umbra = connect(host, "umbra")
    before, folders = listed(umbra), set(stored(host))
    error, _ = upload(umbra, change(small), size=3000)
    assert error["code"] == code and words in error["message"]
    assert listed(umbra) == before
    wait_until(lambda: set(stored(host)) <= folders, "what was stored to go")


def test_no_changed_or_missing_byte_goes_unnoticed(host, small):
    umbra, chance = connect(host, "umbra"), random.Random(14)
    for at in [*range(0, 48, 3), *chance.sample(range(len(small)), 16)]:
        for data in (flipped(small, at), small[:at]):
            assert upload(umbra, data)[0]["code"] == "bad_snapshot", at


def test_an_import_keeps_to_the_budget(host, large, small):
    tiny = connect(host, "tiny")
    error, _ = upload(tiny, large)
    assert error["code"] == "over_limit" and "snapshot_budget" in error["message"]
    wait_until(lambda: upload(tiny, small)[0] is None, "its bytes to be given back")


def test_an_import_ends_with_its_connection(host, large):
    acme, folders = connect(host, "acme"), set(stored(host))
    with connect(host, "acme") as client:
        transfer = client.call("import_snapshot", data=large[:MIB], more=True)["transfer"]
        wait_until(lambda: set(stored(host)) - folders, "a folder for it")
    wait_until(lambda: set(stored(host)) <= folders, "what was stored to go")
    assert acme.refusal("import_snapshot", transfer=transfer, offset=MIB).code == "not_found"
    assert transfer not in host.audit_path.read_text()


def test_a_transfer_is_its_tenants_and_keeps_its_order(host, large):
    acme, umbra = connect(host, "acme"), connect(host, "umbra")
    first = acme.call("export_snapshot", snapshot="large")
    rest = {"transfer": first["transfer"], "offset": len(first["data"])}
    assert umbra.refusal("export_snapshot", **rest).code == "not_found"
    assert acme.refusal("import_snapshot", **rest).code == "not_found"
    assert acme.call("export_snapshot", **rest)["more"]
    assert '"offset" must be' in acme.refusal("export_snapshot", **rest).message
    assert acme.refusal("export_snapshot", **rest).code == "not_found"
    assert acme.refusal("import_snapshot", data=bytes(4 * MIB + 1)).code == "too_large"


def test_a_tenant_has_only_so_many_transfers(host):
    with connect(host, "tiny") as tiny:
        transfers = [tiny.call("import_snapshot", more=True)["transfer"] for _ in range(32)]
        assert tiny.refusal("import_snapshot", more=True).code == "busy"
        assert connect(host, "umbra").call("import_snapshot", more=True)
        for transfer in transfers:
            assert tiny.call("import_snapshot", transfer=transfer, discard=True) == {}
        assert tiny.call("import_snapshot", more=True)


def test_a_deletion_ends_an_export(host, large):
    acme = connect(host, "acme")
    snapshot = upload(acme, large)[1]["snapshot"]
    first = acme.call("export_snapshot", snapshot=snapshot)
    acme.call("delete_snapshot", snapshot=snapshot)
    error = acme.refusal("export_snapshot", transfer=first["transfer"], offset=len(first["data"]))
    assert error.code == "unknown_snapshot"


def environment(host, tenant):
    return {**host.client_env, "SANDPOOL_TOKEN": TOKENS[tenant]}


def test_the_command_moves_a_snapshot(host, large, tmp_path):
    acme, umbra = environment(host, "acme"), environment(host, "umbra")
    path = tmp_path / "large.snapshot"
    assert sandpool("snapshot", "export", "large", path, env=acme, umask=0).returncode == 0
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (large, 0o600)
    assert sandpool("snapshot", "export", "large", env=acme).stdout == large

    first = sandpool("snapshot", "import", path, env=umbra).stdout.decode().strip()
    again = sandpool("snapshot", "import", "--json", "--label", "by=\x1b[2J", env=umbra,
                     input=large)
    second = json.loads(again.stdout)["snapshot"]
    assert b'"large", is in use' in again.stderr
    rows = {line.split()[0]: line.split()
            for line in sandpool("snapshot", env=umbra).stdout.decode().splitlines()}
    assert rows[first][1:5] + rows[first][6:] == ["large", "shell", "variables", "2.3MiB", "-",
                                                  "step=1"]
    assert (rows[second][1], rows[second][-1]) == ("-", r"by=\x1b[2J")

    gone = sandpool("snapshot", "delete", "large", "nothing", second, env=umbra)
    assert gone.returncode == 1 and b'"nothing"' in gone.stderr
    assert not {first, second} & listed(connect(host, "umbra")).keys()
    cut = sandpool("snapshot", "import", "-", env=umbra, input=large[:MIB])
    assert (cut.returncode, cut.stdout) == (1, b"") and b"truncated" in cut.stderr


def test_an_export_that_fails_halfway_leaves_the_old_file(tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "file").write_text("old")
    piece = {"transfer": "t", "data": b"half", "more": True}
    with mock_daemon(tmp_path / "one", piece) as where:
        assert sandpool("snapshot", "export", *where, "any", folder / "file").returncode == 1
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "old"}
    with mock_daemon(tmp_path / "two", piece) as where, (folder / "file").open("w") as out:
        with running("snapshot", "export", *where, "any", stdout=out) as process:
            assert process.wait() == 1
    status = (folder / "file").stat()
    assert (status.st_size, stat.S_IMODE(status.st_mode)) == (0, 0o600)


def test_an_interrupted_export_leaves_nothing(host, large, tmp_path):
    with stopped(host.pid("poolmgr")):
        with running("snapshot", "export", "any", tmp_path / "f", env=host.client_env) as process:
            wait_until(lambda: list(tmp_path.iterdir()), "the export to begin")
            process.send_signal(signal.SIGINT)
            assert process.wait() == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("words, cause", [
    (["remove", "x"], "no action"), (["delete"], "ids or names"),
    (["export", "a", "b", "-o", "c"], "one file"), (["list", "--name", "a"], "no --name"),
    (["export", "a"], "not text"), (["import"], "give the file"),
])
def test_a_mistaken_command_says_what_is_wrong(words, cause):
    with at_terminal("snapshot", *words) as (process, terminal):
        terminal.expect(cause.encode())
        assert process.wait() == 2
