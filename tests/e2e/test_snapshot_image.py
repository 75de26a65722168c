"""Python's image at its edges: native code, other boots, and images that cannot be restored."""
import ctypes
import errno
import hashlib
import os
import platform
import shutil
import socket
import struct
import subprocess

import pytest

from harness import BUILD, Daemon, need_program, need_root, skip_unavailable
from leases import Lease

FOOTER_BYTES = 664
CPU_AT = -FOOTER_BYTES + 40
NATIVE = r"""
#include <pthread.h>
int answer(void) { return ANSWER; }
int in_parallel(void) {
    int count = 0;
    #pragma omp parallel num_threads(3) reduction(+:count)
    count++;
    return count;
}
/* The kernel frees it when this process ends, if the process has told it where its list is. */
int hold_robust_mutex(pthread_mutex_t *mutex) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    return pthread_mutex_init(mutex, &kind) || pthread_mutex_lock(mutex);
}
"""
PRELUDE = ("import ctypes, fcntl, gc, mmap, os, select, signal, socket, subprocess, sys, time\n"
           "libc = ctypes.CDLL(None, use_errno=True)\n"
           "def private(size): return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)\n")
# The cell that makes it, one that uses it in a copy, and that one's value.
KEPT = {
    "discarded pages are zeroes": (
        "purged = private(1 << 16); purged.write(b'x' * (1 << 16))",
        "purged.madvise(mmap.MADV_DONTNEED, 4096, 4096); purged[4095:4097], purged[8191:8193]",
        r"(b'x\x00', b'\x00x')"),
    "discarded pages of a file are the file's": (
        "open('base', 'wb').write(b'a' * 8192 + b'b' * 4096 + b'c' * 4096)\n"
        "edited = mmap.mmap(os.open('base', os.O_RDONLY), 12288, mmap.MAP_PRIVATE, offset=4096)\n"
        "edited.write(b'x' * 12288)",
        "edited.madvise(mmap.MADV_DONTNEED, 4096, 4096); edited[::4096]", "b'xbx'"),
    "discarded pages are not another file's": (
        "", "open('new', 'wb').write(b'n' * 16384); os.replace('new', 'base')\n"
        "edited.madvise(mmap.MADV_DONTNEED); b'n' in edited[:]", "False"),
    "a mapping grows by zeroes": (
        "small = private(1 << 16); small.write(b'x' * (1 << 16))",
        "small.resize(1 << 26); small[:].count(b'x'), small[:].count(0) + (1 << 16) >> 26",
        "(65536, 1)"),
    "a sparse mapping": ("huge = mmap.mmap(-1, 1 << 32); huge[-1] = 7", "huge[0], huge[-1]",
                         "(0, 7)"),
    "a memfd and its mapping": (
        "memory = os.memfd_create('m'); os.write(memory, b'abc'); seen = mmap.mmap(memory, 3)",
        "seen[0] = 120; os.pread(memory, 9, 0), os.lseek(memory, 0, 1)", "(b'xbc', 3)"),
    "a file that is open under a name that it has lost": (
        "os.mkdir('logs'); linked = open('draft', 'wb+', 0); linked.write(b'ab')\n"
        "os.link('draft', 'logs/final'); os.unlink('draft'); part = mmap.mmap(linked.fileno(), 1)",
        "linked.write(b'c'); part[0] = 120; open('logs/final').read()", "'xbc'"),
    "a file that was given its name later": (
        "late = os.open('/tmp', os.O_TMPFILE | os.O_WRONLY)\n"
        "os.link(f'/proc/self/fd/{late}', '/tmp/late', src_dir_fd=late)",
        "os.write(late, b'x'); open('/tmp/late').read()", "'x'"),
    "a named semaphore, which libc maps, links and closes": (
        "libc.sem_open.restype = ctypes.c_void_p\n"
        "semaphore = ctypes.c_void_p(libc.sem_open(b'/s', os.O_CREAT, 0o600, 0))",
        "libc.sem_post(semaphore); open('/dev/shm/sem.s', 'rb').read(1)", r"b'\x01'"),
    "duplicates share an offset": (
        "open('text', 'w').write('abcd'); first = os.open('text', os.O_RDONLY)\n"
        "second, apart = os.dup(first), os.open('text', os.O_RDONLY)",
        "[os.read(fd, 1) for fd in (first, second, apart)]", "[b'a', b'b', b'a']"),
    "a lock": ("locked = open('locked', 'w'); fcntl.flock(locked, fcntl.LOCK_EX)",
               "subprocess.call(['flock', '-n', 'locked', 'true'])", "1"),
    "a file that can no longer be opened": (
        "sealed = open('sealed', 'w+'); os.chmod('sealed', 0)",
        "sealed.write('a'); sealed.seek(0); sealed.read(), os.stat('sealed').st_mode & 0o777",
        "('a', 0)"),
    "many descriptors": ("many = [open('text') for _ in range(90)]",
                         "{file.read() for file in many}", "{'abcd'}"),
    "a library from scratch": ("one = ctypes.CDLL('./one.so')", "one.answer()", "1"),
    "a deleted library": ("two = ctypes.CDLL('./two.so'); os.unlink('two.so')",
                          "two.answer()", "2"),
    "a library under a second name": (
        "", "os.link('one.so', 'same.so'); ctypes.CDLL('./same.so')._handle == one._handle",
        "True"),
    "OpenMP": ("one.in_parallel()", "one.in_parallel()", "3"),
    "the current core": (
        "", "{(os.sched_setaffinity(0, [n]), libc.sched_getcpu() - n)[1] "
        "for n in os.sched_getaffinity(0)}", "{0}"),
    "the thread's id": (
        "", "time.clock_gettime(time.pthread_getcpuclockid(__import__('_thread').get_ident())) > 0",
        "True"),
    "a timer and a mask": (
        "signal.alarm(9999); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])",
        "signal.alarm(0) > 9000, [*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))], "
        "gc.isenabled()", "(True, [12], True)"),
    "no descriptor of the image": (
        "", "[fd for fd in range(999) if os.path.exists(link := f'/proc/self/fd/{fd}') "
        "and os.readlink(link).endswith('/memory')], '/memory' in open('/proc/self/maps').read()",
        "([], True)"),
}


