"""A template and its workers, before any job. Pays ahead for what every job would wait for.

After a fork each page is copied when it is first written, and those faults are most of a small
job's time. So a waiting worker runs a fixed program along the path that a real one will take.
The programs for preloaded libraries are too slow for that: throwaway forks run them, and each
worker copies the pages that most of them did.
"""

from __future__ import annotations

import collections
import gc
import os
import sys

from . import native, script, worker
from .constants import FRAME_JOB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, Callable, Optional

    ExceptHook = Callable[[type[BaseException], BaseException, Optional[TracebackType]], Any]

SPECIALIZING_ROUNDS = 12
# What each waiting worker may spend on copies. Past this, few jobs need the pages.
COPY_BUDGET_BYTES = 5 << 20

# What short programs import most. Each would take longer to import than such a program runs.
_COMMON_MODULES = (
    "bisect", "collections", "functools", "heapq", "itertools", "json", "math", "re", "string",
    "time", "typing",
)

_PLAIN = b'''
import sys

class Point:
    def __init__(self, x):
        self.x = x

def scale(points, by=2.5):
    return {f"p{p.x}": p.x * by for p in points if p.x % 2}

rows = sorted(scale([Point(n) for n in range(6)]).items())
for name, value in rows:
    print(name.upper(), value, len(rows), sum((1, 2)))
try:
    print(", ".join(map(str, rows)), [rows[0]], {3}, "%d" % 4)
finally:
    del rows
'''

_NUMPY = b'''
import numpy
grid = numpy.arange(12.0).reshape(3, 4)
print(grid @ grid.T, numpy.sort(grid[grid > 2]).mean(), numpy.array([3, 1]).sum())
'''

_TRIPS = b'''
import pandas
trips = pandas.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "km": [4, 7, 2], "fare": [9.5, 3, 6]})
'''
_GROUPING = _TRIPS + b'''
print(trips.groupby("city")["km"].sum(), trips[trips.km > 2].fare.mean())
'''
_JOINING = _TRIPS + b'''
rates = pandas.DataFrame({"city": ["Lima", "Oslo"], "tax": [18, 25]})
print(trips.merge(rates, on="city").sort_values("km"))
'''
_READING = b'''
import io, pandas
trips = pandas.read_csv(io.StringIO("city,km,fare\\nOslo,4,9.5\\nLima,7,3.0\\nOslo,2,6.5\\n"))
print(trips.describe().loc["max"].to_dict())
'''

# No pages are copied for these. A job that does the same finds the imports and caches ready.
_OTHER_PANDAS = [_TRIPS + source for source in (b'''
trips["when"] = pandas.to_datetime(["2021-03-01", "2021-03-09", "2021-04-02"])
print(trips.when.dt.year, trips.set_index("when").km.resample("W").sum().cumsum().shift().diff())
print(pandas.date_range("2021-03-01", "2021-03-04") + pandas.Timedelta(days=1))
''', b'''
print(trips.groupby(["city", "km"]).agg({"fare": ["min", "mean"]}).unstack().reset_index())
print(pandas.crosstab(trips.city, trips.km), trips.melt("city"), trips.km.rolling(2).mean())
''', b'''
both = pandas.concat([trips, trips]).dropna().drop_duplicates().rename(columns=str.title)
print(both.apply(lambda row: row.Km * 2, axis=1).astype(float).fillna(0), both.head().iloc[0])
print(trips.city.str.lower().value_counts(), trips.city.isin(["Oslo"]))
print(trips[["km", "fare"]].corr(), trips.to_csv(index=False), trips.to_json())
''')]

# Too slow to repeat in each worker, but it loads fonts and lazy modules for them all.
_PYPLOT = b'''
import io, matplotlib.pyplot as pyplot
figure, axes = pyplot.subplots(figsize=(2, 2))
axes.plot([1, 3, 2], label="a")
axes.legend()
figure.savefig(io.BytesIO(), format="png")
pyplot.close(figure)
import matplotlib.font_manager as fonts
fonts._get_font.cache_clear()  # or each worker would close these files itself
'''

_LIBRARIES = (("pandas", _GROUPING), ("pandas", _JOINING), ("pandas", _READING), ("numpy", _NUMPY))


def _job_frame(source: bytes) -> bytes:
    fields = [bytes(8)] * 7 + [source, b""]
    body = b"".join(len(field).to_bytes(4, "little") + field for field in fields)
    return len(body).to_bytes(4, "little") + FRAME_JOB.to_bytes(4, "little") + body


_REHEARSAL = _job_frame(_PLAIN)


def exercise(source: bytes, rounds: int) -> bool:
    """Lets a library finish its lazy imports, and the interpreter specialize its code."""
    try:
        code = compile(source, "<warm-up>", "exec", dont_inherit=True)
        for _ in range(rounds):
            exec(code, {"print": lambda *values: [str(value) for value in values]})
    except Exception:  # Some version that this program does not suit: its jobs are only slower.
        return False
    return True


def prepare_template() -> list[bytes]:
    """Returns the library programs that work here."""
    for name in _COMMON_MODULES:
        __import__(name)
    if "matplotlib.pyplot" in sys.modules:
        exercise(_PYPLOT, 1)
    for source in _OTHER_PANDAS if "pandas" in sys.modules else ():
        exercise(source, 2)
    return [source for name, source in _LIBRARIES
            if name in sys.modules and exercise(source, SPECIALIZING_ROUNDS)]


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
    chosen = copied[:COPY_BUDGET_BYTES // os.sysconf("SC_PAGESIZE")]
    chosen += [page for page in uses if not page & 1]
    return b"".join(page.to_bytes(8, sys.byteorder) for page in sorted(chosen))


def plan_pages(programs: list[bytes]) -> bytes:
    """Worked out in a fork, so that the template's heap stays as it was recorded."""
    return _in_a_fork(lambda: _choose_pages(programs)) if programs else b""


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
