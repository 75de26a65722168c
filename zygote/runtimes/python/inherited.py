"""A template. Finds what its forks would wrongly share, and what each must make again."""

from __future__ import annotations

import fcntl
import os
import stat
import sys

_REMEDY = "Take the module that does this out of `preload`, or set `start = exec`"


def refuse(reason: str) -> None:
    """Exits at once: an orderly exit would wait for the threads that a preload left."""
    print(reason, file=sys.stderr)
    os._exit(1)


def refuse_what_forks_would_share() -> None:
    threads = len(os.listdir("/proc/self/task"))
    if threads > 1:
        refuse(f"`preload` left {threads - 1} thread(s) running, which a fork would lose "
               f"with their locks held. {_REMEDY}")

    mapping = ""
    with open("/proc/self/smaps", errors="replace") as regions:
        for line in regions:
            words = line.split()
            if not words[0].endswith(":"):
                mapping = " ".join(words[5:]) or "anonymous"
            # "sh" is set on a shared mapping that is writable, or could be made so.
            elif words[0] == "VmFlags:" and "sh" in words:
                refuse(f"`preload` left a writable shared mapping ({mapping}), which would "
                       f"link every sandbox. {_REMEDY}")


class Legacy:
    """The open files and the folders in $HOME that preloaded modules count on."""

    def __init__(self, ours: int) -> None:
        home = os.environ["HOME"]
        device = os.stat(home).st_dev
        self._folders = []
        for folder, children, _ in os.walk(home):
            children[:] = [c for c in children if os.lstat(f"{folder}/{c}").st_dev == device]
            self._folders += [f"{folder}/{child}" for child in children]

        self._files = []
        for fd in sorted(map(int, os.listdir("/proc/self/fd"))):
            if fd > ours and os.path.lexists(f"/proc/self/fd/{fd}"):
                self._files.append((fd, *self._describe(fd)))

    @staticmethod
    def _describe(fd: int) -> tuple[str, int]:
        mode = os.fstat(fd).st_mode
        read_only = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        if not read_only or not (stat.S_ISREG(mode) or stat.S_ISCHR(mode)):
            return os.devnull, 0
        return os.readlink(f"/proc/self/fd/{fd}"), os.lseek(fd, 0, os.SEEK_CUR)

    def renew(self) -> None:
        """In a worker, whose descriptors are all closed: no number is left free for a mix-up."""
        for folder in self._folders:
            os.mkdir(folder)
        for fd, path, offset in self._files:
            if path == os.devnull or not os.access(path, os.R_OK):
                opened = os.open(os.devnull, os.O_RDWR)
            else:
                opened = os.open(path, os.O_RDONLY)
                os.lseek(opened, offset, os.SEEK_SET)
            if opened != fd:
                os.dup2(opened, fd, inheritable=False)
                os.close(opened)