@pytest.fixture(autouse=True, scope="module")
def need_restorer():
    if platform.machine() != "x86_64":
        skip_unavailable("Python's memory is kept only on x86-64")


def save(lease):
    return lease.call("snapshot", memory=True, temporary=True)


def copy_of(lease, **params):
    return Lease(lease.client, None, snapshot=save(lease)["snapshot"], **params)


@pytest.fixture(scope="module")
def prepared(daemon, tmp_path_factory):
    """A client, and a snapshot of a copy of a lease that has every kind of state."""
    library = tmp_path_factory.mktemp("native") / "library.so"
    subprocess.run([need_program("gcc"), "-shared", "-fPIC", "-fopenmp", "-DANSWER=0x5a5a5a5a",
                    "-x", "c", "-", "-o", library], input=NATIVE.encode(), check=True)
    files = {name: library.read_bytes().replace(b"ZZZZ", struct.pack("<i", answer))
             for answer, name in enumerate(["one.so", "two.so"], 1)}
    with daemon.connect() as client:
        lease = Lease(client)
        lease.ok(PRELUDE, files=files)
        for code, _, _ in KEPT.values():
            lease.ok(code)
        taken = save(copy_of(lease))
        assert taken["left_out"] == [] and taken["size_bytes"] < 64 << 20
        yield client, taken["snapshot"]


@pytest.mark.parametrize("kind", KEPT)
def test_in_a_copy(prepared, kind):
    client, snapshot = prepared
    _, code, value = KEPT[kind]
    result = client.run(code, snapshot=snapshot)
    assert (result["exception"], result["value"]) == (None, {"text/plain": value})


def test_a_robust_mutex_is_freed_when_a_copy_ends(prepared):
    client, snapshot = prepared
    copy = Lease(client, None, snapshot=snapshot, recover=True)
    mutex = ("import ctypes, mmap, os; page = mmap.mmap(os.open('mutex', os.O_RDWR), 0)\n"
             "mutex = (ctypes.c_char * 64).from_buffer(page)\n")
    copy.exec(mutex + "assert one.hold_robust_mutex(mutex) == 0; os._exit(0)",
              files={"mutex": bytes(64)})
    assert copy.value(mutex + "ctypes.CDLL(None).pthread_mutex_trylock(mutex)") == str(
        errno.EOWNERDEAD)


def test_a_file_whose_name_cannot_be_found_is_named(client):
    lease = Lease(client)
    lease.ok("import os; os.mkdir('shut'); file = open('draft', 'w'); os.link('draft', 'shut/a')\n"
             "os.unlink('draft'); os.chmod('shut', 0)")
    [note] = save(lease)["left_out"]
    assert "/sandbox/draft" in note


