"""A worker, fully confined. Finds a hard link to a file that has lost the name it was opened by.

An image would otherwise hold a copy of the file, and what is written to that would reach no name.
"""

from __future__ import annotations

import os

from .script import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

_INODE_MASK = 2**32 - 1  # An overlay may add high bits, which /proc/self/maps may lack.
_DELETED = " (deleted)"


def _shared_mappings() -> Iterator[tuple[int, str]]:
    """The inode and path of each whose file is not at that path."""
    with open("/proc/self/maps", "rb", buffering=0) as maps:
        lines = maps.readall().split(b"\n")
    for words in (line.split(None, 5) for line in lines if b"s " in line):
        if len(words) == 6 and words[1].endswith(b"s"):
            path = os.fsdecode(words[5])
            if path.endswith(_DELETED) or not os.path.exists(path):
                yield int(words[4]), path


class Links:
    """`lost` has the inode and path of each such file that is open, among all of `open_inodes`."""

    def __init__(self, lost: list[tuple[int, str]], open_inodes: Collection[int]) -> None:
        self.paths: dict[tuple[int, int], str] = {}  # by device and inode
        self.left_out: list[str] = []
        known = {inode & _INODE_MASK for inode in open_inodes}
        lost = lost + [each for each in _shared_mappings() if each[0] & _INODE_MASK not in known]
        if not lost:
            return
        # Each is a mount, so no link leads out of it.
        for top in (FOLDER, "/tmp", "/dev/shm", os.path.realpath("/home/sandbox")):
            wanted = {inode & _INODE_MASK: path for inode, path in lost
                      if path.startswith(top + "/")}
            if wanted:
                self._search(top, wanted)

    def _search(self, top: str, wanted: dict[int, str]) -> None:
        device, folders, missing = os.stat(top).st_dev, [top], dict(wanted)
        failure = ""
        while folders:
            try:
                with os.scandir(folders.pop()) as entries:
                    for entry in entries:
                        info = entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False) and info.st_dev == device:
                            folders.append(entry.path)
                        elif (entry.is_file(follow_symlinks=False)
                              and info.st_ino & _INODE_MASK in wanted):
                            self.paths[info.st_dev, info.st_ino] = entry.path
                            missing.pop(info.st_ino & _INODE_MASK, None)
            except OSError as error:
                failure = str(error)
        if failure:
            self.left_out += [f"the link between the open file {path.removesuffix(_DELETED)} and "
                              f"any name that it has ({failure})" for path in missing.values()]
