"""A template or a worker, from the interpreter's start until it waits for a job.

It trusts the operator's `preload`. No job has been seen when any of this runs.
"""

from __future__ import annotations

import gc
import os
import sys
from types import MethodType

from . import cell, inherited, kept, native, randomness, warmup, worker
from .constants import MAKE_HURRY, MAKE_NEXT, MAKE_WITH_TREE, TEMPLATE_FD


class _Detach(BaseException):
    """Unwinds every frame of ours, so that the interpreter calls sys.excepthook from none."""


def _renew_descriptors() -> None:
    while kept.first_in_child:
        kept.first_in_child.pop()()


def _load(preload: str) -> None:
    del sys.path[0]
    for name in filter(None, preload.split(",")):
        try:
            __import__(name)
        except BaseException as error:
            inherited.refuse(f"cannot preload {name}: {type(error).__name__}: {error}. "
                             f"Install it for {sys.executable}, or correct `preload`")


def _serve_as_template() -> native.Programs:
    """Returns in each worker."""
    del os.environ["LD_BIND_NOW"]
    common, varied = warmup.prepare_template()
    cell.prepare()
    gc.collect()
    kept.generators = randomness.find_generators()
    legacy = inherited.Legacy(ours=TEMPLATE_FD)
    inherited.refuse_what_forks_would_share()
    # Frozen objects are never visited, so no collection in a worker copies their pages.
    gc.freeze()
    for _ in range(warmup.SPECIALIZING_ROUNDS):
        yield from warmup.rehearse()
    gc.freeze()
    native.arrange_pages()
    few_pages, many_pages = warmup.plan_pages(common + varied)
    kept.first_in_child.append(legacy.renew)
    os.write(TEMPLATE_FD, sys.version.split()[0].encode())

    flags = native.fork_workers()
    has_time = not flags & MAKE_HURRY
    if has_time:
        native.populate_pages(many_pages if flags & MAKE_NEXT else few_pages)
    randomness.reseed(kept.generators)
    if has_time and not flags & MAKE_WITH_TREE:  # It would replace the snapshot's main.py.
        yield from warmup.rehearse()


def _serve(role: str, excepthook: warmup.ExceptHook) -> native.Programs:
    sys.excepthook = excepthook
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    worker.prepare()
    if role == "template":
        yield from _serve_as_template()
    elif role == "staged":
        from . import staged

        staged.prepare()
        yield from warmup.rehearse()
    else:
        cell.prepare()
    yield from worker.serve(is_successor=role == "successor")


def main(role: str, preload: str) -> None:
    # Fork hooks run in this order, and those of preloaded modules may use their open files.
    os.register_at_fork(after_in_child=_renew_descriptors)
    _load(preload)
    sys.excepthook = MethodType(native.drive, _serve(role, sys.excepthook))
    raise _Detach
