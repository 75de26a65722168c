"""What our own processes can do once taken over, and what is kept from root.

Each call aims at something that the test made, so these are safe to run with a guard taken away.
"""
import contextlib
import ctypes
import fcntl
import mmap
import os
import re
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from fleet_rig import HUB, Fleet
from harness import BUILD, LIBEXEC, REPO, SANDPOOL, Daemon, need_program, need_root, wait_until
from harness import cgroups, skip_unavailable
from harness import daemon as daemon_module
from harness import doors as doors_module
from harness.doors import HttpDoor
from harness.injection import TakenOver
from harness.processes import descendants, is_alive, program_of, sockets_of, status_of
from stores import holds, prepared, settings, take

# The leak checker needs files, so a sanitized build keeps them.
pytestmark = pytest.mark.unsanitized

POOL = "[pool.shell]\nwarm = 1\n"
USER, LOADER, NOBODY = 4321, 65533, 65534
SO_PASSPIDFD, SO_PEERPIDFD, TCP_ULP = 76, 77, 31
AT_FDCWD, AT_REMOVEDIR, AT_EMPTY_PATH, RWF_NOAPPEND, SCRUBBER_FD = -100, 0x200, 0x1000, 0x20, 4
REFUSED = "ENOSYS"
SYS_LANDLOCK_CREATE_RULESET = 444
# Executes its arguments as on a kernel that lacks that call.
WITHOUT_LANDLOCK = [sys.executable, "-c", f"""if True:
    import ctypes, errno, os, sys
    seccomp, allow, refuse = ctypes.CDLL("libseccomp.so.2"), 0x7fff0000, 0x50000 | errno.ENOSYS
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    assert seccomp.seccomp_rule_add(rules, refuse, {SYS_LANDLOCK_CREATE_RULESET}, 0) == 0
    assert seccomp.seccomp_load(rules) == 0
    os.execvp(sys.argv[1], sys.argv[1:])"""]


@pytest.fixture(scope="module")
def public():
    """A folder in which anyone may do anything, with a file in it."""
    with tempfile.TemporaryDirectory(prefix="sandpool-test-") as name:
        Path(name).chmod(0o777)
        Path(name, "file").write_text("the host's")
        Path(name, "file").chmod(0o666)
        yield Path(name)


@pytest.fixture(scope="module", params=["root", "rootless"])
def site(request, public):
    """A daemon and its HTTP server, started by root or by an ordinary user."""
    need_root("to trace the daemon, and to become another user")
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        if request.param == "root":
            daemon, as_user = Daemon(POOL), {}
        else:
            for part in ("bin", "libexec"):
                shutil.copytree(BUILD / part, public / part)
            for module in (daemon_module, doors_module):
                patch.setattr(module, "SANDPOOL", public / "bin/sandpool")
            as_user = {"user": USER, "group": USER, "extra_groups": [], "cwd": "/"}
            daemon = Daemon("[server]\ncgroups = none\n" + POOL, **as_user)
            os.chown(daemon.folder, USER, USER)
        stack.enter_context(daemon)
        door = stack.enter_context(HttpDoor(daemon.client_env, "--no-auth", token=None, **as_user))
        patch.undo()
        assert door.run("echo hi", pool="shell")["stdout"] == "hi\n"
        daemon.pid_of = lambda role: door.process.pid if role == "http" else daemon.pid(role)
        daemon.is_rootless = bool(as_user)
        daemon.pid("syncer")
        yield daemon
        assert door.run("echo still", pool="shell")["stdout"] == "still\n"


def test_a_jailed_scrubber_gives_slots_back(site):
    def destroyed():
        return site.stats()["pools"]["shell"]["destroyed"]
    before = destroyed()
    site.run("true", pool="shell")
    wait_until(lambda: destroyed() > before, "the sandbox to be scrubbed")


jailed = pytest.mark.parametrize("role", ["poolmgr", "scrubber", "syncer", "http"])


