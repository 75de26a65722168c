"""A worker, fully confined. Describes its descriptors for an image, and opens them again.

The description is made just before the writer's fork, so the image holds it as ordinary objects.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys

from . import image_links, image_sockets, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Sequence

_F_SETPIPE_SZ, _F_GETPIPE_SZ = 1031, 1032  # Python 3.9 has no names for them.
_F_OFD_SETLK = 37
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_PATH | os.O_NOATIME
_MEMORY_DEVICES = 1  # the major number of /dev/null, /dev/zero and /dev/urandom


class Opened:
    """One open file description, and the numbers that it has."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.numbers = {fd: os.get_inheritable(fd)}
        self.info = os.fstat(fd)
        self.key = (self.info.st_dev, self.info.st_ino)
        self.path = os.readlink(f"/proc/self/fd/{fd}")
        self.flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        with open(f"/proc/self/fdinfo/{fd}", "rb", buffering=0) as details:
            self._details = [line.split() for line in details.readall().splitlines()]
        self.is_kept = False

    def details(self, name: bytes) -> list[list[bytes]]:
        return [words[1:] for words in self._details if words[:1] == [name]]

    def is_duplicated_by(self, other: Opened) -> bool:
        """The filter has no kcmp. Duplicates share their flags, so change one for a moment."""
        if (self.key, self.path, self.flags) != (other.key, other.path, other.flags):
            return False
        if self.flags & os.O_PATH:
            return True
        fcntl.fcntl(self.fd, fcntl.F_SETFL, self.flags ^ os.O_NONBLOCK)
        try:
            return fcntl.fcntl(other.fd, fcntl.F_GETFL) != self.flags
        finally:
            fcntl.fcntl(self.fd, fcntl.F_SETFL, self.flags)

    def place(self, fd: int) -> None:
        """Makes its numbers duplicates of `fd`, which stays the caller's."""
        if self.is_kept and not self.flags & os.O_PATH:
            fcntl.fcntl(fd, fcntl.F_SETFL, self.flags & ~os.O_ASYNC)
        for number, is_inheritable in self.numbers.items():
            os.dup2(fd, number, is_inheritable)

    def take(self, fd: int) -> None:
        self.place(fd)
        os.close(fd)


def _is_at(path: str, key: tuple[int, int]) -> bool:
    try:
        info = os.stat(path)
    except OSError:
        return False
    return (info.st_dev, info.st_ino) == key


def _open_whatever_its_mode(path: str, flags: int) -> int:
    try:
        return os.open(path, flags)
    except PermissionError:
        mode = os.stat(path).st_mode
        os.chmod(path, stat.S_IRWXU)
        try:
            return os.open(path, flags)
        finally:
            os.chmod(path, stat.S_IMODE(mode))


def _has_no_writer(fd: int) -> bool:
    import select

    watch = select.poll()
    watch.register(fd, select.POLLHUP)
    return bool(watch.poll(0))


def _peek_pipe(fd: int, capacity: int) -> bytes:
    reader, writer = os.pipe()
    try:
        fcntl.fcntl(writer, _F_SETPIPE_SZ, capacity)
        size = native.copy_pipe(fd, writer)
        return os.read(reader, size) if size else b""
    finally:
        os.close(reader)
        os.close(writer)


