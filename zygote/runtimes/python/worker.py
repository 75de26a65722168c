"""A worker, fully confined. Takes jobs from poolmgr and runs them as scripts or as cells."""

from __future__ import annotations

import errno
import gc
import io
import os
import signal
import sys

from . import cell, folder, image, kept, native, randomness, script, spare, upgrade, user_site
from .cell_link import link
from .constants import (FRAME_DONE, FRAME_READY, JOB_CELL, JOB_HAS_FILES, JOB_IN_LEASE, JOB_SEEDED,
                        JOB_SPARE, SPAWN_CANNOT_RUN)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_told_cpus = os.cpu_count() or 2


def prepare() -> None:
    """Once for each interpreter: makes it look as `python main.py` leaves it."""
    is_plain = sys.stdout.encoding == "utf-8" and getattr(sys.stdout, "write_through", False)
    native.wrap_streams(sys.stdout.buffer, sys.stderr.buffer, sys.stdout if is_plain else None)
    sys.path.insert(0, script.FOLDER)
    sys.argv = ["main.py"]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = [sys.executable, "main.py"]
    script.new_main(is_script=True)


def _set_env(entries: list[str]) -> dict[str, str | None]:
    """Returns what was there before."""
    before: dict[str, str | None] = {}
    for entry in entries:
        name, _, value = entry.partition("=")
        before.setdefault(name, os.environ.get(name))
        os.environ[name] = value
    if "TZ" in before:
        import time

        time.tzset()
    return before


def _restore_env(before: dict[str, str | None]) -> None:
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _bind(job: native.Job) -> None:
    """Applies what a job may differ in, but for its environment."""
    _, flags, seed, millicpus, _, args, _, _, _ = job
    if args or len(sys.argv) > 1:
        sys.argv[1:] = args
    if flags & JOB_SEEDED:
        randomness.seed(seed)
    if flags & JOB_HAS_FILES:
        folder.forget_shadowed_modules(script.FOLDER)
        user_site.adopt()
    if millicpus > _told_cpus * 1000:
        count = -(-millicpus // 1000)
        vars(os)["cpu_count"] = lambda: count


def _done(status: int, *fd: int) -> None:
    native.send(FRAME_DONE, (status.to_bytes(8, "little"),), *fd)


def _run_cell(source: bytes, namespace: dict[str, object]) -> int:
    native.open_print_buffer()
    status = cell.run(source, namespace, native.send) << 8
    script.flush_streams()
    native.close_print_buffer()
    if not native.owns_channel():
        os._exit(status >> 8)
    return status


def _run_script_in_lease(source: bytes, cwd: bytes) -> script.Run:
    """In a child, so that it has the lease's warm imports and leaves the lease's state alone."""
    try:
        child = os.fork()
    except OSError as error:
        print(f"cannot start the script: {error}", file=sys.stderr)
        return 1 << 8
    if child:
        return os.waitpid(child, 0)[1]

    import atexit

    atexit._clear()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGRTMAX, signal.SIG_DFL)
    native.claim_channel()
    os.chdir(script.FOLDER)
    if cwd and not folder.enter_for_script(cwd):
        os._exit(SPAWN_CANNOT_RUN)
    gc.freeze()  # The lease's objects are not this process's to finalize.
    script.new_main(is_script=True)
    known = len(sys.modules)
    status = script.finish((yield from script.run(source)), known)
    if os.WIFSIGNALED(status):
        script.exit_with(status)
    os._exit(os.WEXITSTATUS(status))


def _renew_stdin() -> None:
    """Drops what the last job's reader had buffered."""
    if sys.stdin is sys.__stdin__:
        try:
            raw = io.FileIO(0, closefd=False)
        except OSError:
            return
        raw.name = "<stdin>"
        reader = io.TextIOWrapper(io.BufferedReader(raw), "utf-8", "surrogateescape", "\n")
        vars(sys).update(stdin=reader, __stdin__=reader)