@jailed
def test_no_file_of_the_hosts_is_in_reach(site, role, public):
    (public / "folder").mkdir(exist_ok=True)
    room = bytes(256)
    with TakenOver(site.pid_of(role)) as process:
        outcomes = [process.call(*call) for call in (
            ("open", public / "file", os.O_RDONLY),
            ("openat", AT_FDCWD, public / "file", os.O_RDONLY),
            ("openat", AT_FDCWD, public / "new", os.O_CREAT, 0o600),
            ("openat", AT_FDCWD, public, os.O_DIRECTORY),
            ("newfstatat", AT_FDCWD, public / "file", room, AT_EMPTY_PATH),
            ("statx", AT_FDCWD, public / "file", 0, 0, room),
            ("truncate", public / "file", 0),
            ("unlinkat", AT_FDCWD, public / "folder", AT_REMOVEDIR))]
    assert [outcome for outcome in outcomes if not isinstance(outcome, str)] == []


@jailed
def test_the_root_is_empty_and_no_capability_is_left(site, role):
    folder = Path(f"/proc/{site.pid_of(role)}")
    assert "CapPrm:\t0000000000000000" in (folder / "status").read_text()
    if not (site.is_rootless and role in ("poolmgr", "syncer")):
        for place in ("root", "cwd"):
            assert os.path.exists(f"/proc/self/{place}/../../../../../../../../etc")
            assert not os.path.exists(folder / place / "../../../../../../../../etc")


@jailed
def test_nothing_can_be_executed_or_reached_in_another_process(site, role):
    with TakenOver(site.pid_of(role)) as process:
        assert {process.call(*call) for call in (
            ("execve", "/absent", 0, 0), ("execveat", -1, "absent", 0, 0, 0),
            ("clone", 0x800),  # CLONE_SIGHAND alone is EINVAL
            ("mmap", 0, 4096, mmap.PROT_EXEC, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0),
            ("mprotect", 0, 0, mmap.PROT_EXEC), ("memfd_create", "program", 0),
            ("kill", os.getpid(), 0), ("tgkill", os.getpid(), os.getpid(), 0),
            ("pidfd_open", os.getpid(), 0), ("pidfd_getfd", -1, 0, 0), ("ptrace", 2, 0, 0, 0),
            ("process_vm_readv", os.getpid()), ("setns", -1, 0), ("unshare", 0),
            ("fcntl", -1, fcntl.F_SETOWN, 0), ("io_uring_setup", 0, 0))} == {REFUSED}


@pytest.mark.parametrize("role", ["poolmgr", "http"])
def test_no_socket_option_gives_a_hold_on_a_client(site, role):
    """With a client's pidfd, poolmgr could signal it. A call that is let through is EBADF."""
    with TakenOver(site.pid_of(role)) as process:
        assert {process.call(call, -1, *option) for call, *option in (
            ("getsockopt", socket.SOL_SOCKET, SO_PEERPIDFD),
            ("setsockopt", socket.SOL_SOCKET, SO_PASSPIDFD),
            ("setsockopt", socket.IPPROTO_TCP, TCP_ULP))} == {REFUSED}


def without_chroot():
    need_root("to take a capability away")
    return [need_program("setpriv"), "--bounding-set", "-sys_chroot"]


def test_a_root_daemon_that_may_not_change_roots_serves_behind_its_lists(start_daemon, public):
    daemon = start_daemon(POOL + "max = 1\n", wrapper=without_chroot())
    for _ in range(3):  # each needs the slot that the scrubber has given back
        assert daemon.run("echo hi", pool="shell")["stdout"] == b"hi\n"
    assert "CAP_SYS_CHROOT" in daemon.log()
    for role in ("poolmgr", "scrubber"):
        with TakenOver(daemon.pid(role)) as process:
            assert process.call("openat", AT_FDCWD, public / "file", os.O_RDONLY) == REFUSED