def _lock(fd: int, words: list[bytes]) -> None:
    """`words` are like "1: POSIX ADVISORY WRITE 3 00:2f:7 0 EOF"."""
    kind, is_exclusive = words[1], words[3] == b"WRITE"
    if kind == b"FLOCK":
        fcntl.flock(fd, (fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        return
    start = int(words[6])
    length = 0 if words[7] == b"EOF" else int(words[7]) - start + 1
    fields = (fcntl.F_WRLCK if is_exclusive else fcntl.F_RDLCK, start, length, 0)
    fcntl.fcntl(fd, fcntl.F_SETLK if kind == b"POSIX" else _F_OFD_SETLK,
                b"".join(field.to_bytes(8, sys.byteorder) for field in fields))


class Descriptors:
    """All but `ours`. `stdio` are the sandbox's standard streams, wherever the code put them."""

    def __init__(self, ours: Collection[int], stdio: Sequence[int]) -> None:
        self.left_out: list[str] = []
        self.unnamed: list[int] = []  # The restorer opens these.
        self.dependencies: list[str] = []
        self._ours = set(ours)
        self._steps: list[Callable[[], None]] = []
        self._last_steps: list[Callable[[], None]] = []
        self._stdio: Sequence[int] = ()
        self._unwatched: set[int] = set()
        self._all = self._find()
        files = [opened for opened in self._all if stat.S_ISREG(opened.info.st_mode)]
        self.links = image_links.Links(
            [(file.info.st_ino, file.path) for file in files
             if file.info.st_nlink > 0 and not _is_at(file.path, file.key)],
            [file.info.st_ino for file in files])
        self.left_out += self.links.left_out

        streams = [os.fstat(fd).st_ino for fd in stdio]
        for opened in self._all:
            mode = opened.info.st_mode
            if opened.path.startswith("pipe:") and opened.info.st_ino in streams:
                self._keep_stream(opened, streams.index(opened.info.st_ino))
            elif opened.path.startswith("anon_inode:"):
                self._keep_event_source(opened)
            elif stat.S_ISREG(mode) or stat.S_ISDIR(mode) or (
                    stat.S_ISCHR(mode) and os.major(opened.info.st_rdev) == _MEMORY_DEVICES):
                self._keep_file(opened)
        self._keep_pipes()
        self._keep_sockets([opened for opened in self._all if opened.path.startswith("socket:")])
        self.left_out += [self._name(opened) for opened in self._all if not opened.is_kept]

    def _find(self) -> list[Opened]:
        found: dict[tuple[int, int], list[Opened]] = {}
        for fd in sorted(set(map(int, os.listdir("/proc/self/fd"))) - self._ours):
            try:
                opened = Opened(fd)
            except OSError as error:
                if error.errno not in (errno.EBADF, errno.ENOENT):
                    raise
                continue  # It was the listing's own, or another thread has closed it.
            alike = found.setdefault(opened.key, [])
            if first := next((other for other in alike if other.is_duplicated_by(opened)), None):
                first.numbers.update(opened.numbers)
            else:
                alike.append(opened)
        return [opened for alike in found.values() for opened in alike]

    def _keep(self, step: Callable[[], None], *kept: Opened) -> None:
        self._steps.append(step)
        for opened in kept:
            opened.is_kept = True

    def _keep_stream(self, opened: Opened, index: int) -> None:
        self._keep(lambda: opened.place(self._stdio[index]), opened)

    def _keep_file(self, opened: Opened) -> None:
        path, seals = self.links.paths.get(opened.key, opened.path), 0
        if path.startswith("/proc/") and path.split("/")[2].isdigit():
            return
        if _is_at(path, opened.key):
            self.dependencies.append(path)
        elif stat.S_ISREG(opened.info.st_mode):
            self.unnamed.append(opened.fd)
            if path.startswith("/memfd:"):
                seals = fcntl.fcntl(opened.fd, fcntl.F_GET_SEALS)
            path = f"/proc/self/fd/{opened.fd}"
        else:
            return
        offset = int(opened.details(b"pos:")[0][0])

        def reopen() -> None:
            fd = _open_whatever_its_mode(path, opened.flags & _KEPT_FLAGS)
            if offset:
                os.lseek(fd, offset, os.SEEK_SET)
            if seals and opened.flags & os.O_ACCMODE and not fcntl.fcntl(fd, fcntl.F_GET_SEALS):
                fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
            opened.take(fd)

        def lock() -> None:
            for words in locks:
                _lock(opened.fd, words)

        self._keep(reopen, opened)
        locks = [words for words in opened.details(b"lock:") if words[1] != b"LEASE"]
        if len(locks) < len(opened.details(b"lock:")):
            self.left_out.append(f"the F_SETLEASE lock on {opened.path}")
        self._last_steps.append(lock)  # Closing any descriptor of a file would undo its locks.

    def _keep_event_source(self, opened: Opened) -> None:
        def watch() -> None:
            for words in opened.details(b"tfd:"):  # "4 events: 19 data: 7f0000000004 ..."
                fd = int(words[0])
                if fd not in self._unwatched:
                    try:
                        native.add_to_epoll(opened.fd, fd, int(words[2], 16), int(words[4], 16))
                    except OSError:  # The code closed that number while it had a duplicate.
                        pass

        def make_epoll() -> None:
            with select.epoll() as made:
                opened.place(made.fileno())

        def make_eventfd() -> None:
            is_semaphore = opened.details(b"eventfd-semaphore:") == [[b"1"]]
            fd = vars(os)["eventfd"](0, vars(os)["EFD_SEMAPHORE"] * is_semaphore)
            os.write(fd, int(opened.details(b"eventfd-count:")[0][0], 16).to_bytes(8, "little"))
            opened.take(fd)

        if opened.path == "anon_inode:[eventpoll]":
            import select

            self._keep(make_epoll, opened)
            self._last_steps.append(watch)
        elif opened.path == "anon_inode:[eventfd]" and hasattr(os, "eventfd"):
            self._keep(make_eventfd, opened)

    def _keep_pipes(self) -> None:
        pipes: dict[tuple[int, int], list[Opened]] = {}
        for opened in self._all:
            if stat.S_ISFIFO(opened.info.st_mode) and opened.path.startswith("pipe:"):
                pipes.setdefault(opened.key, []).append(opened)
        for ends in pipes.values():
            readers = [end for end in ends if end.flags & os.O_ACCMODE == os.O_RDONLY]
            if readers and not readers[0].is_kept and (
                    len(readers) < len(ends) or _has_no_writer(readers[0].fd)):
                self._keep_pipe(ends, readers[0].fd)

    def _keep_pipe(self, ends: list[Opened], fd: int) -> None:
        capacity = fcntl.fcntl(fd, _F_GETPIPE_SZ)
        unread = _peek_pipe(fd, capacity)

        def make() -> None:
            reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            fcntl.fcntl(writer, _F_SETPIPE_SZ, capacity)
            os.write(writer, unread)
            for end in ends:
                end.place(writer if end.flags & os.O_ACCMODE else reader)
            os.close(reader)
            os.close(writer)

        self._keep(make, *ends)

    def _keep_sockets(self, sockets: list[Opened]) -> None:
        if not sockets:
            return
        pairs, names, listeners = image_sockets.survey([opened.fd for opened in sockets])
        by_fd = {opened.fd: opened for opened in sockets}

        def keep(pair: image_sockets.Pair) -> None:
            ends = [by_fd[fd] for fd in pair.fds]

            def make() -> None:
                for end, fd in zip(ends, pair.make()):
                    end.take(fd)

            self._keep(make, *ends)

        for pair in pairs:
            keep(pair)
        for fd, name in names.items():
            by_fd[fd].path = name
        # A dead end is always ready, and a server would try it for ever.
        self._unwatched.update(number for fd in listeners for number in by_fd[fd].numbers)

    @staticmethod
    def _name(opened: Opened) -> str:
        what = opened.path
        if what.startswith("pipe:"):
            what = "a pipe to another process"
        elif what.startswith("anon_inode:"):
            what = "the " + what.removeprefix("anon_inode:").strip("[]")
        elif what.startswith("/"):
            what = f"the open file {what}"
        return f"{what} (descriptor {opened.fd})"

    def reopen(self, was_open: Iterable[int], stdio: Sequence[int]) -> None:
        """In a restored worker. What was not kept becomes a socket that is not connected."""
        self._stdio = stdio
        described = {fd for opened in self._all for fd in opened.numbers}
        numbers = (described | set(was_open) - self._ours) - set(self.unnamed)
        # First every number is taken, so that no step is given one that a later step needs.
        dead_end = native.open_dead_end()
        for fd in numbers - {dead_end}:
            os.dup2(dead_end, fd, inheritable=False)
        if dead_end not in numbers:
            os.close(dead_end)
        for step in self._steps + self._last_steps:
            step()
