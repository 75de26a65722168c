"""One cell's output as Jupyter's messages, in the order in which it was made."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable

from .._results import Display, Fields, Output, Shown
from ._forms import METADATA_TYPE, make_bundle, parse_object

# Output comes in small pieces, and Jupyter drops messages that come too fast. So text is held.
_HOLD_SECONDS = 0.1
_MAX_HELD_CHARACTERS = 1 << 20
# nbconvert writes a display to the path in these, wherever that leads.
_PATH_KEYS = ("filename", "filenames")


class Publisher:
    def __init__(self, send: Callable[[str, Fields], object], trust_scripts: bool) -> None:
        self._send = send
        self._trust_scripts = trust_scripts
        self._held: dict[str, list[str]] = {}
        self._held_characters = 0
        self._timer: asyncio.TimerHandle | None = None

    def write(self, output: Output) -> None:
        if not output.text:
            return
        self._held.setdefault(output.stream, []).append(output.text)
        self._held_characters += len(output.text)
        if self._held_characters > _MAX_HELD_CHARACTERS:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._held_characters, self._timer = self._held, {}, 0, None
        for stream, pieces in held.items():
            self._send("stream", {"name": stream, "text": "".join(pieces)})

    def send(self, kind: str, content: Fields) -> None:
        self.flush()
        self._send(kind, content)

    def tell(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.send("stream", {"name": "stderr", "text": f"sandpool: {note}.\n"})

    def show(self, shown: Shown) -> None:
        metadata = self._metadata(shown.metadata)
        if shown.clear:
            self.send("clear_output", {"wait": metadata.get("wait") is True})
            return
        self.send("update_display_data" if shown.update and shown.id else "display_data",
                  {"data": self._bundle(shown.forms), "metadata": metadata,
                   "transient": {"display_id": shown.id} if shown.id else {}})

    def describe_value(self, value: Display) -> Fields:
        forms = dict(value)
        metadata = self._metadata(forms.pop(METADATA_TYPE, None))
        return {"data": self._bundle(forms), "metadata": metadata}

    def _metadata(self, text: str | bytes | None) -> Fields:
        metadata = parse_object(text)
        for key in _PATH_KEYS:
            if metadata.pop(key, None) is not None:
                self.tell([f"a display's {key} was left out: it would name a host's file"])
        return metadata

    def _bundle(self, forms: Display) -> Fields:
        bundle, notes = make_bundle(forms, self._trust_scripts)
        self.tell(notes)
        return bundle
