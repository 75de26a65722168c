"""`sandpool cp`, against the real daemon and against one whose sandbox is hostile."""
import contextlib
import os
import signal
import stat

import msgpack
import pytest

import archives
from command_line import running, sandpool, serving_once
from examples import examples
from harness import PATIENCE, SANDPOOL, wait_until
from leases import Lease

PIECE = 1 << 20


@pytest.fixture
def lease(tier_client):
    lease = Lease(tier_client, "shell", detach=True, limits={"scratch_bytes": 8 << 20})
    yield lease
    lease.call("release")


@pytest.fixture
def env(tier_daemon, lease):
    return {**tier_daemon.client_env, "SANDPOOL_LEASE": lease.id}


@pytest.fixture
def cp(env, tmp_path):
    def run(*args, code=0, **options):
        done = sandpool("cp", *args, env=env, cwd=tmp_path, umask=0o022, **options)
        assert done.returncode == code, done.stderr
        return (done.stderr.decode() if code else done.stdout)
    return run


def test_a_tree_goes_in_and_comes_back_beside_a_running_job(cp, lease, tmp_path):
    archives.make_tree(tmp_path / "tree")
    os.utime(tmp_path / "tree", (0, 1.5))  # its own time comes from `stat`, as a float
    lease.send("exec", code="sleep 60", limits={"wall_ms": 60_000})
    cp("tree", f"{lease.id}:")
    (tmp_path / "out").mkdir()
    cp(f"{lease.id}:/sandbox/tree", "out")
    (tmp_path / "in").mkdir()
    (tmp_path / "tree").rename(tmp_path / "in/tree")
    assert archives.describe(tmp_path / "out") == archives.describe(tmp_path / "in")


