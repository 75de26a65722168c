"""A worker, fully confined. Has an image of its memory written, and comes back to life from one.

docs/snapshot-memory.md describes the whole. As with a fork, `serve_order` returns twice.
"""

from __future__ import annotations

import _signal
import errno
import gc
import os
import sys
import time
from types import ModuleType

from . import kept, native, randomness, script
from .constants import IMAGE_FD_REPORT, IMAGE_TEXT_BYTES, RUNTIME_CHANNEL_FD
from .image_files import Descriptors
from .image_tasks import Tasks

_MAX_NOTES = 30
_MAX_NOTE_BYTES = 250
_CLOCK_SLACK_NS = 2 * 10**9  # by which the time of day may have been corrected
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def _report(fd: int, error: int, text: str) -> None:
    """A struct image_report. The agent may have given up."""
    message = text.encode(errors="backslashreplace")[:IMAGE_TEXT_BYTES]
    try:
        os.write(fd, error.to_bytes(4, sys.byteorder) + message)
    except OSError:
        pass


def _as_lines(notes: list[str]) -> str:
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES} more threads or descriptors"]
    return "".join(note[:_MAX_NOTE_BYTES].replace("\n", " ") + "\n" for note in notes)


def _module_files() -> list[str]:
    """Or a package would later import the rest of itself from another version.

    The standard library changes with the interpreter, so it need not be checked in each copy.
    """
    # Not getattr, which would load a lazy module.
    globals_of = vars(ModuleType)["__dict__"].__get__
    paths = {globals_of(module).get("__file__") for module in list(sys.modules.values())
             if issubclass(type(module), ModuleType)
             and type(globals_of(module).get("__file__")) is str}
    return sorted(path for path in paths
                  if "-packages/" in path or not path.startswith(_STANDARD_LIBRARY))


def _unblock(mask: set[int], collects: bool) -> None:
    if collects:
        gc.enable()
    try:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    except BaseException:  # A handler that a cell left must not end the lease by raising.
        pass


class Arrival:
    """Made before the writer's fork, and used in each restored worker."""

    def __init__(self, ours: list[int], stdio: list[int]) -> None:
        self.tasks = Tasks()
        self.descriptors = Descriptors(ours, stdio)
        self.left_out = self.descriptors.left_out
        try:
            self._folder = os.getcwdb()
        except OSError:
            self._folder = os.fsencode(script.FOLDER)
            self.left_out.append("the current folder, which has been removed")
        self._generator = getattr(sys.modules.get("random"), "_inst", None)
        self._drawn = self._generator and self._generator.getstate()
        self._clock_ns = time.monotonic_ns()
        self._time_of_day_ns = time.clock_gettime_ns(time.CLOCK_REALTIME)
        self._failure: BaseException | None = None
        self._report_fd = -1
        self.mask: set[int] = set()
        self.collects = True
        self.handoff: list[tuple[bool, bytes]] = []  # filled in a restored worker

    def reopen(self) -> None:
        """Before any other fork hook, since those may use descriptors."""
        if not self.handoff or self._report_fd >= 0:
            return
        was_open = self.handoff[0][1]
        stdio = range(len(was_open), len(was_open) + 3)
        self._report_fd = len(was_open) + IMAGE_FD_REPORT
        try:
            self.descriptors.reopen((fd for fd, is_open in enumerate(was_open) if is_open), stdio)
            os.chdir(self._folder)
        except BaseException as error:
            self._failure = error
        os.closerange(stdio.start, stdio.stop)

    def settle(self) -> None:
        if self._failure:
            self.refuse(errno.ESTALE, f"a file that it had open ({self._failure})")
        self.tasks.mend()
        if threading := sys.modules.get("threading"):
            threading.main_thread()._native_id = os.getpid()
        self._set_clock()
        if self.handoff[0][0]:
            randomness.reseed_copy(kept.generators)
        elif self._generator:
            self._generator.setstate(self._drawn)  # A fork's hook has reseeded it.

    def _set_clock(self) -> None:
        """On another host or boot, time.monotonic has moved on as far as the time of day."""
        passed_ns = max(time.clock_gettime_ns(time.CLOCK_REALTIME) - self._time_of_day_ns, 0)
        due_ns, now_ns = self._clock_ns + passed_ns, time.monotonic_ns()
        if now_ns < self._clock_ns or abs(now_ns - due_ns) > _CLOCK_SLACK_NS:
            native.shift_clock(time, due_ns - time.clock_gettime_ns(time.CLOCK_MONOTONIC))

    def refuse(self, error: int, text: str) -> None:
        _report(self._report_fd, error, text)
        os._exit(1)

    def announce(self) -> None:
        """Once the runtime has said READY."""
        _report(self._report_fd, 0, "")
        os.close(self._report_fd)
        native.restore_limits()
        _unblock(self.mask, self.collects)


def _with_nuls(paths: list[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _write(out_fd: int, arrival: Arrival) -> None:
    descriptors = arrival.descriptors
    unnamed = b"".join(fd.to_bytes(4, sys.byteorder) for fd in descriptors.unnamed)
    native.write_image(out_fd, unnamed, _with_nuls([*descriptors.links.paths.values()]),
                       _with_nuls(descriptors.dependencies + _module_files()), arrival.handoff)


def serve_order() -> Arrival | None:
    """Returns None in the worker, whatever became of the image; or a restored one's Arrival."""
    order = native.accept_order()
    if order is None:
        return None
    link, out_fd, *stdio = order
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    collects = gc.isenabled()
    gc.disable()  # A finalizer could close a descriptor that has been described.
    try:
        arrival = Arrival([*order, RUNTIME_CHANNEL_FD, native.listen()], stdio)
        arrival.mask, arrival.collects = mask, collects
        kept.first_in_child.append(arrival.reopen)
        _write(out_fd, arrival)
        if arrival.handoff:
            return arrival
        outcome = 0, _as_lines(arrival.left_out + Tasks.left_out())
    except OSError as error:
        outcome = error.errno or errno.EIO, error.strerror or str(error)
    except BaseException as error:
        outcome = errno.ENOMEM if isinstance(error, MemoryError) else errno.EIO, repr(error)
    finally:
        kept.first_in_child.clear()
    for fd in (out_fd, *stdio):
        os.close(fd)
    _report(link, *outcome)
    os.close(link)
    _unblock(mask, collects)
    return None
