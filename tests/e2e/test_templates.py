"""What a template may hold when it forks, how it fails, and how it is replaced."""
import re
import time

import pytest

from harness import NO_GROWTH, wait_until
from harness.tracing import tracing
from probing import probe

LAYOUT = "import os; print(hash('text'), id(object), id(os))"


@pytest.fixture
def with_preload(start_daemon, tmp_path):
    """Starts a daemon whose pool preloads the given source, from beside the runner."""
    def start(source, extra=""):
        (tmp_path / "custom.py").write_text(source)
        return start_daemon(f"[pool.python]\nwarm = 1\npreload = custom\n{extra}\n"
                            f"mount = {tmp_path}/custom.py:/run/sandpool/python/custom.py")
    return start


@pytest.mark.parametrize("source, reason", [
    ("import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()",
     "left 1 thread"),
    ("import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()",
     "left 1 thread"),
    ("import mmap\nshared = mmap.mmap(-1, 4096)", "writable shared mapping"),
    ("import mmap\nshared = mmap.mmap(-1, 4096, prot=mmap.PROT_READ)", "writable shared mapping"),
    ("import not_installed", "No module named 'not_installed'"),
    ("import os; os.abort()", "signal 6"),
], ids=["daemon-thread", "thread", "mapping", "protected-mapping", "import", "crash"])
def test_a_bad_preload_is_refused_with_the_reason(with_preload, source, reason):
    error = with_preload(source).connect().refusal("run", code="1")
    assert error.code == "unavailable" and reason in error.message


def test_a_hanging_preload_is_given_up_and_a_mended_one_recovers(with_preload, tmp_path):
    client = with_preload("import time; time.sleep(99)", "start_timeout = 1s").connect()
    error = client.refusal("run", code="1")
    assert error.code == "unavailable" and "start_timeout" in error.message
    (tmp_path / "custom.py").write_text("mended = True")
    code = "import sys; print(sys.modules['custom'].mended)"
    assert wait_until(lambda: client.reply(client.send("run", code=code))[1])["stdout"] == b"True\n"


def test_a_preloads_open_files_and_generators_are_each_sandboxs_own(with_preload):
    client = with_preload("import os, random\nown = random.Random()\npipe = os.pipe()\n"
                          "hosts = open('/etc/hosts', 'rb', buffering=0)\nhosts.read(4)").connect()
    code = """
        import custom
        waiting = os.read(custom.pipe[0], 9)
        os.write(custom.pipe[1], b"note")
        tell([custom.hosts.read(5).decode(), waiting.decode(), custom.own.random()])
    """
    first, second = probe(client, code), probe(client, code)
    assert first[:2] == second[:2] == ["0.0.1", ""]
    assert first[2] != second[2]


def test_a_preloads_memory_keeps_its_bytes_and_is_wiped_where_it_asked_for_that(with_preload):
    client = with_preload("""import mmap
kept, wiped = (mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) for _ in range(2))
wiped.madvise(18)  # MADV_WIPEONFORK, by which generators notice a fork
kept[:] = wiped[:] = bytes(range(256)) * 4096
""").connect()
    code = "from custom import *; tell([kept[:] == bytes(range(256)) * 4096, any(wiped[:])])"
    assert probe(client, code) == [True, False]


def test_the_rehearsal_leaves_no_trace(tier_daemon, tier_client):
    for pool in ("python", "python-data"):
        tier_daemon.wake(pool)
        tier_daemon.wait_for_stock(pool)
        result = tier_client.run("print([n for n in dir() if n[0] != '_']); import os\n"
                                 "print(os.listdir(), os.listdir('/tmp'))", pool=pool)
        assert (result["stdout"], result["stderr"]) == (b"[]\n['main.py'] []\n", b"")


def test_templates_are_replaced_with_no_gap_and_leases_outlive_them(start_daemon):
    daemon = start_daemon("[pool.python]\nwarm = 2\ntemplate_ttl = 1s")
    client = daemon.connect()
    lease = client.call("lease")["lease"]
    client.call("exec", lease=lease, code="kept = 7")
    layouts = set()

    def seen_three():
        layouts.add(client.output(LAYOUT))
        time.sleep(0.02)
        return len(layouts) == 3

    wait_until(seen_three)
    assert client.call("exec", lease=lease, code="kept")["value"] == {"text/plain": "7"}
    client.call("release", lease=lease)
    wait_until(lambda: len(daemon.pids("zygote")) == 1)


def test_start_exec_gives_each_sandbox_its_own_layout_and_hash_seed(start_daemon):
    client = start_daemon("[pool.python]\nwarm = 1\nstart = exec\n[pool.fork]\nwarm = 1").connect()
    assert len({client.output(LAYOUT, pool="fork") for _ in range(3)}) == 1
    hashes, _, addresses = zip(*(client.output(LAYOUT).split() for _ in range(3)))
    assert len(set(hashes)) == len(set(addresses)) == 3


def test_a_write_that_a_signal_cuts_short_is_finished(tier_client):
    result = tier_client.run("import signal, sys\n"
                             "signal.signal(signal.SIGALRM, lambda *_: None)\n"
                             "signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)\n"
                             "print('x' * 4000000, end='')\n"
                             "sys.stdout.buffer.write(bytearray(4000000))\n"
                             "signal.setitimer(signal.ITIMER_REAL, 0)")
    assert len(result["stdout"]) + result["stdout_dropped"] == 8000000


def test_a_worker_keeps_its_capabilities_until_it_has_nothing_to_hide(start_daemon, tmp_path):
    daemon = start_daemon(NO_GROWTH + "[pool.python]\nwarm = 1\n")
    daemon.wait_for_stock("python")
    with tracing(daemon.template(), tmp_path / "calls", "seccomp,close_range,capset") as trace:
        daemon.run("")
        daemon.wait_for_stock("python")
    assert re.fullmatch("seccomp (close_range )+capset",
                        " ".join(name for _, name, _ in trace.calls()))