def test_pools_of_lost_processes_fail_and_do_not_wait(client):
    lease = Lease(client)
    lease.ok("import concurrent.futures as futures, multiprocessing, time\n"
             "pool = multiprocessing.Pool(1); slow = pool.apply_async(time.sleep, [600])\n"
             "executor = futures.ProcessPoolExecutor(1); stuck = executor.submit(time.sleep, 600)\n"
             "queue = multiprocessing.Queue(); queue.put(1); queue.get()")
    copy = copy_of(lease)
    for code, name in [("pool.map(abs, [1])", "ValueError"), ("slow.get()", "RuntimeError"),
                       ("executor.submit(abs, 1)", "BrokenProcessPool"),
                       ("stuck.result()", "BrokenExecutor")]:
        assert copy.raised(code)["name"] == name
    assert copy.value("queue.put(2); queue.get(), multiprocessing.active_children()") == "(2, [])"


def test_saving_outlasts_what_a_cell_has_broken(client):
    """Imports fail, and a handler raises when the writer ends."""
    lease = Lease(client)
    lease.ok("import signal, sys; n = 1; signal.signal(signal.SIGCHLD, lambda *_: sys.exit())\n"
             "sys.meta_path.clear()")
    assert copy_of(lease).value("n") == lease.value("n") == "1"


def test_a_copy_does_not_inherit_a_seed_that_was_waiting_for_numpy(client):
    lease = Lease(client)
    lease.ok("n = 1", seed=1)
    snapshot = save(lease)["snapshot"]
    draw = "import numpy; print(numpy.random.rand())"
    assert client.output(draw, snapshot=snapshot) != client.output(draw, snapshot=snapshot)


def test_a_lease_that_fills_its_memory_can_be_saved(client):
    lease = Lease(client, limits={"memory_bytes": 64 << 20})
    lease.ok("block = b'x' * (50 << 20)")
    assert copy_of(lease).value("block.count(b'x') >> 20") == "50"
    assert lease.value("len(block) >> 20") == "50"


@pytest.fixture(scope="module")
def own():
    """A daemon with a folder of modules, and no random addresses: so its vDSO is in the way."""
    host = Daemon(wrapper=[need_program("setarch"), "-R"])
    (host.folder / "lib").mkdir()
    host.write_settings(f"[pool.python]\nwarm = 1\nmount = {host.folder}/lib:/opt/lib\n")
    with host:
        yield host


def test_a_changed_python_library_makes_it_stale(own):
    module = own.folder / "lib" / "rates.py"
    module.write_text("TAX = 1\n")
    with own.connect() as client:
        lease = Lease(client)
        lease.ok("import sys, time; sys.path.append('/opt/lib'); import rates")
        snapshot = save(lease)["snapshot"]
        os.utime(module, (5, 5))
        assert Lease(client, None, snapshot=snapshot).value("rates.TAX, time.time() > 0") == (
            "(1, True)")
        snapshot = save(lease)["snapshot"]
        module.write_text("TAX = 2\n")
        os.utime(module, (5, 5))
        error = client.refusal("run", code="1", snapshot=snapshot)
        assert error.code == "stale_snapshot" and "/opt/lib/rates.py" in error.message


@pytest.fixture(scope="module")
def image(own):
    with own.connect() as client:
        lease = Lease(client)
        lease.ok("n = 1")
        (path,) = own.folder.glob(f"**/{save(lease)['snapshot']}/memory")
        return path.read_bytes()


