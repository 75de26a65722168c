"""What is particular to the gVisor tier. Other suites cover it through the `tier` fixture."""
import os
import shutil
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import (NO_GROWTH, SANDPOOL, TIERS, Daemon, RpcError, descendants, is_alive,
                     need_program, need_root, skip_unavailable, wait_until)
from harness.processes import status_of
from probing import probe, probe_lease, program
from test_without_cgroups import USER, start_as_user  # noqa: F401 (a fixture)

pytestmark = pytest.mark.real_speed

STRONG = NO_GROWTH + "[pool.python]\nisolation = gvisor\nwarm = 1\nwall = 45s\n"
WEAK = "[pool.weak]\nruntime = python\nwarm = 1\n"

# Slow enough that a restore wins on any host.
PRELOAD = """
import os, random, ssl, threading, time, numpy.random
threading.Thread(target=time.sleep, args=[999], daemon=True).start()
time.sleep(2)
imported_as = os.urandom(8).hex()
own = random.Random()
ssl.RAND_bytes(8)
hosts = open("/etc/hosts", "rb", buffering=0)
hosts.read(4)
os.mkdir(os.path.expanduser("~/cache"))
open(os.path.expanduser("~/cache/file"), "w").close()
"""


@pytest.fixture(autouse=True, scope="module")
def runsc():
    if "gvisor" not in TIERS:
        skip_unavailable("needs gvisor in SANDPOOL_TEST_TIERS")
    return need_program("runsc")


@pytest.fixture(scope="module")
def mixed(runsc):
    with Daemon(STRONG + WEAK) as daemon:
        yield daemon


def preloading(folder, source, extra=""):
    (folder / "custom.py").write_text(source)
    return (f"{STRONG}preload = custom\n{extra}\n"
            f"mount = {folder}/custom.py:/run/sandpool/python/custom.py\n")


def named(pids, name):
    return [pid for pid in pids if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(name)]


def lease_with_processes(daemon, client):
    """A lease, and its host processes: the runsc parent, then all beneath it."""
    need_root("to look into a runsc parent")
    lease, mark = client.call("lease")["lease"], uuid.uuid4().hex
    client.call("put", lease=lease, path=mark, data="")
    parent, = [pid for zygote in daemon.pids("zygote") for pid in descendants(zygote)
               if os.path.exists(f"/proc/{pid}/root/scratch/work/{mark}")]
    return lease, [parent, *descendants(parent)]


def test_the_code_does_not_meet_the_hosts_kernel(mixed):
    code = "import os; print(os.uname().release, os.uname().version)"
    host = f"{os.uname().release} {os.uname().version}\n".encode()
    strong, weak = mixed.run(code), mixed.run(code, pool="weak")
    assert (strong["isolation"], weak["isolation"]) == ("gvisor", "process")
    assert weak["stdout"] == host and strong["stdout"] not in (host, b"")


@pytest.mark.parametrize("method, params", [
    ("run", {"code": "1"}), ("batch", {"code": "1", "inputs": [{}]}), ("lease", {}),
])
def test_a_demand_for_gvisor_is_refused_by_a_weaker_pool(mixed, method, params):
    with mixed.connect() as client:
        before = mixed.audit(event="start")
        error = client.refusal(method, pool="weak", isolation="gvisor", **params)
        assert error.code == "denied" and mixed.audit(event="start") == before
        for weakest in ("gvisor", "process"):
            client.call(method, isolation=weakest, **params)


def test_a_tenant_can_be_held_to_gvisor(start_daemon):
    tenant = f"[tenant.strangers]\nuids = {os.getuid()}\nisolation = gvisor\n"
    client = start_daemon(STRONG + WEAK + tenant).connect()
    for params in ({}, {"isolation": "process"}):
        assert client.refusal("run", code="1", pool="weak", **params).code == "denied"
    assert client.run("1")["isolation"] == "gvisor"


@pytest.mark.parametrize("stand_in, reason", [
    (None, "not on the daemon's PATH"), ("false", "does not list its flags"),
], ids=["missing", "failing"])
def test_without_a_working_runsc_nothing_runs(start_daemon, tmp_path, stand_in, reason):
    if stand_in:
        shutil.copy(need_program(stand_in), tmp_path / "runsc")
    daemon = start_daemon(STRONG + "interpreter = /usr/bin/python3\n" + WEAK,
                          wrapper=["env", f"PATH={tmp_path}"])
    error = daemon.connect().refusal("run", code="1")
    assert error.code == "unavailable" and reason in error.message
    assert daemon.audit(event="start") == []


