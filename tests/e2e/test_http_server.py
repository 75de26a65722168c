"""`sandpool http` as a server: tokens, privileges, limits, hang-ups, and starting and stopping."""
import base64
import contextlib
import errno
import http.client
import os
import pwd
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import PATIENCE, SANDPOOL, Daemon, descendants, is_alive, need_root, wait_until
from harness.doors import FOREVER, LONG, TOKEN, HttpDoor, Reply, private_env, wait_for_leased
from harness.processes import stopped

POOLS = """
[server]
max_running = 2
drain = 1s
[pool.python]
interpreter = /usr/bin/python3
warm = 1
max = 3
[pool.shell]
runtime = shell
lazy = yes
"""
JOB = {"code": "print(1)"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def daemon():
    """Not the shared one: these tests count every sandbox that is in use."""
    with Daemon(POOLS) as started:
        yield started


@pytest.fixture
def start_door(daemon):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, env=daemon.client_env, **options: stack.enter_context(
            HttpDoor(env, *flags, **options))


def status(door, headers):
    return door.request("POST", "/v1/run", JOB, headers).status


def hang_up(connection):
    """Returns once the server has noticed."""
    connection.sock.shutdown(socket.SHUT_WR)
    assert connection.sock.recv(1) == b""
    connection.close()


def is_closed(connection):
    try:
        return bool(select.select([connection], [], [], 0)[0]) and not connection.recv(1)
    except ConnectionError:
        return True


def test_only_the_token_opens_it(start_door, daemon):
    door = start_door()
    assert status(door, bearer(TOKEN)) == 200
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    assert status(door, {"Authorization": f"basic {basic}"}) == 200
    started = len(daemon.audit(event="start"))
    for wrong in ({}, bearer(""), bearer(TOKEN[:-1]), bearer(TOKEN + "x"), bearer("\xff"),
                  {"Authorization": TOKEN}, {"Authorization": "Basic ?"}, {"X-Api-Key": TOKEN},
                  {"Authorization": "Basic Og=="}, {"Authorization": "Basic ="}):
        assert status(door, wrong) == 401, wrong
    assert len(daemon.audit(event="start")) == started


def test_it_needs_a_token_even_when_given_none(start_door):
    door = start_door(token=None)
    assert (status(door, {}), status(door, bearer("guess"))) == (401, 401)


def test_no_auth_admits_programs_but_not_web_pages(start_door):
    door = start_door("--no-auth", token=None)
    assert (status(door, {}), status(door, {"Host": "localhost:1"})) == (200, 200)
    assert status(door, {"Origin": "http://page.test"}) == 403
    assert status(door, {"Host": "127.0.0.1.page.test"}) == 403
    assert status(door, bearer("wrong")) == 401


def test_each_token_is_its_own_tenant(start_daemon, start_door, tmp_path):
    settings = POOLS
    for name in ("acme", "other"):
        (tmp_path / name).write_text(f"{name}-token\n")
        (tmp_path / name).chmod(0o600)
        settings += f"[tenant.{name}]\ntoken_file = {tmp_path / name}\npools = python\n"
    own = start_daemon(settings)
    door = start_door(env=own.client_env, token=None)
    acme, other = bearer("acme-token"), bearer("other-token")

    for name in ("acme", "other", "acme"):
        run = door.ok("POST", "/v1/run", JOB, bearer(f"{name}-token"))["run"]
        assert own.audit(event="start", run=run)[0]["tenant"] == name
    assert door.request("POST", "/v1/run", {**JOB, "pool": "shell"}, acme).refusal == (
        403, "denied")
    lease = "/v1/leases/" + door.ok("POST", "/v1/leases", None, acme)["lease"]
    assert door.request("DELETE", lease, None, other).refusal == (404, "unknown_lease")
    door.ok("DELETE", lease, None, acme)

    (tmp_path / "acme").write_text("new-token")
    own.reload()
    wait_until(lambda: door.request("GET", "/v1/hello", None, acme).status == 401, "revocation")
    assert status(door, bearer("new-token")) == 200


def test_a_token_file_may_have_a_byte_order_mark(start_door, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsaved-on-windows\r\n")
    door = start_door("--token-file", tmp_path / "token", token=None)
    assert status(door, bearer("saved-on-windows")) == 200


@pytest.mark.parametrize("flags, user", [((), "nobody"), (("--user", "daemon"), "daemon")])
def test_it_drops_root(start_door, flags, user):
    need_root("to have root to drop")
    door = start_door(*flags)
    facts = dict(line.split(":", 1) for line in
                 Path(f"/proc/{door.process.pid}/status").read_text().splitlines())
    assert set(facts["Uid"].split()) == {str(pwd.getpwnam(user).pw_uid)}
    assert set(facts["Gid"].split()) == {str(pwd.getpwnam(user).pw_gid)}
    assert (facts["Groups"].split(), int(facts["CapPrm"], 16), int(facts["NoNewPrivs"])) == (
        [], 0, 1)
    assert door.run("print(1)")["stdout"] == "1\n"


@pytest.mark.parametrize("flags, words", [
    ("--no-auth", "--listen"),
    ("--listen 8080", "HOST:PORT"),
    ("--listen 127.0.0.1:70000", "HOST:PORT"),
    ("--listen 0.0.0.0:0 --no-auth", "--no-auth would let anyone"),
    ("--listen 127.0.0.1:0 --token-file /dev/null", "must hold one token"),
    ("--listen 127.0.0.1:0 --token-file /missing", "cannot read the token"),
    ("--listen 127.0.0.1:0 --no-auth --user root", "other than root"),
    ("--listen 127.0.0.1:0 --max-connections 0", "above 0"),
    ("--listen 127.0.0.1:0 --language python", "NAME=POOL"),
    ("--listen 127.0.0.1:0 --preview-domain *.preview.test", "takes a domain"),
    ("--listen 127.0.0.1:0 --preview-domain 127.0.0.1", "takes a domain"),
])
def test_a_bad_command_line_says_what_to_do(daemon, flags, words):
    done = subprocess.run([SANDPOOL, "http", *flags.split()], env=daemon.client_env,
                          capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (1, 2) and words in done.stderr


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("path, body", [
    ("/v1/run", {"code": FOREVER, "limits": LONG}),
    ("/v1/run", {"code": FOREVER, "limits": LONG, "stream": True}),
    ("/v1/batch", {"code": FOREVER, "limits": LONG, "inputs": [{}]}),
    ("/run_code", {"code": FOREVER, "language": "python", "run_timeout": 600}),
], ids=["run", "stream", "batch", "drop-in"])
def test_a_hang_up_leaves_no_sandbox(start_door, daemon, path, body, reset):
    door = start_door()
    connection = door.send("POST", path, body)
    wait_for_leased(daemon, 1)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    connection.close()
    wait_for_leased(daemon, 0)
    assert door.run("print(1)")["stdout"] == "1\n"


@pytest.mark.parametrize("sent", [b"POST /v1/run HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf",
                                  b"GET /v1/run HTTP/1.1\r\n\r\n"], ids=["half", "whole"])
def test_a_hang_up_that_comes_with_the_last_bytes_is_noticed(start_door, sent):
    door = start_door("--timeout", "1h")
    door.process.send_signal(signal.SIGSTOP)
    with door.socket() as raw, raw.makefile("rb") as answer:
        raw.sendall(sent)
        raw.shutdown(socket.SHUT_WR)
        door.process.send_signal(signal.SIGCONT)
        assert answer.read()[:12] in (b"", b"HTTP/1.1 405")


def test_a_hang_up_ends_a_leases_job_and_keeps_the_lease(start_door, daemon):
    door = start_door()
    lease = "/v1/leases/" + door.ok("POST", "/v1/leases")["lease"]
    connection = door.send("POST", lease + "/exec",
                           {"code": "x = 7\n" + FOREVER, "limits": LONG, "stream": True})
    with connection.getresponse() as response:
        assert response.readline() == b"event: output\n"
    connection.close()
    assert door.ok("POST", lease + "/exec", {"code": "print(x)"})["stdout"] == "7\n"
    door.ok("DELETE", lease)


def test_a_lease_granted_after_its_client_left_is_released(start_door, daemon):
    door = start_door()
    daemon.wake("shell")  # Its leases open at once, before the cancel that follows is read.
    daemon.wait_for_stock("shell")
    released = len(daemon.audit(event="release"))
    door.ok("GET", "/v1/hello")  # leaves a link ready, so the next request is sent at once
    with stopped(daemon.pid("poolmgr")):
        hang_up(door.send("POST", "/v1/leases", {"pool": "shell"}))
    wait_until(lambda: len(daemon.audit(event="release")) > released, "the release")
    assert daemon.connect().call("stats")["leases"] == 0


def test_clients_that_give_up_on_a_stalled_daemon_leave_nothing_open(start_door, daemon):
    door = start_door()
    descriptors = Path(f"/proc/{door.process.pid}/fd")
    before = len(os.listdir(descriptors))
    with stopped(daemon.pid("poolmgr")):
        for _ in range(5):
            hang_up(door.send("POST", "/v1/run", JOB))
        wait_until(lambda: len(os.listdir(descriptors)) == before, "its links to close")


def test_a_client_that_stops_reading_a_stream_is_dropped(start_door, daemon):
    door = start_door("--timeout", "1500ms")
    connection = door.send("POST", "/v1/run", {
        "code": "import time; print('x' * (32 << 20), flush=True); time.sleep(600)",
        "limits": LONG, "stream": True})
    response = connection.getresponse()
    assert response.status == 200
    assert door.run("print(1)")["stdout"] == "1\n"
    wait_for_leased(daemon, 0)
    response.close()


def test_a_slow_reader_gets_the_whole_stream(start_door):
    response = start_door().send("POST", "/v1/run", {
        "code": "print(end='x' * (12 << 20))", "stream": True}).getresponse()
    time.sleep(0.3)
    assert sum(len(event["data"]) for _, event in Reply(response).events[:-1]) == 12 << 20


def test_sizes_are_limited(start_door):
    door = start_door("--max-body", "1KiB")
    assert door.request("POST", "/v1/run", {"code": "#" * 1000}).status == 200
    for body in (bytes(1025), bytes(20 << 20), iter([bytes(1 << 20)] * 20)):
        reply = door.request("POST", "/v1/run", body)
        assert reply.refusal == (413, "too_large") and b"--max-body" in reply.body
    unsent = {**door.headers, "Content-Length": str(1 << 40)}
    assert door.request("POST", "/v1/run", None, unsent).refusal == (413, "too_large")
    twice = {**door.headers, "Content-Length": "5", "Transfer-Encoding": "chunked"}
    assert door.request("POST", "/v1/run", b"0\r\n\r\n", twice).refusal == (400, "bad_request")
    padded = {**door.headers, "X-Padding": "x" * 40000}
    assert door.request("GET", "/v1/hello", headers=padded).refusal == (400, "bad_request")


def test_a_body_of_doubtful_length_is_refused_and_no_request_follows_it(start_door):
    door = start_door()
    hello = f"GET /v1/hello HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"

    def statuses(headers):
        with door.socket() as connection, connection.makefile("rb") as replies:
            connection.sendall(f"{hello}{headers}\r\n\r\n{hello}Connection: close\r\n\r\n".encode())
            return [reply[:3] for reply in replies.read().split(b"HTTP/1.1 ")[1:]]

    assert statuses("Content-Length: 0\r\nEmpty:") == [b"200", b"200"]
    for headers in ("Content-Length: 0\r\ncontent-length: 9",
                    "Transfer-Encoding: chunked\r\nTransfer-Encoding: identity\r\n\r\n0",
                    "Transfer-Encoding : chunked", "Content-Length\t: 9",
                    "A: b\x0bContent-Length: 9", "Content-Length: 0\r\n 9",
                    "Content-: 0\r\n Length"):
        assert statuses(headers) == [b"400"], headers


def test_unfinished_bodies_cannot_fill_its_memory(start_door):
    door = start_door("--max-body", "1MiB")
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(door.socket()) for _ in range(20)]
        for sender in senders:
            with contextlib.suppress(ConnectionError):
                sender.sendall(
                    b"POST /v1/run HTTP/1.1\r\nContent-Length: 1048576\r\n\r\n" + bytes(1048575))
        wait_until(lambda: any(map(is_closed, senders)), "a connection to be closed")
        assert "too many request bytes" in door.log()
        assert status(door, door.headers) == 200


def test_parsed_bodies_cannot_fill_its_memory(start_door, daemon):
    door = start_door()
    padded = {"language": "python", "run_timeout": 600, "unused": [None] * 600000}
    holder = door.send("POST", "/run_code", {**padded, "code": FOREVER})
    wait_for_leased(daemon, 1)
    assert door.request("POST", "/v1/run", {**JOB, **padded}).refusal == (503, "busy")
    assert status(door, door.headers) == 200
    holder.close()
    wait_for_leased(daemon, 0)
    wait_until(lambda: door.send("POST", "/run_code", {**JOB, **padded}).getresponse().status
               == 200, "room for it")


@pytest.mark.full
def test_unread_replies_cannot_fill_its_memory(start_door):
    door = start_door()
    lease = "/v1/leases/" + door.ok("POST", "/v1/leases")["lease"]
    door.ok("POST", lease + "/exec", {"code": "with open('f', 'w') as f: f.truncate(48 << 20)"})
    with contextlib.ExitStack() as stack:
        replies = [stack.enter_context(door.send("GET", lease + "/files/f").getresponse())
                   for _ in range(13)]
        wait_until(lambda: "too many reply bytes" in door.log(), "a connection to be closed")
        with pytest.raises(http.client.IncompleteRead):
            replies[0].read()
        assert len(replies[-1].read()) == 48 << 20
    door.ok("DELETE", lease)


def test_idle_and_trickling_clients_time_out_but_a_long_job_does_not(start_door):
    door = start_door("--timeout", "1s")
    began = time.monotonic()
    with door.socket() as idle, door.socket() as slow:
        def trickle():
            with contextlib.suppress(ConnectionError):
                slow.sendall(b"G")
            closed = is_closed(slow), is_closed(idle)
            assert not any(closed) or time.monotonic() - began > 0.9, "closed too soon"
            return all(closed)

        wait_until(trickle, "both to be closed")
    assert door.run("import time; time.sleep(1.4)")["exit_code"] == 0


def test_connections_beyond_the_limit_wait(start_door):
    door = start_door("--max-connections", "2")
    with door.socket() as first, door.socket():
        third = door.send("GET", "/v1/openapi.json")
        assert not select.select([third.sock], [], [], 0.3)[0]
        first.close()
        assert third.getresponse().status == 200


def test_overload_is_told_in_each_protocols_way(start_daemon, start_door):
    own = start_daemon(POOLS.replace("max_running = 2", "max_running = 1\nmax_queue = 1"))
    door = start_door(env=own.client_env)
    held = [door.send("POST", "/v1/run", {"code": FOREVER, "limits": LONG})]
    wait_for_leased(own, 1)
    assert door.request("POST", "/v1/run", {**JOB, "queue_ms": 20}).refusal == (503, "busy")
    held.append(door.send("POST", "/v1/run", JOB))
    wait_until(lambda: own.stats()["pools"]["python"]["queued"] == 1, "a full queue")
    assert door.request("POST", "/v1/run", JOB).headers["Retry-After"] == "1"
    assert door.request("POST", "/run_code", {**JOB, "language": "python"}).status == 504
    dify = door.request("POST", "/v1/sandbox/run", {**JOB, "language": "python3"})
    assert (dify.status, dify.json["code"]) == (503, -503)
    for connection in held:
        connection.close()


def test_it_outlives_the_daemon(start_daemon, start_door):
    own = start_daemon(POOLS)
    door = start_door(env=own.client_env)
    streamed = door.send("POST", "/v1/run", {"code": FOREVER, "stream": True}).getresponse()
    os.kill(own.pid("poolmgr"), signal.SIGKILL)
    name, event = Reply(streamed).events[-1]
    assert (name, event["error"]["code"], event["error"]["retry"]) == ("error", "lost", False)
    own.stop()
    assert door.request("POST", "/v1/run", JOB).refusal == (503, "unavailable")
    assert door.request("GET", "/health").status == 503
    own.start()
    assert door.run("print(1)")["stdout"] == "1\n"


def test_sigterm_lets_requests_finish(start_door, daemon):
    door = start_door()

    def has_stopped_listening():
        with socket.socket() as visitor:
            return visitor.connect_ex(("127.0.0.1", door.port)) == errno.ECONNREFUSED

    unfinished = door.send("POST", "/v1/run", None, {"Content-Length": "9"})
    with stopped(daemon.pid("poolmgr")):
        connection = door.send("POST", "/v1/run", JOB)
        door.ok("GET", "/v1/openapi.json")  # so it has read the request before this one
        door.process.terminate()
        wait_until(has_stopped_listening)
    assert Reply(connection.getresponse()).json["stdout"] == "1\n"
    assert door.process.wait(20) == 0  # and not at the end of the 30 seconds
    unfinished.close()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_private_daemon_ends_with_it(start_door, tmp_path, ending):
    door = start_door(env=private_env(tmp_path))
    assert door.run("print(1)")["stdout"] == "1\n"
    children = descendants(door.process.pid)
    assert len(children) > 3
    door.process.send_signal(ending)
    door.process.wait(PATIENCE)
    wait_until(lambda: not any(map(is_alive, children)), "its processes to end")