def need_landlock():
    if ctypes.CDLL(None).syscall(SYS_LANDLOCK_CREATE_RULESET, None, None, 1) < 2:
        skip_unavailable("needs version 2 of Landlock")


def test_a_store_that_may_not_change_its_root_opens_only_its_own_files(start_daemon, public):
    need_landlock()
    daemon = start_daemon(settings(), wrapper=without_chroot())
    client = daemon.connect()
    assert holds(client, take(prepared(client))) == "kept"
    with TakenOver(daemon.pid("store")) as process:
        assert {process.call(*call) for call in (
            ("openat", AT_FDCWD, public / "file", os.O_RDONLY),
            ("openat", AT_FDCWD, public / "file", os.O_WRONLY),
            ("openat", AT_FDCWD, public, os.O_DIRECTORY),
            ("openat", AT_FDCWD, public / "new", os.O_CREAT, 0o600),
            ("mkdirat", AT_FDCWD, public / "made", 0o700),
            ("renameat", AT_FDCWD, public / "file", AT_FDCWD, public / "moved"),
            ("unlink", public / "file"))} == {"EACCES"}
        for access in (os.O_RDONLY, os.O_ACCMODE):
            process.call("openat", AT_FDCWD, public / "file", access | os.O_TRUNC)
    assert (public / "file").read_text() == "the host's"
    assert "the store keeps the host's root" in daemon.log()


def test_an_unpacker_that_is_outside_its_root_opens_only_the_stores_files(start_daemon, public):
    """Its parent stands in for it: `chroot` leaves the current folder outside the new root."""
    need_root("for a daemon that makes trees")
    need_landlock()
    daemon = start_daemon(settings(f"state_dir = {public}"))
    snapshot = take(prepared(daemon.connect()))
    parent, = descendants(daemon.pid("store"))
    with TakenOver(parent) as process:
        assert process.call("chroot", snapshot) == 0
        assert process.call("faccessat", AT_FDCWD, "../file", os.R_OK) == 0
        assert process.call("openat", AT_FDCWD, "../file", os.O_RDONLY) == "EACCES"


