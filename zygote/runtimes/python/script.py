"""A worker. Runs code as `python main.py` would, up to and including the way it exits.

A full interpreter shutdown takes longer than most jobs. So this does the parts of it that a program
can observe, for the objects that the program made, and leaves the rest to the kill that follows.
"""

from __future__ import annotations

import _thread
import _weakref
import atexit
import builtins
import gc
import io
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from . import native
from .constants import FRAME_EXCEPTION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Generator, Optional

    Run = Generator[tuple[CodeType, dict[str, object]], Optional[BaseException], int]

FOLDER = "/sandbox"
PATH = "/sandbox/main.py"
FLUSH_FAILED = 120
# The C base of every file class: checking against the abstract one above it runs Python code.
_FILE = io.IOBase.__mro__[1]


def new_main(is_script: bool) -> None:
    main = ModuleType("__main__")
    if sys.version_info < (3, 14):  # Later ones compute it on demand, unless it is there.
        vars(main).update(__annotations__={})
    vars(main).update(__builtins__=builtins)
    if is_script:
        vars(main).update(__loader__=SourceFileLoader("__main__", PATH), __file__=PATH,
                          __cached__=None)
    sys.modules["__main__"] = main


def _exit_code(stop: SystemExit) -> int:
    if stop.code is None:
        return 0
    if isinstance(stop.code, int):
        return stop.code & 0xFF
    try:
        print(stop.code, file=sys.stderr)
    except Exception:
        pass
    return 1


def _report(error: BaseException) -> int:
    """Shows an uncaught exception, and returns the wait status that it leads to."""
    if isinstance(error, SystemExit):
        return _exit_code(error) << 8
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as stop:
        return _exit_code(stop) << 8
    except BaseException as second:
        second.__context__ = None
        second.__traceback__ = second.__traceback__ and second.__traceback__.tb_next
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(second), second, second.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(type(error), error, error.__traceback__)

    if native.owns_channel():
        try:
            from .cell_errors import describe

            native.send(FRAME_EXCEPTION, describe(error))
        except Exception:  # The code may have used up the memory or the descriptors.
            pass
    sys.last_type = sys.last_value = sys.last_traceback = None
    return int(signal.SIGINT) if isinstance(error, KeyboardInterrupt) else 1 << 8


def flush_streams() -> bool:
    flushed = True
    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            flushed = flushed and stream is not sys.stdout
    native.flush_c_streams()
    return flushed


class _Witness:
    """Lives exactly as long as the namespace that holds it."""


def _own_modules(known: int) -> list[str]:
    names = ["__main__"]
    if len(sys.modules) != known:
        for name, module in list(sys.modules.items()):
            path = type(module) is ModuleType and vars(module).get("__file__")
            if isinstance(path, str) and path.startswith(FOLDER + "/") and name != "__main__":
                names.append(name)
    return names


def release_objects(known_modules: int) -> None:
    """Lets go of the program's globals, so that finalizers run and files are flushed."""
    witnesses = []
    for name in _own_modules(known_modules):
        module = sys.modules.pop(name, None)
        if isinstance(module, ModuleType):
            vars(module)["__witness__"] = witness = _Witness()
            witnesses.append(_weakref.ref(witness))
            del witness
        del module
    gc.collect()

    # A cache or a handler in some library may still hold a namespace, or a file.
    for reference in witnesses:
        if (survivor := reference()) is not None:
            for referrer in gc.get_referrers(survivor):
                if isinstance(referrer, dict) and referrer.get("__witness__") is survivor:
                    for key in [key for key in referrer if key != "__builtins__"]:
                        referrer[key] = None
            gc.collect()
    for found in gc.get_objects():
        if issubclass(type(found), _FILE):
            try:
                found.flush()
            except Exception:
                pass


def exit_with(status: int) -> None:
    """Really exits, for a process whose end its parent or init will see."""
    if os.WIFSIGNALED(status):
        flush_streams()
        signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    native.exit_fully(os.WEXITSTATUS(status))


def _run_exit_handlers(status: int) -> None:
    if threading := sys.modules.get("threading"):
        if _thread._count() or getattr(threading, "_threading_atexits", None):
            threading._shutdown()
    atexit._run_exitfuncs()
    if _thread._count():  # Only the interpreter's own shutdown can stop daemon threads.
        exit_with(status)


def finish(status: int, known_modules: int, for_real: bool = True) -> int:
    if (_thread._count() or atexit._ncallbacks() or "threading" in sys.modules) and for_real:
        _run_exit_handlers(status)
    flushed = flush_streams()
    release_objects(known_modules)
    return status if flush_streams() and flushed else FLUSH_FAILED << 8


def run(source: bytes) -> Run:
    """Returns the wait status, with the exit path still to be taken."""
    # Tracebacks, inspect and multiprocessing read the file. With scratch full it still runs.
    native.write_source(source)
    native.open_print_buffer()
    error: BaseException | None
    try:
        code = compile(source, PATH, "exec", dont_inherit=True)
    except Exception as problem:
        error = problem.with_traceback(None)
    else:
        error = yield code, vars(sys.modules["__main__"])
    return 0 if error is None else _report(error)
