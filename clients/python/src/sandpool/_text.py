"""Fits a sandbox's text, which is hostile, into a short plain message. Pure."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _plain(text: str) -> str:
    text = _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\ufffd", text).rstrip("\n")


def _cut(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    mark = f"\n[... cut from {len(text)} characters ...]\n"
    kept = room - len(mark)
    if kept < 2:
        return text[:room]
    return text[:kept - kept // 2] + mark + text[-(kept // 2):]


def fit_sections(sections: list[tuple[str, str]], max_chars: int) -> str:
    """Joins (title, body) pairs. Short bodies stay whole, and long ones share what is left."""
    parts = [
        f"[{title}]\n{plain}" if title else plain
        for title, body in sections if (plain := _plain(body))
    ]
    room = max(max_chars - (len(parts) - 1), 0)
    shortest_first = sorted(range(len(parts)), key=lambda index: len(parts[index]))
    for done, index in enumerate(shortest_first):
        parts[index] = _cut(parts[index], room // (len(parts) - done))
        room -= len(parts[index])
    return "\n".join(filter(None, parts))
