"""A flood of prints is buffered, and nothing that a program does can tell."""
import signal

import pytest

from harness import skip_unavailable, wait_until
from probing import probe, program, reply_once_started

# It returns in a burst: with its last line in the buffer, and no system call made since.
FLOOD = """\
import ctypes, itertools, signal, subprocess, threading, time
libc = ctypes.CDLL(None)

def flood():
    for n in range(20000):
        print(n)
"""
LINES = b"".join(b"%d\n" % n for n in range(20000))


def run(client, code, **params):
    return client.call("run", code=program(FLOOD + code), **params)


@pytest.fixture(autouse=True)
def kernel_can_dispatch(client):
    if probe(client, 'tell([os.uname().machine, call("prctl", 59, 0, 0, 0, 0)])') != [
            "x86_64", "worked"]:
        skip_unavailable("syscall user dispatch on x86-64")


COUNTS_WRITES = """
def writes():
    return int(open("/proc/self/io").read().split()[7])
def count():
    before = writes()
    flood()
    print(writes() - before, file=sys.stderr)
"""


@pytest.mark.parametrize("call", ["count()", "threading.Thread(target=count).start()"])
def test_a_flood_takes_few_system_calls(client, call):
    result = run(client, COUNTS_WRITES + call)
    assert result["stdout"] == LINES and 0 < int(result["stderr"]) < 20000


def test_so_it_does_in_a_leases_cells_and_scripts_and_from_a_snapshot(client):
    def floods(method, **params):
        result = client.call(method, code=program(FLOOD + COUNTS_WRITES + "count()"), **params)
        assert result["stdout"] == LINES and 0 < int(result["stderr"]) < 20000

    lease = client.call("lease")["lease"]
    floods("exec", lease=lease)
    floods("exec", lease=lease, mode="script")
    floods("exec", lease=lease)
    maps = client.call("exec", lease=lease, code="print(open('/proc/self/maps').read())")["stdout"]
    assert b"[stack]" in maps and b"memfd:stdout" not in maps
    made = client.call("snapshot", lease=lease)
    assert made["left_out"] == []
    floods("run", snapshot=made["snapshot"])
    client.call("delete_snapshot", snapshot=made["snapshot"])
    client.call("release", lease=lease)


@pytest.mark.parametrize("other_writer", [
    "os.write(1, b'x\\n')",
    "libc.write(1, b'x\\n', 2)",
    "libc.puts(b'x')",
    "libc.system(b'echo x')",
    "subprocess.run(['echo', 'x'])",
    "os.wait() if os.fork() else (print('x'), os._exit(0))",
    "sys.stdout.buffer.write(memoryview(b'x\\n'))",
    "go.set(), thread.join()",
])
def test_another_writers_line_keeps_its_place(client, other_writer):
    result = run(client, f"""
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait() and print('x'), daemon=True)
thread.start()
flood()
{other_writer}
flood()
""")
    assert result["stdout"] == LINES + b"x\n" + LINES


def test_a_child_that_is_given_its_turn_without_a_system_call_keeps_its_place(client):
    result = run(client, """
import mmap
turn = mmap.mmap(-1, 1)
if os.fork() == 0:
    while not turn[0]: pass
    os.write(1, b"x\\n")
    turn[0] = 0
    os._exit(0)
flood()
turn[0] = 1
while turn[0]: pass
""")
    assert result["stdout"] == LINES + b"x\n"


def test_a_thread_that_is_given_its_turn_without_a_system_call_keeps_its_place(client):
    """One long copy opens the lock with its first bytes, and lets go of the GIL meanwhile."""
    result = run(client, """
size = 32 << 20
for _ in range(8):
    lock, opened = ctypes.create_string_buffer(size), b"\\1".ljust(size, b"\\0")
    thread = threading.Thread(target=lambda: (libc.pthread_spin_lock(lock), os.write(1, b"x")))
    thread.start()
    flood()
    ctypes.memmove(lock, opened, size)
    thread.join()
""")
    assert result["stdout"] == (LINES + b"x") * 8


def test_threads_run_while_a_flood_waits_for_a_slow_reader(daemon, client):
    label = {"test": "flood beside a thread"}
    request = client.send("run", stream=True, labels=label, code=program(FLOOD + """
count = 0
def end_when_stuck():
    seen = -1
    while seen != count or count < 1000:
        seen = count
        time.sleep(0.2)
    os._exit(7)
threading.Thread(target=end_when_stuck).start()
for count in itertools.count():
    print(count)
"""), limits={"output_bytes": 0})
    start, = wait_until(lambda: daemon.audit(event="start", labels=label), "it to start")
    wait_until(lambda: daemon.audit(event="end", run=start["run"]), "it to end")
    assert client.wait(request)["exit_code"] == 7


def test_a_large_write_keeps_its_place(client):
    assert run(client, "flood(); print('x' * 9999); flood()")["stdout"] == (
        LINES + b"x" * 9999 + b"\n" + LINES)


