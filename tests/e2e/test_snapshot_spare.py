"""A Python lease with `recover` has its variables as they were before a fatal cell."""
import os
import signal
import time

import pytest

from harness import NO_GROWTH, descendants, is_alive, wait_until
from harness.processes import is_stopped, parent_of, status_of, stopped
from leases import NATIVE_LOOP, Lease

pytestmark = pytest.mark.unsanitized

MIB = 1 << 20
CRASH = "import ctypes; ctypes.string_at(0)"
EXIT = "import os; os._exit(1)"
HOG = "hog = []\nwhile True: hog.append(b'x' * (1 << 20))"
LIMITS = {"memory_bytes": 128 * MIB, "wall_ms": 120_000}
BALLAST = "ballast = bytearray(b'a') * (75 << 20)"
REWRITE = "for at in range(0, len(ballast), 4096): ballast[at] = 98\n"
# The pids of the living processes with a spare's mark.
SPARES = """import os, resource
def is_spare(pid):
    try:
        return (resource.prlimit(int(pid), resource.RLIMIT_RSS)[0] >> 61 == 3
                and ') Z' not in open(f'/proc/{pid}/stat').read())
    except (OSError, ValueError): return False
def spares(): return list(filter(is_spare, os.listdir('/proc')))
"""


@pytest.fixture
def lease(tier_client):
    return Lease(tier_client, recover=True, limits=LIMITS)


def survive(lease, code, status="exited"):
    """Returns what the result says was left out."""
    result = lease.exec(code)
    assert (result["status"], result["alive"], result["recovered"]) == (status, True, "variables")
    return result.get("left_out", [])


def test_each_fatal_cell_is_undone_from_the_first_on(lease):
    survive(lease, "first = 1\n" + EXIT)
    lease.ok("squares = (n * n for n in range(9)); next(squares), next(squares)")
    for code, status in (CRASH, "signaled"), ("import os; os.abort()", "signaled"), \
            ("import os; os.execlp('true', 'true')", "exited"), \
            ("import os; os.killpg(0, 9)", "signaled"):
        assert survive(lease, "next(squares)\n" + code, status) == []
    after = lease.ok("next(squares), 'first' in dir()")
    assert (after["value"]["text/plain"], after["recovered"]) == ("(4, False)", None)


def test_the_spare_is_never_a_cell_behind(lease):
    lease.ok("count = 0")
    cells = (["count += 1"] * 3 + ["count = -99\n" + EXIT]) * 3 + ["print(count)"]
    requests = [lease.send("exec", code=code) for code in cells]
    assert [lease.client.wait(request) for request in requests][-1]["stdout"] == b"9\n"


@pytest.mark.full
@pytest.mark.parametrize("code", [
    NATIVE_LOOP,
    "import signal; signal.signal(2, signal.SIG_IGN); print('started')\n"
    "while True:\n    try: sum(range(9999))\n    except: pass"])
def test_a_cell_that_will_not_stop_is_undone(lease, code):
    lease.ok("kept = 41")
    result = lease.interrupted("kept = 0\n" + code)
    assert (result["status"], result["recovered"]) == ("interrupted", "variables")
    assert lease.value("kept") == "41"


def test_an_interrupt_leaves_the_spare_alone(lease):
    lease.ok(SPARES)
    result = lease.interrupted("import time; kept = 41; print('started'); time.sleep(60)")
    assert (result["exception"]["name"], result["recovered"]) == ("KeyboardInterrupt", None)
    survive(lease, EXIT)
    assert lease.value("kept, len(spares())") == "(41, 1)"


def test_state_of_over_half_the_memory_outlives_a_hog(lease):
    lease.ok(BALLAST)
    for code in HOG, "hog = b'x' * (1 << 30)":
        survive(lease, "ballast[0] = 0\n" + code, "memory_limit")
    assert lease.value("ballast.count(b'a') >> 20") == "75"


def test_small_state_outlives_a_hog_that_rewrote_it(lease):
    lease.ok("ballast = bytearray(b'a') * (16 << 20)")
    survive(lease, REWRITE + HOG, "memory_limit")
    assert lease.value("b'b' in ballast") == "False"


@pytest.mark.parametrize("code", [
    REWRITE, "more = b'x' * (25 << 20)\n" + REWRITE,
    pytest.param("del ballast\n" + BALLAST, marks=pytest.mark.full),
    pytest.param(REWRITE + "import time; time.sleep(0.3)", marks=pytest.mark.full)])
def test_the_spare_gives_way_to_a_cell_that_fits_without_it(lease, code):
    lease.ok(BALLAST)
    result = lease.ok(code + "\nkept = 41")
    assert (result["limits_hit"], result["recovered"]) == ([], None)
    survive(lease, EXIT)
    assert lease.value("kept") == "41"