def test_it_is_refused_where_no_cgroup_could_limit_it(start_daemon):
    error = start_daemon("[server]\ncgroups = none\n" + STRONG).connect().refusal("run", code="1")
    assert error.code == "unavailable" and "cgroups = none" in error.message


def test_each_kernel_has_its_own_uid_and_cgroup_and_no_privilege(mixed):
    uids, cgroups = set(), set()
    with mixed.connect() as client:
        for _ in range(2):
            _, processes = lease_with_processes(mixed, client)
            kernel, = named(processes, b"runsc-sandbox")
            assert int(status_of(processes[0])["CapPrm"][0], 16) == 0
            assert len({os.readlink(f"/proc/{pid}/ns/user")
                        for pid in (os.getpid(), processes[0], kernel)}) == 3
            assert status_of(kernel)["Seccomp"] == ["2"]
            assert min(int(status_of(pid)["Uid"][0]) for pid in processes) >= 700000
            uids.add(status_of(kernel)["Uid"][0])
            cgroup, = {Path(f"/proc/{pid}/cgroup").read_text() for pid in processes}
            cgroups.add(cgroup)
            assert not Path(f"/proc/{processes[0]}/root/etc").exists()
    assert len(uids) == len(cgroups) == 2


def test_a_release_ends_every_host_process(mixed):
    with mixed.connect() as client:
        lease, processes = lease_with_processes(mixed, client)
        assert named(processes, b"runsc-gofer")
        client.call("release", lease=lease)
        wait_until(lambda: not any(map(is_alive, processes)))


@pytest.mark.parametrize("part", [b"runsc-sandbox", b"runsc-gofer"])
@pytest.mark.full
def test_the_loss_of_a_part_of_gvisor_ends_the_sandbox(mixed, part):
    with mixed.connect() as client:
        lease, processes = lease_with_processes(mixed, client)
        request = client.send("exec", lease=lease, code="print('in'); import time; time.sleep(60)",
                              stream=True)
        client.wait_for_output(request, b"in")
        os.kill(named(processes, part)[0], signal.SIGKILL)
        with pytest.raises(RpcError, match="lost"):
            client.wait(request)
        wait_until(lambda: not any(map(is_alive, processes)))


def test_a_large_write_is_whole(mixed):
    code = "import os; assert os.write(1, bytes(300000)) == os.write(2, bytes(300000)) == 300000"
    assert len(mixed.connect().output(code)) == 300000


@pytest.mark.full
def test_shared_memory_has_a_cap_of_its_own(mixed):
    assert probe(mixed.connect(), """
        import pathlib
        tell([attempt(pathlib.Path(path).write_bytes, bytes(20 << 20))
              for path in ("/dev/shm/a", "/dev/shm/b", "/tmp/a", "/sandbox/b")])
    """) == ["worked", "ENOSPC", "worked", "ENOSPC"]


@pytest.mark.parametrize("start", [
    "os.fork() or signal.pause()",
    "threading.Thread(target=signal.pause, daemon=True).start()",
], ids=["processes", "threads"])
@pytest.mark.parametrize("as_argv", [False, True], ids=["worker", "argv"])
@pytest.mark.full
def test_pids_are_counted_exactly_and_cannot_be_raised(mixed, start, as_argv):
    code = program(f"""
        import resource, signal, threading
        try:
            resource.setrlimit(resource.RLIMIT_NPROC, (99, 99))
        except ValueError:
            pass
        try:
            for made in range(20):
                {start}
        except (BlockingIOError, RuntimeError):
            pass
        tell(made)
    """)
    job = {"argv": ["python3", "-c", code]} if as_argv else {"code": code}
    # Beside an argv job, the waiting worker is one of the five, as it is in the process tier.
    assert int(mixed.connect().output(**job, limits={"pids": 5})) == (3 if as_argv else 4)


@pytest.mark.full
def test_a_minimal_root(start_daemon, tmp_path):
    subprocess.run([SANDPOOL, "image", "build", "--interpreter", "/usr/bin/python3",
                    tmp_path / "root"], check=True)
    daemon = start_daemon(f"{STRONG}interpreter = /usr/bin/python3\nroot = {tmp_path}/root")
    assert probe(daemon.connect(), """
        tell([os.path.exists("/bin/sh"), attempt(open, "/tmp/x", "w"), os.getuid()])
    """) == [False, "worked", 1000]


