"""A template and its workers, before any job. Pays ahead for what every job would wait for.

After a fork each page is copied when it is first written, and those faults are most of a small
job's time. So a waiting worker runs a fixed program along the path that a real one will take.
The programs for preloaded libraries are too slow for that: throwaway forks run them, and each
worker copies the pages that most of them did.
"""

from __future__ import annotations

import collections
import gc
import marshal
import os
import sys

from . import native, script, worker
from .constants import FRAME_JOB
from .warmup_programs import COMMON, PLAIN, PYPLOT, VARIED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, Callable, Optional

    ExceptHook = Callable[[type[BaseException], BaseException, Optional[TracebackType]], Any]

SPECIALIZING_ROUNDS = 12
# What a waiting worker may spend on copies: any one, and one of the few that will be taken next.
COPY_BUDGETS_BYTES = (5 << 20, 14 << 20)

# What short programs import most. Each would take longer to import than such a program runs.
_COMMON_MODULES = (
    "bisect", "collections", "functools", "heapq", "itertools", "json", "math", "re", "string",
    "time", "typing",
)


def _job_frame(source: bytes) -> bytes:
    fields = [bytes(8)] * 7 + [source, b""]
    body = b"".join(len(field).to_bytes(4, "little") + field for field in fields)
    return len(body).to_bytes(4, "little") + FRAME_JOB.to_bytes(4, "little") + body


_REHEARSAL = _job_frame(PLAIN)


def exercise(source: bytes, rounds: int) -> bool:
    """Lets a library finish its lazy imports, and the interpreter specialize its code."""
    try:
        code = compile(source, "<warm-up>", "exec", dont_inherit=True)
        for _ in range(rounds):
            exec(code, {"print": lambda *values: [str(value) for value in values]})
    except Exception:  # Some version that this program does not suit: its jobs are only slower.
        return False
    return True


def prepare_template(varied_rounds: int = 2) -> tuple[list[bytes], list[bytes]]:
    """Returns those of the common programs that work here, and of the varied ones."""
    for name in _COMMON_MODULES:
        __import__(name)
    if "matplotlib.pyplot" in sys.modules:
        exercise(PYPLOT, 1)
    varied = [source for source in VARIED
              if "pandas" in sys.modules and exercise(source, varied_rounds)]
    return [source for name, source in COMMON
            if name in sys.modules and exercise(source, SPECIALIZING_ROUNDS)], varied


def _in_a_fork(work: Callable[[], bytes]) -> bytes:
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            outcome = work()
            with open(writer, "wb") as pipe:
                pipe.write(outcome)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answer:
        outcome = answer.read()
    os.waitpid(child, 0)
    return outcome


def _choose_pages(programs: list[bytes]) -> bytes:
    def record() -> bytes:
        exercise(source, 1)
        gc.collect()
        return native.record_pages()

    records = []
    for source in programs:
        records.append(_in_a_fork(record))
    uses = collections.Counter(page for pages in records for page in memoryview(pages).cast("Q"))
    copied = [page for page, _ in uses.most_common() if page & 1]
    mapped = [page for page in uses if not page & 1]
    plans = [sorted(copied[:budget // os.sysconf("SC_PAGESIZE")] + mapped)
             for budget in COPY_BUDGETS_BYTES]
    return marshal.dumps([b"".join(page.to_bytes(8, sys.byteorder) for page in plan)
                          for plan in plans])


def plan_pages(programs: list[bytes]) -> list[bytes]:
    """A plan for each budget. Worked out in a fork, so that the heap stays as it was recorded."""
    outcome = _in_a_fork(lambda: _choose_pages(programs)) if programs else b""
    return list(marshal.loads(outcome)) if outcome else [b""] * len(COPY_BUDGETS_BYTES)


def rehearse() -> native.Programs:
    """Leaves no output, file or global behind."""
    output = os.dup(1)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    script.new_main(is_script=True)
    native.reserve_source()
    yield from worker.run_once(native.parse(_REHEARSAL), len(sys.modules), nowhere)
    native.close_print_buffer()
    os.unlink(script.PATH)
    os.dup2(output, 1)
    os.close(output)
    os.close(nowhere)