def order_unpacking(store, archive, folder):
    """As the store does. Returns the socket on which the answer would come."""
    ours, theirs = socket.socketpair()
    with theirs, sockets_of(store) as links:
        for link in links:
            maker, = struct.unpack("i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
            if (maker, link.type) == (store, socket.SOCK_SEQPACKET):
                socket.send_fds(link, [struct.pack("Q", 1 << 20)],
                                [theirs.fileno(), archive.fileno(), folder])
    return ours


def test_an_unpacker_can_make_nothing_that_a_tree_may_not_hold(start_daemon, public):
    need_root("for a daemon that makes trees")
    daemon = start_daemon(settings())
    store, folder = daemon.pid("store"), os.open(public, os.O_DIRECTORY)
    archive, silent = socket.socketpair()
    with archive, silent, order_unpacking(store, archive, folder):
        os.close(folder)
        unpacker, = wait_until(lambda: [
            pid for pid in descendants(store) if status_of(pid)["Seccomp"] == ["2"]])
        with TakenOver(unpacker) as process:
            assert process.call("openat", AT_FDCWD, "missing", os.O_RDWR, 0) == "ENOENT"
            assert {process.call(*call) for call in (
                ("openat", AT_FDCWD, "missing", os.O_ACCMODE | os.O_TRUNC, 0),
                ("openat", AT_FDCWD, "missing/a", os.O_CREAT, stat.S_ISUID),
                ("mkdirat", AT_FDCWD, "missing/a", stat.S_ISGID),
                ("fchmod", -1, stat.S_ISUID),
                ("mknodat", AT_FDCWD, "missing/a", stat.S_IFCHR, 0),
                ("fsetxattr", -1, "user.a", "", 0, 0),
                ("chroot", "missing"))} == {REFUSED}


def test_without_landlock_the_store_serves_and_says_what_it_could_reach(start_daemon):
    for wrapper, words in ((without_chroot(), "whatever its uid may"), ([], "both taken over")):
        daemon = start_daemon(settings(), wrapper=[*WITHOUT_LANDLOCK, *wrapper])
        client = daemon.connect()
        assert holds(client, take(prepared(client))) == "kept"
        assert words in daemon.log()


def test_http_that_may_not_change_its_root_serves_behind_its_list_alone(daemon, public):
    need_root("to take a capability away")
    wrapper = [need_program("setpriv"), "--bounding-set", "-sys_chroot,-sys_admin"]
    with HttpDoor(daemon.client_env, wrapper=wrapper) as door:
        assert os.path.exists(f"/proc/{door.process.pid}/root{public}/file")
        with TakenOver(door.process.pid) as process:
            assert process.call("openat", AT_FDCWD, public / "file", os.O_RDONLY) == REFUSED
        assert door.run("print(1)")["stdout"] == "1\n"


def inet_address(listener):
    host, port = listener.getsockname()
    return struct.pack("=H2s4s8x", socket.AF_INET, port.to_bytes(2, "big"), socket.inet_aton(host))


@jailed
def test_without_a_fleet_there_is_no_network(site, role):
    with socket.create_server(("127.0.0.1", 0)) as server, TakenOver(site.pid_of(role)) as process:
        assert {process.call(*call) for call in (
            *(("socket", family, socket.SOCK_DGRAM, 0)
              for family in (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX, socket.AF_NETLINK)),
            ("connect", -1, inet_address(server), 16),
            ("sendto", -1, b"x", 1, socket.MSG_FASTOPEN, inet_address(server), 16))} == {REFUSED}


def test_poolmgr_cannot_open_a_live_sandboxs_file(site):
    with site.connect() as client:
        lease = client.call("lease", pool="shell")["lease"]
        client.call("exec", lease=lease, code="echo secret >/tmp/mine")
        paths = [path for pid in site.processes()
                 if os.path.exists(path := Path(f"/proc/{pid}/root/tmp/mine"))
                 and program_of(pid) == "bash"]
        assert paths and paths[0].read_text() == "secret\n"
        with TakenOver(site.pid("poolmgr")) as process:
            assert process.call("openat", AT_FDCWD, paths[0], os.O_RDONLY) == REFUSED
            # It holds each sandbox's scratch open, which an empty root does nothing about.
            assert {process.call("openat", fd, ".", os.O_RDONLY)
                    for fd in process.descriptors()} == {REFUSED}


def test_poolmgr_can_only_append_to_the_trail(site):
    with site.connect() as client:
        client.run("", pool="shell")
    before = site.audit_path.read_bytes()
    with TakenOver(site.pid("poolmgr")) as process:
        trail, = (fd for fd, path in process.descriptors().items() if path == str(site.audit_path))
        line = b'{"event":"forged"}\n'
        vector = struct.pack("PN", process.place(line), len(line))
        assert {process.call(*call) for call in (
            ("ftruncate", trail, 0), ("fallocate", trail, 3, 0, 10),
            ("fcntl", trail, fcntl.F_SETFL, 0), ("fcntl", trail, 1 << 32 | fcntl.F_SETFL, 0),
            ("pwritev2", trail, vector, 1, 0, 0, RWF_NOAPPEND), ("fchmod", trail, 0o666),
            ("mmap", 0, 4096, mmap.PROT_WRITE, mmap.MAP_SHARED, trail, 0),
            ("ioctl", trail, 0x40049409, -1))} == {REFUSED}  # FICLONE
        assert process.call("pwrite64", trail, line, len(line), 0) == len(line)
        assert process.call("lseek", trail, 0, os.SEEK_SET) == 0
        assert process.call("write", trail, line, len(line)) == len(line)
    assert before and site.audit_path.read_bytes() == before + 2 * line


def test_poolmgr_cannot_hand_the_trail_to_a_sandbox_or_a_client(site):
    """Either could truncate it. With no message to send, a call that is let through is EFAULT."""
    with site.connect(), TakenOver(site.pid("poolmgr")) as process:
        assert [fd for fd in process.descriptors()
                if process.call("sendmsg", fd, 0, 0) != REFUSED] == [SCRUBBER_FD]
        assert {process.call(*call) for call in (
            ("sendmmsg", -1, 0, 0, 0), ("close", SCRUBBER_FD), ("close", 1 << 32 | SCRUBBER_FD),
            ("dup2", -1, SCRUBBER_FD), ("dup3", -1, SCRUBBER_FD, 0), ("close_range", 2, 1, 0),
        )} == {REFUSED}


def test_the_scrubber_cannot_climb_out_of_its_cgroups(daemon):
    with TakenOver(daemon.pid("scrubber")) as process:
        held = [fd for fd in process.descriptors() if os.path.isdir(f"/proc/{process.pid}/fd/{fd}")
                and any(Path(f"/proc/{process.pid}/fd/{fd}").glob("cgroup.procs"))]
        assert held
        for fd in held:
            above = process.call("openat", fd, "..", os.O_DIRECTORY | os.O_PATH)
            assert os.path.samefile(*(f"/proc/{process.pid}/fd/{each}" for each in (fd, above)))
            process.call("close", above)
            assert process.call("openat", fd, "cgroup.procs", os.O_RDONLY) == REFUSED


def test_poolmgrs_group_can_neither_change_nor_lock_the_daemons_cgroups(start_daemon):
    """That group is often the socket's, and so every client's."""
    need_root("to become another user")
    daemon = start_daemon(settings())
    daemon.run(":", pool="shell")
    status = Path(f"/proc/{daemon.pid('poolmgr')}/status").read_text()
    as_client = {"user": USER, "group": int(re.search(r"Gid:\s(\d+)", status)[1])}
    pools = [folder for folder in cgroups.made_for(daemon.processes())
             if re.fullmatch(r"z\d+", folder.name)]
    assert pools
    for pool in pools:
        for attempt in (["mkdir", pool / "added"], ["ls", pool.parent]):
            assert "Permission denied" in subprocess.run(
                attempt, extra_groups=[], capture_output=True, text=True, **as_client).stderr


def test_a_poolmgr_that_does_not_read_is_replaced(start_daemon):
    """So that this is quick, it shrinks the socket's room and the supervisor's patience."""
    daemon = start_daemon(settings())
    daemon.wait_for_log("serving on")
    with TakenOver(daemon.process.pid) as process:
        def has_deadline(fd):
            value, size = process.place(bytes(16)), struct.pack("i", 16)
            process.call("getsockopt", fd, socket.SOL_SOCKET, socket.SO_SNDTIMEO, value, size)
            return any(process.read(value, 16))
        link, = filter(has_deadline, process.descriptors())
        for option, value in ((socket.SO_SNDTIMEO, struct.pack("ll", 0, 1000)),
                              (socket.SO_SNDBUF, struct.pack("i", 0))):
            assert process.call("setsockopt", link, socket.SOL_SOCKET, option, value,
                                len(value)) == 0
    stopped = daemon.pid("poolmgr")
    os.kill(stopped, signal.SIGSTOP)
    wait_until(lambda: daemon.reload() or not is_alive(stopped), "poolmgr to be killed")
    assert daemon.run("echo hi", pool="shell")["stdout"] == b"hi\n"
    assert "poolmgr has not read" in daemon.log()


def test_a_fleet_adds_only_tcp_and_udp_and_a_reload_can_move_redis_to_a_path():
    with Fleet() as fleet:
        host = fleet.add("a", POOL)
        wait_until(lambda: host.stats()["redis"] == "up", "Redis to answer")
        with TakenOver(host.pid("poolmgr")) as process:
            assert {process.call("socket", *kind) for kind in (
                (socket.AF_UNIX, socket.SOCK_STREAM, 0), (socket.AF_NETLINK, socket.SOCK_DGRAM, 0),
                (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP))} == {REFUSED}

        def move_to(path):
            text = re.sub("redis = .*", f"redis = unix://{path}", host.config.read_text())
            host.config.write_text(text)
            host.reload()

        closed = fleet.folder / "closed"
        closed.mkdir(0o700)
        (closed / "redis.sock").symlink_to(fleet.redis.socket)
        move_to(closed / "redis.sock")
        host.wait_for_log("Permission denied")
        move_to(fleet.redis.socket)
        wait_until(lambda: b"flags=U" in fleet.redis.call("CLIENT", "LIST").partition(b"\n")[0]
                   and host.stats()["redis"] == "up", "Redis to answer on its socket")


def answer_names(server):
    """A name server for which every name is the hub's."""
    with contextlib.suppress(OSError):
        while True:
            query, asker = server.recvfrom(512)
            if not query:
                return
            question = query[12:query.index(b"\0", 12) + 5]
            record = struct.pack(">HHHIH4s", 0xc00c, 1, 1, 60, 4, socket.inet_aton(HUB))
            count = int(question[-4:-2] == b"\0\1")
            server.sendto(query[:2] + struct.pack(">5H", 0x8180, 1, count, 0, 0) + question
                          + record * count, asker)


def bound_over(source, target):
    """A wrapper under which `target` is `source`, in a mount namespace of its own."""
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    return [need_program("unshare"), "--mount", "sh", "-c", script, source, target]


def test_redis_and_peers_are_found_by_name_from_the_empty_root():
    with Fleet() as fleet, fleet.hub.inside(socket.socket, type=socket.SOCK_DGRAM) as names:
        names.bind((HUB, 53))
        threading.Thread(target=answer_names, args=[names], daemon=True).start()
        far = fleet.add("far", "[fleet]\nadvertise = far.test:7443\n[pool.other]\nruntime = shell")
        near = fleet.host("near", POOL, redis="redis://redis.test")
        for name, text in (("resolv.conf", f"nameserver {HUB}\n"),
                           ("hosts", f"{far.address} far.test\n")):
            (fleet.folder / name).write_text(text)
            near._command[:0] = bound_over(fleet.folder / name, f"/etc/{name}")
        with near:
            wait_until(lambda: "far" in near.view(), "the other host to be seen")
            assert near.run("echo there", pool="other")["stdout"] == b"there\n"


def test_the_hosts_file_needs_no_name_server():
    with Fleet() as fleet:
        host = fleet.host("a", POOL, redis="redis://redis.test")
        for name, text in (("resolv.conf", ""), ("hosts", f"{HUB} redis.test\n")):
            (fleet.folder / name).write_text(text)
            host._command[:0] = bound_over(fleet.folder / name, f"/etc/{name}")
        with host:
            wait_until(lambda: host.stats()["redis"] == "up", "Redis to answer")
            assert "names no name server" in host.log()


@pytest.fixture
def hanging_python(public):
    """A wrapper under which the host's Python reports who it is, starts a child, and hangs."""
    need_root("to mount over the interpreter")
    script, report = public / "python", public / "report"
    script.write_text(f"""#!/bin/sh
        sleep 60 &
        {{ echo "Child: $!"; echo "Parent: $PPID"; cat /proc/$$/status; }} >{report}.new
        ls /proc/$PPID/fd >/dev/null 2>&1 && echo "Loader: open" >>{report}.new
        mv {report}.new {report}; wait
        """)
    script.chmod(0o755)
    return bound_over(script, os.path.realpath("/usr/bin/python3")), report


@pytest.mark.full
def test_the_probe_of_python_is_unprivileged_and_has_a_deadline(hanging_python):
    wrapper, report = hanging_python
    done = subprocess.run([*wrapper, SANDPOOL, "serve", "--check", "--config", "/dev/null"],
                          capture_output=True, text=True, timeout=25)
    assert done.returncode == 0 and "did not say within" in done.stderr
    facts = {key: value.split() for key, _, value in
             (line.partition(":") for line in report.read_text().splitlines())}
    assert set(facts["Uid"] + facts["Gid"]) == {str(LOADER)} and facts["Groups"] == []
    assert int(facts["CapPrm"][0], 16) == 0 and "Loader" not in facts
    wait_until(lambda: not is_alive(int(facts["Child"][0])), "the probe's child to be killed")


def test_a_python_that_only_root_can_reach_keeps_its_default_pools(start_daemon, tmp_path):
    need_root("to mount over the interpreter")
    (tmp_path / "bin").mkdir(0o700)
    shutil.copy("/usr/bin/python3", tmp_path / "bin/python3")
    hidden = bound_over("/dev/null", os.path.realpath("/usr/bin/python3"))
    if os.path.exists("/usr/local/bin/python3"):
        hidden += bound_over("/dev/null", os.path.realpath("/usr/local/bin/python3"))
    daemon = start_daemon(wrapper=[*hidden, "env", f"PATH={tmp_path}/bin"])
    assert "python-data" in daemon.stats()["pools"]


@contextlib.contextmanager
def waiting_loader(fifo_path, text):
    """Yields a check and its loader's pid, which waits for `text` until the block ends."""
    need_root("to have root to drop")
    os.mkfifo(fifo_path, 0o600)
    with subprocess.Popen([SANDPOOL, "serve", "--check", "--config", fifo_path],
                          stderr=subprocess.PIPE, text=True) as check:
        try:
            with fifo_path.open("w") as fifo:
                yield check, *descendants(check.pid)
                fifo.write(text)
            check.errors = check.communicate(timeout=15)[1]
        finally:
            check.kill()


def test_settings_that_only_root_can_read_are_parsed_by_a_uid_of_its_own(tmp_path):
    with waiting_loader(tmp_path / "settings", "[server]\nmax_queu = 1\n") as (check, loader):
        for attempt in (["kill", "-0", loader], ["prlimit", "--pid", loader, "--core=0"]):
            assert "not permitted" in subprocess.run(
                map(str, attempt), user=NOBODY, group=NOBODY, capture_output=True, text=True).stderr
        status = Path(f"/proc/{loader}/status").read_text()
    assert 'did you mean "max_queue"' in check.errors
    assert f"Uid:\t{LOADER}\t{LOADER}\t{LOADER}" in status and "CapPrm:\t" + "0" * 16 in status


def test_a_loader_is_closed_to_its_uid_from_its_first_instruction(public):
    """A script stands in for a loader that has done nothing yet, and its child for a leftover."""
    wrapper = without_chroot()
    supervisor = shutil.copy(LIBEXEC / "sandpool-supervisor", public)
    (public / "sandpool-loader").write_text(
        "#!/bin/sh\nsetpriv --inh-caps -all readlink -v /proc/$$/fd/3 >&2\nexit 1\n")
    (public / "sandpool-loader").chmod(0o755)
    done = subprocess.run([*wrapper, supervisor, "--check"], capture_output=True, text=True,
                          timeout=25)
    assert re.search(r"readlink: .*/fd/3: Permission denied", done.stderr)


def test_a_loader_that_fails_to_look_does_not_take_the_settings_for_absent(tmp_path):
    """The defaults have no tenants, and so ask for no token."""
    need_root("to mount over /etc")
    (tmp_path / "sandpool").mkdir()
    (tmp_path / "sandpool/sandpool.ini").symlink_to("sandpool.ini")
    script = 'mount -t overlay overlay -o "lowerdir=$0:/etc" /etc && exec "$@"'
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script, tmp_path, SANDPOOL, "serve",
                           "--check"], capture_output=True, text=True, timeout=25)
    assert done.returncode == 1 and "sandpool.ini" in done.stderr