def _bind_lease_env(entries: list[str]) -> None:
    """In a restored worker only the differences, so that what cells have changed stays."""
    env = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    _restore_env({name: None for name, value in kept.env.items()
                  if name not in env and os.environ.get(name) == value})
    _set_env([f"{name}={value}" for name, value in env.items() if kept.env.get(name) != value])
    kept.env = env


def _take_signals() -> None:
    signal.signal(signal.SIGINT, _ignore)
    signal.signal(signal.SIGRTMAX, link.on_force)


def _run_in_lease(job: native.Job) -> native.Programs:
    _bind(job)
    before = _set_env(job[7])
    if job[0] != JOB_CELL:
        status = yield from _run_script_in_lease(job[4], job[8])
    elif job[8]:
        status = folder.visit(job[8], lambda: _run_cell(job[4], kept.namespace))
    else:
        status = _run_cell(job[4], kept.namespace)
    _restore_env(before)
    if job[0] == JOB_CELL and job[1] & JOB_IN_LEASE:
        native.listen()
    native.spare_outdate()
    _done(status)
    _renew_stdin()
    spare.renew()


def _serve_many(job: native.Job | None) -> native.Programs:
    """A lease, or a single cell. It begins with `job`, if there is one."""
    os.setpgid(0, 0)  # As a terminal's foreground job, it leads a group.
    is_bound = False
    while True:
        job = job or native.receive()
        if job is None:
            if not (arrival := image.serve_order()):
                continue
            arrival.settle()
            if upgrade.is_due():
                yield from _hand_over(arrival)
            _say_ready(arrival.announce)
            is_bound = False
        elif job[0] == JOB_SPARE:
            spare.prepare()
        else:
            if not is_bound:
                _bind_lease_env(job[6])
            is_bound = True
            yield from _run_in_lease(job)
        job = None


def _say_ready(announce: Callable[[], None]) -> None:
    os.setpgid(0, 0)
    native.claim_channel()
    native.listen()
    native.send(FRAME_READY, ())
    announce()


def _hand_over(arrival: image.Arrival) -> native.Programs:
    try:
        successor = upgrade.load_runner()
    except Exception as error:
        arrival.refuse(errno.ESTALE, f"sandpool's runner, which it cannot load ({error!r}),")
    yield from successor.resume(arrival.announce)


def resume(announce: Callable[[], None]) -> native.Programs:
    """Serves a lease whose image an earlier release made. Stored images call this as it is."""
    upgrade.redirect_retired()
    _take_signals()
    _say_ready(announce)
    yield from _serve_many(None)


def _ignore(signal_number: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler is not passed on to programs that the code starts."""


def run_once(job: native.Job, known_modules: int, *rehearsal_fd: int) -> native.Programs:
    """A rehearsal takes this very path, so as to touch the same pages."""
    _bind(job)
    if job[6] or job[7]:
        _set_env(job[6] + job[7])
    if job[8] and not folder.enter_for_script(job[8]):
        os._exit(SPAWN_CANNOT_RUN)
    status = yield from script.run(job[4])
    status = script.finish(status, known_modules, for_real=not rehearsal_fd)
    try:
        _done(status, *rehearsal_fd)
    except OSError:  # This is a fork, or the code closed the channel: a parent reports the end.
        script.exit_with(status)


def serve(is_successor: bool) -> native.Programs:
    """A successor replaces a lease's interpreter, among files that it must leave alone."""
    native.claim_channel()
    gc.collect()
    gc.freeze()
    script.new_main(is_script=True)  # After the freeze, or its cycles could never be collected.
    known = len(sys.modules)
    if not is_successor:
        native.reserve_source()
    native.send(FRAME_READY, ())
    job = native.receive()
    assert job  # Nothing can ask for an image yet.
    if job[0] == JOB_CELL or job[1] & (JOB_IN_LEASE | JOB_HAS_FILES):
        native.release_source()
    if job[0] == JOB_CELL or job[1] & JOB_IN_LEASE:
        _take_signals()
        script.new_main(is_script=False)
        kept.namespace = vars(sys.modules["__main__"])
        yield from _serve_many(job)

    yield from run_once(job, known)
    native.await_kill()  # Exiting would take the CPU from the reply.
