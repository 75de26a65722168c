"""A worker of a lease with `recover`. Keeps a copy of itself from before each job: see spare.c.

Every call that makes a spare returns a second time, in the heir, if the worker ends.
"""
from __future__ import annotations

import _thread
import sys

from . import native, spare_heir
from .constants import FRAME_SPARE

_is_wanted = False


def prepare() -> None:
    """Answers a JOB_SPARE, which comes before each job that needs one."""
    global _is_wanted
    _is_wanted = True
    if (_thread._count() or not native.spare_exists()) and _make():
        return  # whoever asked has been told of the worker's end
    native.send(FRAME_SPARE, [number.to_bytes(8, "little") for number in native.spare_rank()])


def renew() -> None:
    """After a job. Threads go on changing variables, so with them it waits for the next."""
    global _is_wanted
    if _is_wanted:
        _is_wanted = False
        if native.spare_retire() and not _thread._count():
            _make()


def _make() -> bool:
    """Returns whether this is now the heir."""
    random = sys.modules.get("random")
    generator = getattr(random, "_inst", None)
    drawn = generator and generator.getstate()
    threads = list(getattr(sys.modules.get("threading"), "_active", {}).values())
    losses = native.spare_make()
    if losses is None:
        return False
    if generator:
        generator.setstate(drawn)  # a fork's hook reseeds it
    _take_over(threads, losses)
    return True


def _take_over(threads: list[object], losses: tuple[int, bool, bytes]) -> None:
    native.claim_channel()
    native.listen()
    native.spare_report(spare_heir.describe(threads, *losses))
    spare_heir.repair(had_threads=losses[0] > 0)
    native.spare_await_release()
