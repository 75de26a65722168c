"""strace on one of the daemon's processes, and on its threads and children."""
import contextlib
import re
import subprocess

from .processes import status_of
from .skips import need_program, need_root
from .waiting import wait_until


class Trace:
    def __init__(self, path):
        self.path = path

    def text(self):
        return self.path.read_text(errors="replace")

    def calls(self):
        """(thread, name, arguments) of each call whose line is whole."""
        return re.findall(r"^(\d+) +(\w+)\((.*)\n", self.text(), re.M)


@contextlib.contextmanager
def tracing(pid, path, calls, inject=None):
    need_root("to trace a process that is not dumpable")
    command = [need_program("strace"), "-qfy", "-s0", "-o", path, "-p", str(pid),
               f"-etrace={calls}", *[f"-einject={inject}"] * bool(inject)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as strace:
        try:
            wait_until(lambda: status_of(pid)["TracerPid"] == [str(strace.pid)], "strace to attach")
            yield Trace(path)
        finally:
            strace.kill()
