"""The blocking Python client: jobs, leases, files, streams and tools."""
import asyncio
import dataclasses
import functools
import inspect
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from client_packages import (
    LONG, SHOWS_IN_ORDER, STARTS_AND_SLEEPS, sandpool, scripted_peer, statuses,
)
from harness import wait_until

PIECE = sandpool._files.PIECE_BYTES
TRY_CALL = """
import sandpool_host
def call(name, **args):
    try:
        print(sandpool_host.call(name, args))
    except Exception as error:
        print("refused:", error)
"""


@pytest.fixture
def pool(daemon):
    with sandpool.Client(daemon.socket) as client:
        yield client


def test_a_run_takes_every_input_and_gives_text_and_exact_bytes(pool):
    result = pool.run(
        "import os, sys\n"
        "print(sys.argv[1], os.environ['WHO'], input(), open('in/a').read(), flush=True)\n"
        "os.write(1, b'\\xff\\0'); open(b'out\\xfe', 'w').write('made'); sys.exit(3)",
        args=["é"], env={"WHO": "me"}, stdin="line", files={"in/a": b"file"}, collect=["out*"])
    assert result.stdout == "é me line file\n\ufffd\0"
    assert result.stdout_bytes.endswith(b"\xff\0")
    assert (result.status, result.exit_code, result.ok, result.alive) == ("exited", 3, False, None)
    assert result.files == [sandpool.File("out\udcfe", b"made")]
    assert result.usage.wall_us > 0
    assert pool.run(argv=["sh", "-c", "cat out*"], files=result.files).stdout == "made"


def test_each_key_of_a_reply_reaches_its_own_field():
    keys = {field.name: field.name.removesuffix("_bytes").replace("_order", "outputs")
            for field in dataclasses.fields(sandpool.Result)
            if field.name not in ("exception", "files", "usage")}
    usage = {"queue_us": 1, "wall_us": 2, "cpu_us": 3, "memory_peak_bytes": 4}
    raised = {"name": "n", "message": "m", "traceback": "t"}
    reply = {key: [key] for key in keys.values()}
    reply.update(usage=usage, exception=raised, files=[])
    with scripted_peer(lambda id, *_: [[1, id, None, reply]]) as (path, _):
        assert dataclasses.asdict(sandpool.Client(path).run("")) == {
            **{name: [key] for name, key in keys.items()},
            "usage": usage, "exception": raised, "files": []}


def test_a_reply_of_nil_ends_the_wait():
    with scripted_peer(lambda id, *_: [[1, id, None, None]]) as (path, _):
        assert sandpool.Client(path).stats() == {}
    with scripted_peer(lambda id, *_: [[1, id, None, None]]) as (path, _):
        assert asyncio.run(sandpool.AsyncClient(path).stats()) == {}


@pytest.mark.parametrize("kind", ["Client", "Lease", "Process", "PortStream", "Watch"])
def test_each_method_has_its_asyncio_twin(kind):
    def methods(name):
        found = inspect.getmembers(getattr(sandpool, name), inspect.isfunction)
        return {key: method for key, method in found if key[0] != "_"}

    blocking, awaited = methods(kind), methods(f"Async{kind}")
    assert blocking.keys() == awaited.keys()
    # These give a stream, a lease, or something for both `await` and `async with`.
    plain = "stream stream_batch attach lease fork spawn connect watch forward".split()
    for name, method in blocking.items():
        assert inspect.signature(method).parameters == inspect.signature(awaited[name]).parameters
        assert method.__doc__ and not inspect.iscoroutinefunction(method)
        assert inspect.iscoroutinefunction(awaited[name]) == (name not in plain), name


def test_hello_stats_seed_and_limits(pool):
    assert "python" in pool.hello().pools
    assert pool.stats()["pools"]["python"]["created"] > 0
    draw = "import random; print(random.random())"
    assert pool.run(draw, seed=0).stdout == pool.run(draw, seed=0).stdout != pool.run(draw).stdout
    assert pool.run("while True: pass", limits={"wall_ms": 50}).status == "wall_limit"


@pytest.mark.parametrize("kind, options", [
    (sandpool.UnknownPool, {"pool": "cobol"}),
    (sandpool.BadRequest, {"limits": {"wall": 1}}),
    (sandpool.BadRequest, {"stdin": object()}),
    (sandpool.BadRequest, {"tools": [lambda: 1]}),
    (sandpool.BadRequest, {"tools": [sandpool.Tool(statuses, allow={"lable": ["a"]})]}),
    (sandpool.OverLimit, {"limits": {"wall_ms": 10 ** 12}}),
])
def test_errors_are_typed_and_spare_the_connection(pool, kind, options):
    with pool.lease() as box:
        with pytest.raises(kind) as caught:
            pool.run("pass", **options)
        assert not caught.value.retry
        assert box.exec("1").ok