def test_where_a_copy_goes(cp, lease, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("1")
    (tmp_path / "a:b").write_text("#!/bin/echo\n")
    (tmp_path / "a:b").chmod(0o755)
    for source, target in [("d", ":new"), ("d/", ":new"), ("d/.", "-:/tmp"), ("d/f", ":x/y/"),
                           ("a:b", ":tool"), ("d/f", ":new/d/g")]:
        cp(source, target)
    cp("-", ":piped", input=archives.tar(archives.file("h", b"2")))
    assert lease.output("./tool; find . /tmp -type f | sort; ln -s tool link").split() == [
        "./tool", "./new/d/f", "./new/d/g", "./new/f", "./piped/h", "./tool", "./x/y/f", "/tmp/f"]
    for source, target in [(":new/d", "."), (":piped/.", "d"), (":x", "z"), (":link", "d/"),
                           (":piped/h", "d/f")]:
        cp(source, target)
    assert {name: facts[3] for name, facts in archives.describe(tmp_path).items() if facts[3]} == {
        "a:b": b"#!/bin/echo\n", "d/f": b"2", "d/g": b"1", "d/h": b"2", "z/y/f": b"1",
        "d/link": b"#!/bin/echo\n"}
    assert os.access(tmp_path / "d/link", os.X_OK)
    assert (tmp_path / "d/f").stat().st_mtime == archives.MODIFIED
    assert cp(":piped/h", "-") == b"2"
    assert list(archives.members(cp(":new/d", "-"))) == ["f", "g"]


def test_a_copy_that_fails_says_why_and_changes_nothing(cp, lease, tmp_path):
    lease.ok("mkdir d; echo old > d/f; truncate -s 3M d/large; touch d/z")
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_text("mine")
    (tmp_path / "d/z").write_bytes(bytes(9 << 20))
    os.mkfifo(tmp_path / "pipe")
    listing = "find . -type f -printf '%p %s\n' | sort; ls -A . d"
    there, here = lease.output(listing), archives.describe(tmp_path / "d")
    for args, words in [(["d", ":"], "scratch_bytes"), (["d/z", ":d/f"], "scratch_bytes"),
                        (["none", ":"], "cannot read none"), ([":none", "."], "not_found"),
                        (["d", ":d/f"], "a file is where"), ([":d/f", "pipe"], "not a file"),
                        (["--max-size", "2M", ":d", "."], "than 2MiB, which --max-size"),
                        (["--max-size", "2M", ":d/large", "d/f"], "--max-size"),
                        (["-", ":d"], "not a tar"), (["d", "gone@host:"], "unknown_lease")]:
        assert words in cp(*args, code=1)
    lease.ok("chmod 0 d/z")
    assert '"z": Permission denied' in cp(":d", ".", code=1)
    for args in (["d"], ["d", "e"], [":d", ":e"], ["d", ":", "e"]):
        cp(*args, code=2)
    assert (lease.output(listing), archives.describe(tmp_path / "d")) == (there, here)


def test_ctrl_c_undoes_an_upload(env, lease):
    with running("cp", "-", ":d", env=env, stdin=-1) as process:
        process.stdin.write(archives.tar(archives.file("f", bytes(1 << 20))))
        process.stdin.flush()
        wait_until(lambda: lease.output("ls -A"), "the upload to begin")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert lease.output("ls -A") == ""


@pytest.mark.unsanitized
def test_the_manuals_example(start_daemon, tmp_path):
    (example,) = examples("docs/files.md")
    env = start_daemon("[server]\ndrain = 1ms\n[pool.python]\nwarm = 1").client_env
    example.run(tmp_path, {**env, "PATH": f"{SANDPOOL.parent}:{os.environ['PATH']}"})


@contextlib.contextmanager
def hostile_daemon(path, archive, end=True):
    """Says that whatever is asked for is a folder, of which `archive` is the tar."""
    def serve(peer, requests):
        results = [{"type": "dir", "mode": 0o7777, "modified": float("nan")}, {"stream": 1},
                   *({"data": archive[at:at + PIECE], "end": end and at + PIECE >= len(archive)}
                     for at in range(0, len(archive) or 1, PIECE))]
        with contextlib.suppress(ConnectionError):
            for request in requests:
                if results:
                    peer.sendall(msgpack.packb([1, request[1], None, results.pop(0)]))

    with serving_once(path, serve) as where:
        yield where
    path.unlink()


@pytest.fixture
def scene(tmp_path):
    """A target with links to the folder beside it."""
    for name in ("outside", "target"):
        (tmp_path / name).mkdir()
    victim = tmp_path / "outside/victim"
    victim.write_text("safe")
    (tmp_path / "target/first").write_text("old")
    (tmp_path / "target/planted").symlink_to("../outside")
    (tmp_path / "target/soft").symlink_to(victim)
    os.link(victim, tmp_path / "target/hard")
    return tmp_path


def download(scene, archive, source="a@b:.", target="target"):
    with hostile_daemon(scene / "s", archive) as where:
        return sandpool("cp", *where, source, target, cwd=scene, umask=0o022)


def test_a_hostile_tree_is_refused_and_changes_nothing(scene):
    def state():
        return {**archives.describe(scene), "target": None}

    before = state()
    for label, archive in [*archives.hostile(scene / "outside").items(), *archives.broken().items(),
                           ("bomb", archives.bomb(1 << 40))]:
        done = download(scene, archive)
        assert (done.returncode, state()) == (1, before), (label, done.stderr)
        assert b"cannot write target" in done.stderr, label
    done = download(scene, archives.tar(archives.file("victim")), "a@b:planted")
    assert b"it is a link" in done.stderr and state() == before
    assert b"\x1b" not in download(scene, archives.tar(archives.file("/\x1b[2J"))).stderr


def test_a_sly_tree_stays_in_its_target_and_gains_no_rights(scene):
    before = archives.describe(scene / "outside")["victim"]
    for label, archive in archives.sly(scene / "outside").items():
        assert download(scene, archive).returncode == 0, label
        after = archives.describe(scene / "outside")["victim"]
        assert (after[:2], after[3]) == (before[:2], before[3]), label
    assert download(scene, archives.tar(), target="target/new").returncode == 0
    assert [stat.S_IMODE((scene / "target" / name).lstat().st_mode)
            for name in ("a", "c", "soft", "new")] == [0o755] * 4


def test_a_folder_that_exists_keeps_its_mode(scene):
    modes = {"private": 0o700, "shared": 0o1775}
    for name, mode in modes.items():
        (scene / "target" / name).mkdir()
        (scene / "target" / name).chmod(mode)
    archive = archives.tar(archives.folder("private"), archives.folder("shared", 0),
                           archives.folder("private/new", 0o550))
    assert download(scene, archive).returncode == 0
    modes["private/new"] = 0o550
    assert {name: stat.S_IMODE((scene / "target" / name).stat().st_mode) for name in modes} == modes


def test_a_header_cannot_fill_memory(scene):
    """libarchive keeps all of a sparse file's map, at a dozen times its size."""
    count = 3 << 20
    holes = archives.file("a", b"%d\n" % count + b"0\n0\n" * count + bytes(504), pax_headers={
        "GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "0"})
    done = download(scene, archives.tar(holes))
    assert done.returncode == 1 and b"headers take more than 8 MiB" in done.stderr


def test_ctrl_c_undoes_a_download(scene):
    before = archives.describe(scene / "target")
    with hostile_daemon(scene / "s", archives.tar(archives.file("first")), end=False) as where:
        with running("cp", *where, "a@b:.", "target", cwd=scene) as process:
            wait_until(lambda: list(scene.glob("target/.sandpool*/first")), "the download to begin")
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
    assert archives.describe(scene / "target") == before