@pytest.mark.full
def test_a_crash_after_it_gave_way_says_files(tier_client):
    lease = Lease(tier_client, recover=True, limits={**LIMITS, "memory_bytes": 192 * MIB})
    lease.ok(SPARES + "ballast = bytearray(b'a') * (160 << 20)")
    result = lease.exec(REWRITE + "while spares(): pass\n" + EXIT)
    assert (result["status"], result["recovered"]) == ("exited", "files")
    assert lease.value("'ballast' in dir()") == "False"


@pytest.mark.full
def test_a_child_that_is_killed_for_memory_still_stops_the_cell(lease):
    lease.ok("import subprocess, time")
    result = lease.exec(f"subprocess.run(['python3', '-c', {HOG!r}]); time.sleep(99)")
    assert (result["status"], result["alive"]) == ("memory_limit", True)


def test_code_does_not_notice_it(tier, tier_client):
    def observe(**params):
        lease = Lease(tier_client, limits={"pids": 4}, seed=7, **params)
        lease.ok("""import os, random, resource, signal, subprocess
seen = []
os.register_at_fork(before=lambda: seen.append('fork'))
signal.signal(signal.SIGCHLD, lambda *_: seen.append('child'))""")
        lease.ok("seen.append(random.random())")
        assert lease.raised("os.wait()")["name"] == "ChildProcessError"
        assert lease.call("processes")["processes"] == []
        if tier == "process":
            assert lease.value("resource.getrusage(resource.RUSAGE_CHILDREN)[:2]") == "(0.0, 0.0)"
        return lease.output("""print(seen, random.random(), len(os.listdir('/proc/self/fd')))
running = []
try:
    while True: running.append(subprocess.Popen(['sleep', '60']))
except OSError: print(len(running))""")
    assert observe(recover=True) == observe()


def test_a_lease_with_one_pid_has_one_too(tier_client):
    lease = Lease(tier_client, recover=True, limits={"pids": 1})
    for count in range(3):
        assert lease.ok(f"count = {count}")["limits_hit"] == []
    survive(lease, EXIT)
    assert lease.value("count") == "2"