def test_an_oversized_request_is_refused_before_it_costs_the_connection(pool):
    with pool.lease() as box:
        with pytest.raises(sandpool.TooLarge, match="put"):
            pool.run("pass", stdin=bytes(64 << 20))
        assert box.exec("1").ok


def test_a_lease_keeps_state_through_an_error_and_ends_with_its_block(pool):
    with pool.lease() as box:
        assert box.id not in repr(box)
        failed = box.exec("x = 20\n1 / 0")
        assert (failed.exception.name, failed.alive) == ("ZeroDivisionError", True)
        assert box.exec("x + 22").value["text/plain"] == "42"
    with pytest.raises(sandpool.UnknownLease):
        box.exec("x")
    box.release()


def test_a_detached_lease_passes_to_another_client(daemon, pool):
    def who():
        return "second"

    with sandpool.Client(daemon.socket) as first:
        box = first.lease(detach=True, tools=[who])
        box.exec(TRY_CALL)
    with pool.attach(box.id, tools=[who]) as again:
        assert again.exec("call('who')").stdout == "second\n"


def test_small_files(pool):
    with pool.lease() as box:
        assert box.put("d/empty", b"") == 0
        assert box.put("d/tool", "#!/bin/sh\necho no", executable=True) == 17
        assert box.put("d/tool", io.BytesIO(b"ok"), offset=15, executable=True) == 17
        assert box.exec(argv=["d/tool"]).stdout == "ok\n"
        assert (box.get("d/empty"), box.get("d/tool", offset=2, length=4)) == (b"", b"/bin")
        assert set(box.list("d")) == {sandpool.Entry("empty", "file", 0),
                                      sandpool.Entry("tool", "file", 17)}
        with pytest.raises(sandpool.NotFound):
            box.get("absent")


def test_a_file_larger_than_a_message_moves_in_pieces(pool, tmp_path):
    data = random.Random(1).randbytes(1_000_003) * 68
    (tmp_path / "up").write_bytes(data)
    with pool.lease(limits={"scratch_bytes": 128 << 20}) as box:
        assert box.upload(tmp_path / "up", "big") == len(data)
        assert box.download("big", tmp_path / "down") == len(data)
        assert box.get("big", offset=7, length=PIECE + 1) == data[7:PIECE + 8]
    assert (tmp_path / "down").read_bytes() == data


def test_a_sparse_file_cannot_fill_the_callers_disk(pool, tmp_path):
    (tmp_path / "kept").write_text("old")
    with pool.lease() as box:
        assert box.exec(f"open('hole', 'w').truncate({3 * PIECE})").ok
        with pytest.raises(sandpool.TooLarge, match="max_bytes"):
            box.download("hole", tmp_path / "kept", max_bytes=2 * PIECE)
    assert (tmp_path / "kept").read_text() == "old"


def test_a_batch_builds_once_and_keeps_its_order(pool):
    pieces = []
    batch = pool.batch(
        "print(open('made').read(), input(), open('own').read())",
        build=["sh", "-c", "printf built > made"], on_output=pieces.append,
        inputs=({"stdin": str(n), "files": {"own": "ab"[n]}} for n in range(2)))
    assert batch.build.ok
    assert [result.stdout for result in batch.results] == ["built 0 a\n", "built 1 b\n"]
    assert "".join(piece.text for piece in pieces if piece.index == 1) == "built 1 b\n"

    stream = pool.stream_batch("pass", build=["sh", "-c", "exit 1"], inputs=[{}])
    assert list(stream) == []
    assert (stream.result.build.exit_code, stream.result.results) == (1, [None])


def test_a_stream_never_splits_a_character_and_runs_once(pool):
    stream = pool.stream(
        "import os, time\nfor byte in b'\\xc3\\xa9\\xc3':\n"
        "    os.write(1, bytes([byte])); time.sleep(0.02)")
    with pytest.raises(RuntimeError):
        stream.result
    pieces = list(stream)
    assert "".join(piece.text for piece in pieces) == stream.result.stdout == "é\ufffd"
    assert b"".join(piece.data for piece in pieces) == b"\xc3\xa9\xc3"
    with pytest.raises(RuntimeError, match="only once"):
        list(stream)


