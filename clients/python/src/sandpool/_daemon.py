"""Finds the daemon, or starts a private one with the caller's privileges."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress

from ._errors import Unavailable

SYSTEM_SOCKET = "/run/sandpool/sandpool.sock"
SYSTEM_SETTINGS = "/etc/sandpool/sandpool.ini"
_START_SECONDS = 30
_STOP_SECONDS = 10
_LOG_TAIL_BYTES = 2000
# A socket's path holds 107 bytes, and ours adds 32 to its parent's.
_MAX_PARENT_BYTES = 75


def _may_exist(path: str) -> bool:
    """A path that we may not look at counts: not seeing a policy is no reason to avoid it."""
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, (FileNotFoundError, NotADirectoryError))
    return True


def _user_socket() -> str:
    runtime, state = os.getenv("XDG_RUNTIME_DIR", ""), os.getenv("XDG_STATE_HOME", "")
    for folder in (runtime, state):
        if folder.startswith("/"):
            return f"{folder}/sandpool/sandpool.sock"
    return os.path.expanduser("~/.local/state/sandpool/sandpool.sock")


def find_socket() -> str | None:
    """The socket to use when the caller names none, or None if the host has no daemon."""
    if named := os.getenv("SANDPOOL_SOCKET"):
        return named
    if _may_exist(SYSTEM_SOCKET) or _may_exist(SYSTEM_SETTINGS):
        return SYSTEM_SOCKET
    if os.geteuid() != 0 and os.path.exists(own := _user_socket()):
        return own
    return None


class PrivateDaemon:
    """A daemon that ends when its lifeline closes, however this process ends."""

    def __init__(self) -> None:
        program = os.getenv("SANDPOOL_BIN") or "sandpool"
        parent = tempfile.gettempdir()
        self._folder = tempfile.mkdtemp(
            prefix="sandpool-",
            dir=parent if len(os.fsencode(parent)) <= _MAX_PARENT_BYTES else "/tmp")
        self.socket = f"{self._folder}/sandpool.sock"
        self._log = tempfile.TemporaryFile(dir=self._folder)
        self._lifeline, theirs = socket.socketpair()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            with theirs:
                self._spawn(program, theirs.fileno())
            self._await_listening()
        except BaseException:
            self.stop()
            raise

    def _spawn(self, program: str, lifeline: int) -> None:
        try:
            # A session of its own, so that Ctrl-C cancels a job and spares the daemon.
            self._process = subprocess.Popen(
                [program, "serve", "--socket", self.socket, "--private", str(lifeline)],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=self._log,
                pass_fds=[lifeline], start_new_session=True)
        except OSError as error:
            raise Unavailable(
                f"no daemon is running, and {program} cannot be started ({error.strerror}): put "
                "sandpool on PATH, or set SANDPOOL_BIN or SANDPOOL_SOCKET") from None

    def _await_listening(self) -> None:
        self._lifeline.settimeout(_START_SECONDS)
        with suppress(socket.timeout):
            if self._lifeline.recv(1):
                return
        raise Unavailable(f"the private daemon did not start{self.last_words()}")

    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def last_words(self) -> str:
        """The end of its error log, as a suffix for a message."""
        with suppress(ValueError):  # Stopped meanwhile.
            start = max(os.fstat(self._log.fileno()).st_size - _LOG_TAIL_BYTES, 0)
            if tail := os.pread(self._log.fileno(), _LOG_TAIL_BYTES, start).strip():
                return f" (it said: {tail.decode('utf-8', 'replace')})"
        return ""

    def stop(self) -> None:
        self.disown()
        if self._process:
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def disown(self) -> None:
        self._lifeline.close()
        self._log.close()