@pytest.fixture
def halted_cell(start_daemon):
    """A cell that has stopped itself, in a lease whose one pid leaves no room for two spares."""
    daemon = start_daemon(NO_GROWTH + "[pool.python]\nruntime = python\nwarm = 1\n")
    lease = Lease(daemon.connect(), recover=True, limits={"pids": 1})
    daemon.wait_for_stock("python")
    request = lease.send("exec", code="import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
    worker, = wait_until(lambda: list(filter(is_stopped, daemon.processes())), "the cell")
    init = parent_of(worker)
    spare, = set(descendants(init)) - {worker}
    return daemon, lease, request, init, worker, spare


def test_a_cell_is_not_blamed_for_the_pid_of_the_next_spare(halted_cell):
    daemon, lease, request, init, worker, spare = halted_cell
    with stopped(daemon.pid("poolmgr")):  # It reads the counters as late as a busy one might.
        with stopped(init):  # The old spare keeps its place until it is reaped.
            os.kill(worker, signal.SIGCONT)
            wait_until(lambda: not is_alive(spare), "the old spare's end")
        wait_until(lambda: set(descendants(init)) - {worker, spare}, "the next spare")
    assert lease.client.wait(request)["limits_hit"] == []


def is_at_rest(pid):
    before = status_of(pid)["voluntary_ctxt_switches"]
    time.sleep(0.1)
    after = status_of(pid)
    return after["State"][0] == "S" and after["voluntary_ctxt_switches"] == before


@pytest.mark.full
def test_an_old_spare_that_is_slow_to_go_costs_neither_blame_nor_variables(halted_cell):
    daemon, lease, request, init, worker, spare = halted_cell
    with stopped(daemon.pid("poolmgr")), stopped(init):
        os.kill(worker, signal.SIGCONT)
        wait_until(lambda: not is_alive(spare), "the old spare's end")
        wait_until(lambda: is_at_rest(worker), "the worker to give up waiting")
    assert lease.client.wait(request)["limits_hit"] == []
    survive(lease, EXIT)
    assert lease.value("signal.SIGSTOP.name") == "'SIGSTOP'"


def test_a_lease_without_recover_has_none(client):
    lease = Lease(client)
    lease.ok(SPARES)
    assert lease.value("spares()") == "[]"


def test_what_a_cell_closes_is_closed(lease):
    lease.ok("""import fcntl, socket, subprocess
cat = subprocess.Popen(['cat'], stdin=subprocess.PIPE)
server = socket.create_server(('127.0.0.1', 8000))
lock = open('lock', 'w'); fcntl.flock(lock, fcntl.LOCK_EX)""")
    lease.ok("""cat.stdin.close(); cat.wait()
server.close(); socket.create_server(('127.0.0.1', 8000))
lock.close(); fcntl.flock(open('lock'), fcntl.LOCK_EX | fcntl.LOCK_NB)""")


def test_descriptors_are_as_before_the_cell(lease):
    lease.ok("""import os, socket
open('text', 'w').write('abcdef')
read, closed = open('text', 'rb', 0), open('text', 'rb', 0); read.read(1), closed.read(2)
log = open('log', 'w'); log.write('once')
near, far = socket.socketpair(); gone, _ = os.pipe()""")
    lease.ok("before = len(os.listdir('/proc/self/fd'))")
    left_out = survive(lease, """read.read(3); closed.close(); log.flush(); os.close(gone)
others = [open('other', 'w') for _ in range(5)]; os.dup2(others[0].fileno(), 1); os.close(60)
""" + EXIT)
    assert len(left_out) == 1 and "pipe:" in left_out[0] and "the cell closed" in left_out[0]
    assert lease.output("""log.flush(); near.send(b'!')
print(read.read(), closed.read(), open('log').read(), far.recv(1),
      before == len(os.listdir('/proc/self/fd')))""") == "b'bcdef' b'cdef' once b'!' True\n"


def test_record_locks_are_as_before_the_cell(client):
    lease = Lease(client, recover=True)
    lease.ok("import fcntl; file = open('lock', 'w'); fcntl.lockf(file, fcntl.LOCK_EX, 1, 0)")
    survive(lease, "fcntl.lockf(file, fcntl.LOCK_EX, 1, 5)\n" + EXIT)
    take = "import fcntl; fcntl.lockf(open('lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, {})"
    assert [lease.exec(take.format(at), mode="script")["exit_code"] for at in (0, 5)] == [1, 0]


def test_the_event_loop_goes_on(lease):
    lease.ok("""import asyncio, socket
async def echo(reader, writer): writer.write(await reader.read(2))
server = await asyncio.start_server(echo, '127.0.0.1', 8000)
await asyncio.to_thread(int)""")
    survive(lease, "asyncio.get_event_loop().remove_reader(server.sockets[0])\n" + EXIT)
    assert lease.value("""reader, writer = await asyncio.open_connection('127.0.0.1', 8000)
writer.write(b'hi'); await reader.read(2), await asyncio.to_thread(int)""") == "(b'hi', 0)"


def test_threads_are_told_of_and_their_work_is_kept(lease):
    lease.ok("""import os, random, subprocess, threading, time
def work():
    global done
    while not os.path.exists('go'): time.sleep(0.005)
    done = True; open('done', 'w').close(); time.sleep(99)
worker = threading.Thread(target=work, name='loader'); worker.start()
child = subprocess.Popen(['sleep', '60'])
random.seed(1); drawn = random.Random(1).random()""")
    lease.call("put", path="go", data="")
    wait_until(lambda: "done" in str(lease.call("list")), "the thread's work")
    thread, children = survive(lease, EXIT)
    assert thread == "the thread 'loader'" and "child processes" in children
    assert lease.value("""new = threading.Thread(); new.start(); new.join(); worker.join()
done, worker.is_alive(), random.random() == drawn""") == "(True, False, True)"


@pytest.mark.full
def test_multiprocessing_and_a_librarys_threads_work_afterwards(client):
    lease = Lease(client, recover=True, env={"OPENBLAS_NUM_THREADS": "2"},
                  limits={"memory_bytes": 512 * MIB, "cpus": 2, "wall_ms": 120_000})
    lease.ok("import multiprocessing, numpy; ones = numpy.ones((400, 400)); (ones @ ones).sum()")
    survive(lease, "ones @ ones\n" + CRASH, "signaled")
    assert lease.value("with multiprocessing.Pool(2) as pool: found = pool.map(abs, [-1])\n"
                       "found, int((ones @ ones)[0, 0])") == "([1], 400)"


def test_it_works_around_snapshots_and_pauses(client):
    first = Lease(client, recover=True)
    first.ok(SPARES + "count = 1")
    survive(first, "count = 0\n" + EXIT)
    taken = first.call("snapshot", memory=True)  # while only the spare has the variables
    assert taken["left_out"] == []
    plain = Lease(client, None, snapshot=taken["snapshot"])
    assert [plain.value("count, spares()") for _ in range(2)] == ["(1, [])"] * 2
    copy = Lease(client, None, snapshot=taken["snapshot"], recover=True)
    for lease in first, copy:
        survive(lease, "count = 0\n" + EXIT)
        lease.ok("count += 1")
        survive(lease, "count = 0\n" + EXIT)
        assert lease.call("pause") == {}
        survive(lease, "count = 0\n" + EXIT)
        assert lease.value("count") == "2"
        lease.call("restore", snapshot=taken["snapshot"])
        survive(lease, "count = 0\n" + EXIT)
        assert lease.value("count") == "1"
    client.call("delete_snapshot", snapshot=taken["snapshot"])


def test_a_lease_from_files_alone_has_a_spare_within_its_pids(tier_client):
    taken = Lease(tier_client, limits={"pids": 1}).call("snapshot", memory=False)["snapshot"]
    lease = Lease(tier_client, None, snapshot=taken, recover=True)
    lease.ok("kept = 41")
    survive(lease, EXIT)
    assert lease.value("kept") == "41"
    assert lease.raised("import os; os.fork()")["name"] == "BlockingIOError"
    tier_client.call("delete_snapshot", snapshot=taken)
