"""In a confined Python worker. Turns an exception into the fields of an EXCEPTION frame."""
from __future__ import annotations

import os
import traceback

_OUR_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_MAX_TEXT_LENGTH = 1 << 19


def describe(error: BaseException) -> list[bytes]:
    """The name, the message and the traceback, which has source lines and none of our frames."""
    name = type(error).__name__
    try:
        message = str(error)
    except BaseException:
        message = "<exception str() failed>"
    try:
        report = traceback.TracebackException(type(error), error, error.__traceback__)
        _drop_our_frames(report)
        text = "".join(report.format())
    except BaseException:
        text = f"{name}: {message}\n"
    return [_shorten(field).encode(errors="backslashreplace") for field in (name, message, text)]


def _drop_our_frames(first: traceback.TracebackException) -> None:
    reports = [first]
    for report in reports:
        report.stack[:] = [frame for frame in report.stack
                           if not frame.filename.startswith(_OUR_FOLDER)]
        linked = [report.__cause__, report.__context__]
        linked += getattr(report, "exceptions", None) or []  # those of a group, from Python 3.11
        reports.extend(other for other in linked if other is not None)


def _shorten(text: str) -> str:
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    half = _MAX_TEXT_LENGTH // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