@pytest.mark.parametrize("change, ending", [
    ("print('é€😀')", "é€😀\n".encode()),
    ("print('\\udcff')", b"\xff\n"),
    ("sys.stdout.reconfigure(encoding='latin-1', newline='\\r\\n'); print('é')", b"\xe9\r\n"),
    ("sys.stdout.close(); sys.stdout.buffer.write(b'x')", b""),
    ("sys.stdout.buffer.close(); print('x')", b""),
])
def test_text_is_encoded_as_the_stream_says(client, change, ending):
    result = run(client, f"flood(); {change}")
    assert (result["stdout"], result["exit_code"]) == (LINES + ending, 0 if ending else 1)


@pytest.mark.parametrize("end, signal_number", [
    ("ctypes.string_at(0)", signal.SIGSEGV),
    ("os.kill(os.getpid(), 9)", signal.SIGKILL),
    ("os.kill(os.getpid(), signal.SIGSYS)", signal.SIGSYS),
    ("os._exit(0)", None),
])
def test_what_was_printed_before_a_death_arrives_once(client, end, signal_number):
    result = run(client, f"flood(); {end}")
    assert (result["stdout"], result["signal"]) == (LINES, signal_number)
    lease = client.call("lease", recover=True)["lease"]
    for mode in ("script", "cell"):
        code = program(f"{FLOOD}flood(); {end}")
        assert client.call("exec", lease=lease, code=code, mode=mode)["stdout"] == LINES
        assert client.call("exec", lease=lease, code="print(1)")["stdout"] == b"1\n"
    client.call("release", lease=lease)


def test_a_kill_in_the_middle_of_a_flood_leaves_no_gap_and_no_repeat(client):
    for _ in range(3):
        _, result = reply_once_started(
            client, "import itertools\nfor n in itertools.count(): print(n)", b"\n2000\n", 100,
            limits={"output_bytes": 16 << 20, "flood_bytes": 16 << 20})
        lines = result["stdout"].split(b"\n")[:-1]
        assert result["status"] == "wall_limit"
        assert lines == [b"%d" % n for n in range(len(lines))]


def test_a_floods_last_line_is_streamed_while_the_code_computes(client):
    request = client.send("run", code=program(FLOOD + "flood()\nwhile True: pass"), stream=True)
    client.wait_for_output(request, LINES)
    client.call("cancel", request=request)
    assert client.wait(request)["status"] == "cancelled"


def test_redirected_output_is_not_the_jobs_even_in_a_crash(client):
    code = "flood(); os.dup2(os.open('/dev/null', os.O_WRONLY), 1); flood(); ctypes.string_at(0)"
    assert run(client, code)["stdout"] == LINES


@pytest.mark.parametrize("setup", [
    "signal.signal(signal.SIGALRM, lambda *_: None)",
    "signal.signal(signal.SIGALRM, lambda *_: None); signal.pthread_sigmask(0, [signal.SIGSYS])",
    # A handler that blocks every signal, as Go's and Java's do.
    "libc.sigaction(14, (ctypes.c_long * 19)(ctypes.cast(libc.getppid, ctypes.c_void_p).value, -1),"
    " None)",
])
def test_the_codes_signals_are_undisturbed(client, setup):
    result = run(client, f"""{setup}
signal.setitimer(0, 0.0005, 0.0005)
flood()
signal.setitimer(0, 0)
""")
    assert (result["stdout"], result["exit_code"]) == (LINES, 0)


def test_no_handler_or_timer_of_ours_is_to_be_seen_and_the_codes_own_stay(client):
    result = run(client, """
def caught():
    return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
before = caught()
flood()
assert caught() == before
heard = []
for number in (signal.SIGURG, signal.SIGSYS):
    signal.signal(number, lambda number, _: heard.append(number))
    flood()
    signal.raise_signal(number)
    signal.signal(number, signal.SIG_DFL)
assert heard == [signal.SIGURG, signal.SIGSYS], heard
""")
    assert (result["stdout"], result["stderr"]) == (3 * LINES, b"")


def test_a_forged_buffer_is_only_more_output_and_cannot_grow(client):
    result = run(client, """
agent = socket.socket(socket.AF_UNIX)
agent.connect("\\0sandpool-call")
agent.send(bytes(4) + (29).to_bytes(4, "little"))
_, [fd], _, _ = socket.recv_fds(agent, 8, 1)
print(attempt(os.ftruncate, fd, 1 << 20), attempt(os.ftruncate, fd, 0))
os.pwrite(fd, b"\\xff" * 8 + b"x" * 4088, 0)
""")
    assert result["stdout"] == b"EPERM EPERM\n" + b"x" * 4088


def test_a_kill_for_memory_loses_no_line_whose_print_had_returned(client):
    """Little else takes memory here, so the allocation that fails is often a pipe's."""
    for _ in range(6):
        lease = client.call("lease", limits={"memory_bytes": 16 << 20})["lease"]
        result = client.call("exec", lease=lease, mode="script", code=program("""
            import itertools, mmap
            with open("count", "w+b") as file:
                file.truncate(8)
                count = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
            kept = ()
            for count[0] in itertools.count():
                print("-" * 200)
                kept = (kept, *range(20))
        """), limits={"output_bytes": 16 << 20, "flood_bytes": 16 << 20})
        begun = client.call("exec", lease=lease, argv=["od", "-An", "-td8", "count"])["stdout"]
        client.call("release", lease=lease)
        assert result["status"] == "memory_limit"
        assert result["stdout"].count(b"\n") - int(begun) in (0, 1)