def restorer_says(image, interpreter="/no/python"):
    """Runs it outside a sandbox, with an interpreter that is not the image's so that it stops."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, open(os.memfd_create("image"), "wb") as file:
        file.write(image)
        file.flush()
        restorer = BUILD / "libexec/sandpool/guest/bin/sandpool-restore"
        ended = subprocess.run(["bash", "-c", 'exec "$@" 61>&1', "-", restorer, "0", "0",
                                interpreter], stdin=file, stdout=theirs)
        assert ended.returncode == 1
        report = ours.recv(9000)
    return errno.errorcode[report[0]], report[4:].decode()


def rehashed(image):
    """With the hash of its tables made right again."""
    xxh64 = ctypes.CDLL("libxxhash.so.0").XXH64
    xxh64.restype = ctypes.c_uint64
    footer = image[-FOOTER_BYTES:]
    at, *counts = struct.unpack_from("<Q5I", footer)
    value = 0
    for size in [count * each for count, each in zip(counts, (48, 88, 24, 8, 1))] + [
            FOOTER_BYTES - 24]:
        value = xxh64(image[at:at + size], ctypes.c_size_t(size), ctypes.c_uint64(value))
        at += size
    return patched(image, -24, struct.pack("<Q", value))


def patched(image, at, data):
    return image[:at] + data + image[at + len(data):]


def test_the_restorer_refuses(image):
    tables_at = int.from_bytes(image[-FOOTER_BYTES:][:8], "little")
    for changed, error, words in [
        (image, "ESTALE", "the pool's interpreter"),
        (b"", "EBADMSG", "cut short"),
        (image[:-1], "EBADMSG", "cut short"),
        (image[4096:], "EBADMSG", "do not add up"),
        (patched(image, -16, b"\2"), "EBADMSG", "later format"),
        (patched(image, tables_at, b"\1"), "EBADMSG", "altered"),
        (rehashed(patched(image, tables_at, b"\1")), "EBADMSG", "whole pages"),
        (rehashed(patched(image, -32, bytes(8))), "EBADMSG", "registers"),
        (rehashed(patched(image, CPU_AT, b"\xff" * 4)), "ESTALE", "processor"),
        (rehashed(patched(image, CPU_AT + 28, b"\1")), "ESTALE", "processor"),
    ]:
        said = restorer_says(changed)
        assert said[0] == error and words in said[1], said


@pytest.mark.full
@pytest.mark.parametrize("offsets", [(10 ** 7, 0), (0, 10 ** 7)])
def test_the_clock_goes_on_after_a_reboot(start_daemon, tmp_path, offsets):
    need_root("to make a time namespace")
    if not os.path.exists("/proc/self/ns/time"):
        skip_unavailable("this kernel has no time namespaces")
    offset = tmp_path / "offset"
    offset.write_text(str(offsets[0]))
    boot = f'exec {need_program("unshare")} --time --monotonic="$(cat "$0")" "$@"'
    host = start_daemon("[pool.python]\nwarm = 1\n", wrapper=["sh", "-c", boot, offset])
    lease = Lease(host.connect(), detach=True)
    lease.ok("import asyncio; from time import *\n"
             "before, raw = monotonic(), clock_gettime(CLOCK_MONOTONIC)")
    host.stop()
    offset.write_text(str(offsets[1]))
    lease.client = host.start().connect()
    assert lease.value("await asyncio.sleep(0.001); sleep(0.001)\n"
                       "0 < monotonic() - before < 999, "
                       "abs(clock_gettime(CLOCK_MONOTONIC) - raw) > 999") == "(True, True)"


@pytest.mark.full
@pytest.mark.unsanitized
def test_host_calls_use_the_new_release_s_code(start_daemon):
    host = start_daemon("[pool.python]\nwarm = 1\n")
    lease = Lease(host.connect(), detach=True)
    lease.ok("from sandpool_host import HostCallError, call")
    host.stop()
    tree = host.folder / "next"
    for part in ("bin", "libexec"):
        shutil.copytree(BUILD / part, tree / part)
    python = tree / "libexec/sandpool/guest/python"
    (python / "_sandpool/stamp.py").write_text("STAMP = 'next'\n")
    with (python / "sandpool_host.py").open("a") as source:
        source.write("\ndef call(name, by='next'): raise HostCallError(by)\n")
    host.use_program(tree / "bin/sandpool")
    lease.client = host.start().connect()
    assert lease.output("try: call('a')\nexcept HostCallError as error: print(error)") == "next\n"


@pytest.mark.full
def test_without_cgroups_an_image_cannot_raise_its_own_data_limit(start_daemon):
    memory = 256 << 20
    host = start_daemon("[server]\ncgroups = none\n[pool.python]\ninterpreter = /usr/bin/python3\n"
                        f"warm = 1\npreload = numpy\nmemory = {memory}\n")
    client = host.connect()
    ask = "import resource; resource.getrlimit(resource.RLIMIT_DATA)[1]"
    lease = Lease(client)
    limit = int(lease.value(ask))
    snapshot = save(lease)["snapshot"]
    assert int(Lease(client, None, snapshot=snapshot).value(ask)) == limit

    piece = client.call("export_snapshot", snapshot=snapshot)
    file = piece["data"]
    while piece["more"]:
        piece = client.call("export_snapshot", transfer=piece["transfer"], offset=len(file))
        file += piece["data"]
    start = -32 - int.from_bytes(file[32:40], "big")
    image = file[start:-32]
    at = image.rindex(struct.pack("<Q", limit - memory), -FOOTER_BYTES)
    file = file[:start] + rehashed(patched(image, at, struct.pack("<Q", 1 << 30)))
    file += hashlib.sha256(file).digest()
    params = {}
    for offset in range(0, len(file), 1 << 22):
        piece = client.call("import_snapshot", data=file[offset:offset + (1 << 22)], offset=offset,
                            more=offset + (1 << 22) < len(file), **params)
        params = {"transfer": piece.get("transfer")}
    forged = int(Lease(client, None, snapshot=piece["snapshot"]).value(ask))
    assert limit <= forged <= limit + (8 << 20)
