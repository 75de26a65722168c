"""The host's view of processes, from /proc. Any of them may exit while it is being read."""
import contextlib
import ctypes
import os
import signal
import socket
from collections import defaultdict
from pathlib import Path

from .waiting import wait_until

SYS_PIDFD_GETFD = 438


def _state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return None, None
    return state.decode(), int(parent)


def parent_of(pid):
    return _state_and_parent(pid)[1]


def is_alive(pid):
    """A zombie is not alive."""
    return _state_and_parent(pid)[0] not in (None, "Z", "X")


def is_stopped(pid):
    return _state_and_parent(pid)[0] == "T"


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: is_stopped(pid), "it to stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def program_of(pid):
    """The name of the file that the process executes, or ""."""
    try:
        first_word = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]
    except OSError:
        return ""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:  # only root may follow the link of a non-dumpable process
        return os.path.basename(os.fsdecode(first_word))


def descendants(pid):
    """Every process below `pid`, zombies included, parents first."""
    children = defaultdict(list)
    for other in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        children[parent_of(other)].append(other)
    found = list(children[pid])
    for child in found:
        found.extend(children[child])
    return found


def status_of(pid):
    """The words of each line of its /proc status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


@contextlib.contextmanager
def sockets_of(pid):
    """Copies of its sockets, on which a test can speak for it."""
    with contextlib.ExitStack() as stack:
        handle = os.pidfd_open(pid)
        stack.callback(os.close, handle)
        copies = [ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, handle, int(path.name), 0)
                  for path in Path(f"/proc/{pid}/fd").iterdir()
                  if os.readlink(path).startswith("socket:")]
        yield [stack.enter_context(socket.socket(fileno=fd)) for fd in copies]