def test_a_loader_that_is_stopped_after_its_answer_holds_up_nothing(tmp_path):
    with waiting_loader(tmp_path / "settings", POOL) as (check, loader):
        tracer = subprocess.Popen([need_program("strace"), "-o", "/dev/null", "-p", str(loader),
                                   "-e", "inject=sendmsg:signal=STOP"], stderr=subprocess.PIPE)
        assert b"attached" in tracer.stderr.readline()
    tracer.communicate()
    assert check.returncode == 0


@pytest.mark.full
def test_the_trail_is_flushed_and_a_stuck_disk_holds_up_nothing(start_daemon, tmp_path):
    need_root("to trace the syncer")
    daemon = start_daemon(POOL)
    first = daemon.pid("syncer")
    os.kill(first, signal.SIGKILL)
    daemon.wait_for_log("the syncer was ended")
    daemon.run(":", pool="shell")
    calls = tmp_path / "calls"
    stall = [need_program("strace"), "-yo", calls, "-e", "trace=fdatasync", "-e",
             "inject=fdatasync:delay_exit=100s", "-p", str(daemon.pid("syncer")),
             "-p", str(daemon.process.pid)]
    with subprocess.Popen(stall) as tracer:
        try:
            wait_until(lambda: daemon.run(":", pool="shell") and calls.exists()
                       and f"<{daemon.audit_path}>" in calls.read_text(), "a flush")
            daemon.reload(POOL + "[pool.added]\nruntime = shell\n")
            wait_until(lambda: "added" in daemon.stats()["pools"], "the reload")
            assert daemon.run("echo hi", pool="added")["stdout"] == b"hi\n"
        finally:
            tracer.kill()


