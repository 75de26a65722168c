"""Runs the real `sandpool` command as a user would: from a script, or at a terminal."""
import contextlib
import os
import pty
import select
import signal
import socket
import subprocess
import threading

import msgpack

from harness import PATIENCE, SANDPOOL, need_no_system_daemon, need_program, need_root, wait_until


def sandpool(*args, env=None, input=b"", wrapper=(), **options):
    return subprocess.run([*wrapper, SANDPOOL, *args], env=env, input=input, capture_output=True,
                          timeout=4 * PATIENCE, **options)


@contextlib.contextmanager
def running(*args, **options):
    """A command that goes on beside the test, and does not outlive it."""
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
               **options}
    with subprocess.Popen([SANDPOOL, *args], preexec_fn=_heed_ctrl_c, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _heed_ctrl_c():
    """A shell starts background jobs, which the tests may be, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Output:
    """What has come from a descriptor so far."""

    def __init__(self, fd):
        self.fd, self.seen, self._searched = fd, b"", 0

    def _read(self):
        with contextlib.suppress(OSError):  # a terminal's end is EIO
            while select.select([self.fd], [], [], 0)[0] and (data := os.read(self.fd, 65536)):
                self.seen += data

    def expect(self, text):
        """Waits for `text` to come after what was last expected."""
        try:
            wait_until(lambda: self._read() or text in self.seen[self._searched:], repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}, and saw {self.seen!r}") from None
        self._searched = self.seen.index(text, self._searched) + len(text)

    def type(self, keys):
        os.write(self.fd, keys)


@contextlib.contextmanager
def at_terminal(*args, **options):
    """Gives (process, Output) of a command that has a terminal of its own."""
    ours, theirs = pty.openpty()
    command = [need_program("setsid"), "--ctty", SANDPOOL, *args]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs,
                          preexec_fn=_heed_ctrl_c, **options) as process:
        try:
            yield process, Output(ours)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def after_mounts(script):
    """A wrapper that first runs `script` in a mount namespace that nothing else shares."""
    need_root("to make a mount namespace")
    return [need_program("unshare"), "--mount", "--propagation", "private", "sh", "-ec",
            f'{script}\nexec "$@"', "sh"]


def without_daemon(folder):
    """An environment in which a client starts a private daemon, with its files in `folder`."""
    need_no_system_daemon()
    env = {name: value for name, value in os.environ.items() if not name.startswith("SANDPOOL_")}
    return {**env, "XDG_STATE_HOME": str(folder / "state"), "XDG_RUNTIME_DIR": str(folder)}


@contextlib.contextmanager
def serving_once(path, serve):
    """Calls `serve(peer, requests)` in a thread for the first client. Yields the flag for it."""
    def accept():
        with listener.accept()[0] as peer:
            serve(peer, msgpack.Unpacker(peer.makefile("rb", buffering=0)))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(PATIENCE)
        thread = threading.Thread(target=accept)
        thread.start()
        yield ("--socket", path)
        thread.join()


def mock_daemon(path, result):
    """Answers one request with what the real daemon would never say: `result`, or raw bytes."""
    def serve(peer, requests):
        request = next(requests)
        peer.sendall(result if isinstance(result, bytes)
                     else msgpack.packb([1, request[1], None, result]))

    return serving_once(path, serve)
