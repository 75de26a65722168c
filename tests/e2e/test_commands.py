"""Jobs that are programs: `argv`, and pools that have a `command`."""
import pytest

from leases import Lease, outcome


@pytest.mark.parametrize("pool", ["python", "shell"])
def test_argv_is_passed_as_it_is(tier_client, pool):
    argv = ["printf", "[%s]", "a b", "", "$HOME", b"\xff"]
    assert tier_client.run(argv=argv, pool=pool)["stdout"] == b"[a b][][$HOME][\xff]"


def test_a_program_is_found_on_the_jobs_own_path(tier_client):
    files = [{"path": "bin/hello", "data": "#!/bin/sh\necho hi", "executable": True}]
    assert tier_client.output(argv=["hello"], files=files, env={"PATH": "/sandbox/bin"}) == "hi\n"


@pytest.mark.parametrize("program, exit_code, said", [
    ("no-such\x1b", 127, b"no-such\\x1b: No such file"), ("./plain", 126, b"Permission denied")])
def test_a_program_that_cannot_run(tier_client, program, exit_code, said):
    result = tier_client.run(argv=[program], files={"plain": "text"})
    assert result["exit_code"] == exit_code and said in result["stderr"]


def test_a_program_starts_with_default_signals_and_three_descriptors(client):
    status = client.output(argv=["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"])
    assert status.split()[1::2] == ["0" * 16] * 2
    for pool in ("python", "shell"):
        assert client.output(argv=["ls", "/proc/self/fd"], pool=pool).split() == list("0123")


def test_large_input_is_read_whole_or_not_at_all(tier_client):
    assert tier_client.output(argv=["wc", "-c"], stdin=bytes(5 << 20)) == f"{5 << 20}\n"
    assert tier_client.output(argv=["true"], stdin=bytes(5 << 20)) == ""


def test_command_pools(start_daemon, tier):
    client = start_daemon(f"""
        [pool.awk]
        runtime = command
        command = awk -v "title=two words" -f {{file}}
        isolation = {tier}
        warm = 1
        [pool.named]
        runtime = command
        command = sh {{file}}.txt
        isolation = {tier}
        warm = 1
    """).connect()
    program = "{ sum += $1 } END { print title, sum; exit 3 }"
    result = client.run(program, pool="awk", args=["numbers"], files={"numbers": "1\n2\n"})
    assert (result["stdout"], result["exit_code"]) == (b"two words 3\n", 3)

    lease = Lease(client, "named")
    result = lease.ok("echo $0 > made", collect=["*"])
    assert [(file["path"], file["data"]) for file in result["files"]] == [
        (b"made", b"/sandbox/main.txt\n")]
    assert outcome(lease.exec("test -e made && exit 4")) == ("exited", 4, True)