def test_text_and_displays_keep_their_order_as_they_come_and_in_the_result(pool):
    heard = []
    result = pool.run(SHOWS_IN_ORDER, mode="cell", on_output=heard.append, on_display=heard.append)
    assert heard == result.outputs == [
        sandpool.Output("stdout", b"a", "a", None),
        sandpool.Shown({"text/plain": "1"}, "bar", metadata='{"k": 1}'),
        sandpool.Output("stderr", b"b", "b", None),
        sandpool.Shown({"text/plain": "2"}, "bar", update=True),
        sandpool.Shown({}, clear=True),
        sandpool.Output("stdout", b"c", "c", None)]
    assert [piece.text for piece in pool.run("print(1)").outputs] == ["1\n"]
    pool.batch("display(3)", mode="cell", inputs=[{}], on_display=heard.append)
    assert heard[-1] == sandpool.Shown({"text/plain": "3"}, index=0)


def test_leaving_a_stream_cancels_its_job(daemon, pool):
    for _ in pool.stream(STARTS_AND_SLEEPS, limits=LONG, labels={"test": "py-break"}):
        break
    wait_until(lambda: statuses(daemon, "py-break") == ["cancelled"])


def test_cancel_and_interrupt_still_give_a_result(pool):
    stream = pool.stream(STARTS_AND_SLEEPS, limits=LONG)
    for _ in stream:
        stream.cancel()
    assert stream.result.status == "cancelled"
    with pool.lease() as box:
        result = box.exec(STARTS_AND_SLEEPS, limits=LONG,
                          on_output=lambda piece: "\n" in piece.text and box.interrupt())
        assert (result.status, result.alive) == ("interrupted", True)


def test_threads_share_a_client_beside_a_job_that_holds_the_reader(pool):
    slow, running = pool.stream(STARTS_AND_SLEEPS, limits=LONG), threading.Event()
    with ThreadPoolExecutor(7) as threads:
        reader = threads.submit(lambda: [running.set() for _ in slow])
        assert running.wait(30)

        def echo(n):
            if n == 20:
                slow.cancel()
            return pool.run("print(input()[-2:])", stdin="x" * (n % 2 << 19) + f"{n:02}").stdout

        assert list(threads.map(echo, range(40))) == [f"{n:02}\n" for n in range(40)]
        reader.result()


def test_a_large_request_passes_a_stream_that_nobody_reads(pool):
    for _ in pool.stream("import os\nwhile True: os.write(1, bytes(65536))"):
        code = "import sys; print(len(sys.stdin.buffer.read()))"
        assert pool.run(code, stdin=bytes(8 << 20)).stdout == f"{8 << 20}\n"
        break
    else:
        pytest.fail("the stream brought nothing")


def test_a_plain_run_starts_no_thread(pool, monkeypatch):
    monkeypatch.delattr(threading.Thread, "start")
    assert pool.run("print(1)").stdout == "1\n"


def test_functions_are_tools_within_their_grants(pool):
    heard = []

    def add(a, b=1):
        heard.append(threading.current_thread())
        return a + b

    def read(table, user):
        return [table, user]

    tools = {
        "add": add,
        "read": sandpool.Tool(read, fixed={"user": "me"}, allow={"table": ["t"]}, max_calls=1),
        "bound": functools.partial(read, user="me"),
    }
    lines = pool.run(TRY_CALL + """
call("add", a=2); call("read", table="t", user="root"); call("bound", table="u")
call("add", a=2, c=3); call("add"); call("read", table="t"); call("bound", table="u", user="root")
""", tools=tools).stdout.splitlines()
    assert lines[:3] == ["3", "['t', 'me']", "['u', 'me']"]
    assert [line.split()[0] for line in lines[3:]] == ["refused:"] * 4
    assert heard == [threading.current_thread()]


def test_only_a_tool_error_tells_the_sandbox_why(pool, caplog):
    def planned():
        raise sandpool.ToolError("no such city")

    def unplanned():
        raise KeyError("hunter2")

    def not_json():
        return object()

    code = TRY_CALL + "call('planned'); call('unplanned'); call('not_json')"
    lines = pool.run(code, tools=[planned, unplanned, not_json]).stdout.splitlines()
    assert "no such city" in lines[0] and "KeyError" in lines[1] and "TypeError" in lines[2]
    assert "hunter2" not in lines[1] and "hunter2" in caplog.text


def test_a_jobs_tools_replace_its_leases_and_may_use_the_client(pool):
    def nested():
        return pool.run("print('inner', end='')").stdout

    with pool.lease(tools=[nested]) as box:
        assert box.exec(TRY_CALL + "call('nested')").stdout == "inner\n"
        assert box.exec("call('nested')", tools={"nested": lambda: "own"}).stdout == "own\n"
        assert box.exec("call('nested')", tools=[]).stdout.startswith("refused")
