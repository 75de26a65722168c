"""Which daemon has which folder for its snapshots: root's, a user's, and clients' private ones."""
import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from command_line import after_mounts, sandpool
from harness import BUILD, SANDPOOL, Client, Daemon, descendants, is_alive, need_root, wait_until
from harness import daemon as daemon_module
from harness.processes import stopped
from stores import folder_of, holds, listed, prepared, restart, settings, take

USER = 4321


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="sandpool-test-") as name:
        yield Path(name)


def assert_serves_without_a_folder(daemon, words):
    client = daemon.connect()
    lease = prepared(client)
    for method in ("snapshot", "pause"):
        error = lease.refusal(method)
        assert error.code == "unavailable" and words in error.message
    assert words in daemon.stats()["snapshot_error"] and words in daemon.log()
    result = client.call("batch", pool="shell", code="cat built", inputs=[{}],
                         build=["sh", "-c", "echo yes >built"])
    assert result["results"][0]["stdout"] == b"yes\n"


def test_a_state_dir_that_cannot_be_written_stops_only_snapshots(start_daemon, tmp_path):
    daemon = start_daemon(settings(f"state_dir = {tmp_path}"),
                          wrapper=after_mounts(f"mount -t tmpfs -o ro none {tmp_path}"))
    assert_serves_without_a_folder(daemon, "Read-only file system")


@pytest.mark.full
def test_a_second_daemon_leaves_the_firsts_snapshots_alone(start_daemon):
    own = start_daemon(settings())
    snapshot = take(prepared(own.connect()))
    (unfinished := folder_of(own) / f"snap_{'0' * 32}").mkdir()
    second = start_daemon(settings(f"state_dir = {own.state_dir}"))
    assert_serves_without_a_folder(second, "another daemon keeps its snapshots")
    assert listed(second.connect()) == [] and listed(own.connect()) == [snapshot]
    unfinished.rmdir()

    report = json.loads(sandpool("doctor", "--json", "--config", second.config,
                                 env=second.client_env).stdout)
    assert not report["ok"] and "another daemon keeps" in json.dumps(report["checks"])


@contextlib.contextmanager
def locked(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


def test_a_lock_on_state_dir_keeps_no_daemon_from_its_snapshots(start_daemon):
    """Anyone who may read that folder can take one."""
    daemon = start_daemon(settings())
    snapshot = take(prepared(daemon.connect()))
    daemon.stop()
    with locked(daemon.state_dir):
        assert holds(daemon.start().connect(), snapshot) == "kept"


def test_a_daemon_keeps_its_folder_while_its_store_is_down(start_daemon):
    own = start_daemon(settings())
    store = own.pid("store")
    with stopped(own.process.pid):  # or it would start another
        os.kill(store, signal.SIGKILL)
        wait_until(lambda: not is_alive(store), "the store to end")
        second = start_daemon(settings(f"state_dir = {own.state_dir}"))
        assert "another daemon keeps" in second.stats()["snapshot_error"]


def test_a_daemon_and_an_earlier_release_keep_each_other_out(start_daemon):
    """That one's supervisor locks state_dir, and its store the folder inside."""
    daemon = start_daemon(settings())
    with pytest.raises(BlockingIOError), locked(daemon.state_dir):
        pass
    daemon.stop()
    with locked(daemon.state_dir), locked(daemon.state_dir / "snapshots"):
        assert "another daemon keeps" in daemon.start().stats()["snapshot_error"]


def test_a_folder_that_someone_else_has_made_is_not_used(start_daemon, tmp_path):
    need_root("to make a folder of another user's")
    (tmp_path / "snapshots").mkdir()
    os.chown(tmp_path / "snapshots", 4321, 4321)
    daemon = start_daemon(settings(f"state_dir = {tmp_path}"))
    assert "not the daemon's own" in daemon.stats()["snapshot_error"]
    assert (tmp_path / "snapshots").stat().st_uid == 4321


@contextlib.contextmanager
def private_daemon(folder, more=""):
    """Starts one as the clients do, and yields a client of it and its process."""
    own = Path(tempfile.mkdtemp(dir=folder))
    (own / "ini").write_text(settings(more))
    ours, theirs = socket.socketpair()
    with subprocess.Popen([SANDPOOL, "serve", "--config", own / "ini", "--socket", own / "socket",
                           "--private", str(theirs.fileno())], pass_fds=[theirs.fileno()],
                          env={**os.environ, "XDG_STATE_HOME": str(folder)}) as process, ours:
        theirs.close()
        assert ours.recv(1)
        with Client(own / "socket") as client:
            yield client, process


def folders_in(folder):
    return sorted(path.name[:19] for path in (folder / "sandpool").glob("snapshots*"))


def test_private_daemons_hand_snapshots_on_and_leave_nothing_else(folder):
    with private_daemon(folder) as (first, _):
        take(prepared(first, "first"), name="name")
        with private_daemon(folder) as (second, _):
            assert [each.call("stats")["snapshots_temporary"] for each in (first, second)] == [
                False, True]
            assert "another private daemon" in second.refusal("lease", snapshot="name").message
            assert holds(second, take(prepared(second, "second"), name="name")) == "second"
        assert folders_in(folder) == ["snapshots-private"]
    with private_daemon(folder) as (later, _):
        assert holds(later, "name") == "first"
        later.call("delete_snapshot", snapshot="name")
    assert folders_in(folder) == []


@pytest.mark.full
def test_only_a_dead_private_daemons_temporary_folder_is_removed(folder, start_daemon):
    real = start_daemon(settings(f"state_dir = {folder}/sandpool"))
    of_real = take(prepared(real.connect()))
    with private_daemon(folder) as (first, _), private_daemon(folder) as (second, _):
        kept = take(prepared(second))
        with private_daemon(folder) as (third, process):
            take(prepared(third))
            started = descendants(process.pid)
            process.kill()
        wait_until(lambda: not any(map(is_alive, started)), "the third daemon to end")
        assert folders_in(folder).count("snapshots-temporary") == 2
        with private_daemon(folder):
            pass
        assert folders_in(folder).count("snapshots-temporary") == 1
        assert holds(second, kept) == "kept" and listed(first) == []
    assert folders_in(folder) == ["snapshots"] and listed(real.connect()) == [of_real]


@pytest.fixture
def start_rootless(folder, monkeypatch):
    need_root("to become another user")
    folder.chmod(0o755)
    for part in ("bin", "libexec"):
        shutil.copytree(BUILD / part, folder / part)
    monkeypatch.setattr(daemon_module, "SANDPOOL", folder / "bin/sandpool")
    with contextlib.ExitStack() as stack:
        def start(more=""):
            daemon = Daemon(settings(f"cgroups = none\n{more}"), user=USER, group=USER,
                            extra_groups=[], cwd="/")
            os.chown(daemon.folder, USER, USER)
            return stack.enter_context(daemon)
        yield start


def test_a_users_daemon_keeps_snapshots_and_its_store_sees_nothing_else(start_rootless):
    daemon = start_rootless()
    snapshot = take(prepared(daemon.connect()))
    assert holds(restart(daemon), snapshot) == "kept"
    assert os.listdir(f"/proc/{daemon.pid('store')}/root") == [snapshot]
    status = folder_of(daemon).stat()
    assert (status.st_uid, status.st_mode & 0o777) == (USER, 0o700)


@pytest.mark.full
def test_a_users_daemon_serves_without_a_folder(start_rootless, folder):
    assert_serves_without_a_folder(start_rootless(f"state_dir = {folder}/state"),
                                   "Permission denied")