def test_cgroups_may_be_mounted_at_a_path_with_a_space(start_daemon, tmp_path):
    need_root("to move mounts in a namespace of its own")
    (tmp_path / "c groups").mkdir()
    script = 'mount --rbind /sys/fs/cgroup "$0" && umount -l /sys/fs/cgroup && exec "$@"'
    daemon = start_daemon(POOL, wrapper=["unshare", "--mount", "sh", "-c", script,
                                         tmp_path / "c groups"])
    assert daemon.run(":", pool="shell")["usage"]["cpu_us"] > 0


def libraries_of(program):
    needed = subprocess.run(["readelf", "--dynamic", LIBEXEC / program],
                            capture_output=True, text=True).stdout
    return re.findall(r"NEEDED.*\[(lib.*)\]", needed)


def test_the_manual_lists_what_runs_as_root_for_life():
    units = subprocess.run([need_program("readelf"), "--debug-dump=info", "--dwarf-depth=1",
                            LIBEXEC / "sandpool-supervisor"], capture_output=True, text=True).stdout
    linked = {REPO / name for name in re.findall(r"DW_AT_name.* (\w+/[\w/]+\.c)$", units, re.M)}
    row = re.search(r"^\| For life.*", (REPO / "docs/security.md").read_text(), re.M)[0]
    assert linked == {path for name in re.findall(r"`(.*?)`", row) for path in REPO.glob(name)}
    lines = sum(len(path.read_text().splitlines()) for path in linked)
    assert int(row.split("|")[-2].replace(",", "")) == pytest.approx(lines, rel=0.05)
    assert libraries_of("sandpool-supervisor") == ["libc.so.6"]
    named = re.search(r"which also links (.*?)\.", (REPO / "docs/security.md").read_text())[1]
    assert {name.partition(".so")[0] for name in libraries_of("sandpool-zygote")} == {
        "libc", *re.findall(r"lib\w+", named)}
