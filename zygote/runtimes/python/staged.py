"""A confined worker on a kernel of its own, before it has its channels or has seen a job.

A checkpoint may be taken while it waits here, so whatever it does after the wait happens once in
each restored copy.
"""

from __future__ import annotations

import _socket
import gc
import os
import sys

from . import cell, inherited, randomness, warmup
from .constants import RUNTIME_CHANNEL_FD, STAGE_FD

_CHANNELS = (1, 2, RUNTIME_CHANNEL_FD)
_SCRATCH = ("/sandbox", "/tmp", "/dev/shm", os.environ["HOME"])


def _empty(folder: str) -> None:
    """A checkpoint holds no scratch file, so gVisor must remember none. Mounts are left."""
    device = os.stat(folder).st_dev
    for entry in list(os.scandir(folder)):
        if entry.stat(follow_symlinks=False).st_dev != device:
            continue
        if entry.is_dir(follow_symlinks=False):
            _empty(entry.path)
            os.rmdir(entry.path)
        else:
            os.unlink(entry.path)


def _resident_bytes() -> int:
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _await_channels() -> bool:
    """Says whether a request is already waiting."""
    init = _socket.socket(fileno=STAGE_FD)
    init.sendall(_resident_bytes().to_bytes(8, sys.byteorder))
    hurry, [(_, _, rights)], _, _ = init.recvmsg(1, _socket.CMSG_SPACE(4 * len(_CHANNELS)))
    init.close()
    for received, place in zip(memoryview(rights).cast("i"), _CHANNELS):
        os.dup2(received, place)
        os.close(received)
    return any(hurry)


def _reseed_what_a_fork_would() -> None:
    """These renew themselves in a new process, and cannot tell that they were restored."""
    if random := sys.modules.get("random"):
        random.seed()
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def prepare() -> None:
    """Returns with the channels in place, and random state of its own."""
    programs, _ = warmup.prepare_template(varied_rounds=1)  # All work is slower here.
    cell.prepare()
    gc.collect()
    generators = randomness.find_generators()
    legacy = inherited.Legacy(ours=STAGE_FD)
    for folder in _SCRATCH:
        _empty(folder)
    gc.freeze()

    hurry = _await_channels()
    legacy.renew()
    if not hurry:
        # A restored process faults on every page that it touches, and gVisor's faults are dear.
        for source in programs:
            warmup.exercise(source, 1)
        gc.collect()
    _reseed_what_a_fork_would()
    randomness.reseed(generators)