@pytest.fixture
def users_cgroups():
    """Folders beneath our own in the v1 hierarchies, which USER may divide."""
    need_root("to hand a cgroup to a user")
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    folders = [Path(f"/sys/fs/cgroup/{names}{path}/user-{os.getpid()}")
               for _, names, path in entries
               if {"memory", "pids", "cpu", "cpuacct"} & set(names.split(","))]
    if not folders:
        skip_unavailable("needs cgroup v1")
    for folder in folders:
        folder.mkdir()
        for path in (folder, *folder.iterdir()):
            os.chown(path, USER, USER)
    yield folders
    for folder in folders:
        folder.rmdir()


@pytest.mark.full
def test_it_works_without_root(users_cgroups, start_as_user):  # noqa: F811
    daemon = start_as_user(STRONG + "interpreter = /usr/bin/python3\npreload = json")
    daemon._popen["preexec_fn"] = lambda: [
        (folder / "cgroup.procs").write_text("0") for folder in users_cgroups]
    with daemon:
        assert probe(daemon.connect(), f"""
            tell([os.getuid(), os.uname().release == {os.uname().release!r},
                  [attempt(open, path, "w") for path in ("made", "/made", "/dev/made")]])
        """) == [1000, False, ["worked", "EROFS", "EACCES"]]


def test_ls_and_stat_work(mixed):
    script = "ls -ld /sandbox && stat -c %U /tmp"
    listing, owner = mixed.connect().output(argv=["sh", "-c", script]).splitlines()
    assert listing.startswith("drwxr-xr-x") and owner == "sandbox"


@pytest.mark.full
def test_mounts_are_read_only_and_their_sockets_lead_nowhere(start_daemon, tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "data").write_text("given")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        (tmp_path / "socket").chmod(0o777)
        daemon = start_daemon(f"{STRONG}mount = {tmp_path}:/data\nmount = {tmp_path}:/tmp/in")
        outcomes = probe(daemon.connect(), """
            tell([[open(place + "/data").read(), attempt(open, place + "/new", "w"),
                   attempt(socket.socket(socket.AF_UNIX).connect, place + "/socket") == "worked"]
                  for place in ("/data", "/tmp/in")])
        """)
    assert outcomes == [["given", "EROFS", False]] * 2


@pytest.mark.full
def test_restored_sandboxes_share_their_imports_and_nothing_else(start_daemon, tmp_path):
    need_root("for runsc to restore")
    daemon = start_daemon(preloading(tmp_path, PRELOAD))
    client = daemon.connect()
    code = """
        import custom, numpy, random, ssl, tempfile
        tell([custom.imported_as, custom.hosts.read(5).decode(),
              os.listdir(os.path.expanduser("~/cache")), hasattr(custom, "left"),
              random.random(), custom.own.random(), numpy.random.rand(), ssl.RAND_bytes(8).hex(),
              os.urandom(8).hex(), tempfile.mktemp()])
        custom.left = open(os.path.expanduser("~/cache/left"), "w")
    """
    first = probe_lease(client, client.call("lease")["lease"], code)
    second = probe(client, code)
    assert first[:4] == second[:4] == [first[0], "0.0.1", [], False]
    assert [one for one, other in zip(first[4:], second[4:]) if one == other] == []
    checkpoint = Path(f"/proc/{daemon.pid('zygote')}/root/image/checkpoint.img").read_bytes()
    assert first[0].encode() in checkpoint, "it is compressed"


@pytest.mark.full
def test_start_exec_takes_no_checkpoint(start_daemon, tmp_path):
    client = start_daemon(preloading(tmp_path, PRELOAD, "start = exec")).connect()
    assert len({client.output("import custom; print(custom.imported_as)") for _ in range(2)}) == 2


@pytest.mark.full
def test_a_preload_that_cannot_be_restored_is_imported_each_time(start_daemon, tmp_path):
    need_root("for runsc to restore")
    daemon = start_daemon(preloading(tmp_path, "log = open('/tmp/log', 'w')"))
    assert daemon.connect().output("import custom; print(custom.log.write('a'))") == "1\n"
    assert "no checkpoint" in daemon.log()


def test_a_bad_preload_is_refused_with_the_reason(start_daemon, tmp_path):
    client = start_daemon(preloading(tmp_path, "print('x' * 200000); import absent")).connect()
    error = client.refusal("run", code="1")
    assert error.code == "unavailable" and "No module named 'absent'" in error.message
