"""What the daemon's replies become. Pure; their content is a sandbox's own claim."""

from __future__ import annotations

import codecs
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Union

from ._errors import SandpoolError, error_from_wire
from ._text import fit_sections

Fields = dict[str, Any]
# By MIME type. Images are bytes, the rest text.
Display = dict[str, Union[str, bytes]]

_LIMIT_KEYS = {"wall": "wall_ms", "cpu": "cpu_ms", "memory": "memory_bytes", "pids": "pids",
               "scratch": "scratch_bytes", "output": "output_bytes", "flood": "flood_bytes"}
_RECOVERIES = {
    "files": "the interpreter was replaced: its variables are lost, and the files are kept",
    "variables": "the interpreter was replaced: its variables are as before the cell",
}


@functools.lru_cache(maxsize=64)
def _log_once(warning: str) -> None:
    logging.getLogger("sandpool").warning("sandpool: %s", warning)


def take_warnings(reply: Fields) -> list[str]:
    warnings: list[str] = reply.get("warnings", [])
    for warning in warnings:
        _log_once(warning)
    return warnings


def decode_path(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


@dataclass(frozen=True)
class File:
    """A file of a job. In `path`, bytes that are not UTF-8 are surrogate escapes."""
    path: str
    data: bytes
    executable: bool = False


@dataclass(frozen=True)
class Entry:
    """A name in a folder. `type` is "file", "dir", "link" or "other"."""
    name: str
    type: str
    size: int


@dataclass(frozen=True)
class Stat:
    """`type` is as an Entry's. `modified` is in seconds since 1970, and `target` is a link's."""
    type: str
    size: int
    mode: int
    modified: float
    target: str | None


@dataclass(frozen=True)
class LeaseInfo:
    """A lease in a listing. `lease` is its id, if it is `listed`. Times are seconds since 1970."""
    lease: str | None = field(repr=False)
    sandbox: str
    host: str
    pool: str
    tenant: str | None
    labels: dict[str, str]
    detach: bool
    limits: dict[str, float]
    busy: bool
    created: float
    used: float
    expires: float
    idle_ms: int
    paused: bool = False
    pauses: float | None = None
    usage: dict[str, int | None] | None = None


class Leases(list[LeaseInfo]):
    """`unanswered` has the `host` and a `message` for each host of a fleet that is missing."""
    unanswered: list[Fields]


@dataclass(frozen=True)
class Snapshot:
    """One that was just taken. `memory` says whether it has the variables as well as the files."""
    id: str
    name: str | None
    memory: bool
    size_bytes: int
    left_out: list[str]


@dataclass(frozen=True)
class SnapshotInfo:
    """A snapshot in a listing. Times are seconds since 1970."""
    id: str
    name: str | None
    memory: bool
    size_bytes: int
    pool: str
    created: float
    expires: float | None
    labels: dict[str, str]
    tenant: str | None


class Snapshots(list[SnapshotInfo]):
    """`unanswered` is as that of Leases."""
    unanswered: list[Fields]


@dataclass(frozen=True)
class Ended:
    """How many leases were ended. Those of the hosts in `unanswered` may go on."""
    ended: int
    unanswered: list[Fields]


def take_unanswered(reply: Fields) -> list[Fields]:
    hosts: list[Fields] = reply.get("unanswered", [])
    for one in hosts:
        logging.getLogger("sandpool").warning(
            "sandpool: the host %r did not answer: %s", one["host"], one["message"])
    return hosts


@dataclass(frozen=True)
class Expiry:
    """When a lease ends: at `expires`, in seconds since 1970, or after `idle_ms` unused."""
    expires: float
    idle_ms: int


@dataclass(frozen=True)
class Raised:
    """The exception that the code did not catch."""
    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Usage:
    queue_us: int
    wall_us: int
    cpu_us: int
    memory_peak_bytes: int | None


@dataclass(frozen=True)
class Hello:
    protocol: int
    version: str
    host: str
    pools: list[str]
    features: list[str]


@dataclass(frozen=True)
class Output:
    """A piece of output. `text` never splits a character; `index` is the input of a batch.

    `dropped` counts a process's bytes that were lost just before `data`. `text` says so too.
    """
    stream: str
    data: bytes
    text: str
    index: int | None
    dropped: int = 0


@dataclass(frozen=True)
class Shown:
    """A display, as it was made. With `update`, it replaces the earlier ones that have its `id`.

    With `clear`, it has no forms, and asks that the job's output so far be hidden. `metadata` is
    JSON, such as an image's width. `index` is the input of a batch.
    """
    forms: Display
    id: str | None = None
    update: bool = False
    clear: bool = False
    metadata: str | None = None
    index: int | None = None


def parse_shown(fields: Fields, forms: Display) -> Shown:
    return Shown(forms, fields.get("id"), fields.get("update", False), fields.get("clear", False),
                 fields.get("metadata"), fields.get("index"))


@dataclass
class Result:
    """How a job ended, and what it made. `alive` is None outside a lease.

    `recovered` is "variables" or "files" if the lease's interpreter was replaced, and says what was
    kept. `limits` has the value of each limit in `limits_hit`, under its key. `left_out` names
    what the lease lost since its last job, in a pause that nobody asked for.
    """
    status: str
    exit_code: int | None
    signal: int | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    stdout_dropped: int
    stderr_dropped: int
    exception: Raised | None
    value: Display | None
    displays: list[Display]
    files: list[File]
    limits_hit: list[str]
    usage: Usage
    run: str
    sandbox: str
    host: str
    warm: bool
    isolation: str
    alive: bool | None
    recovered: str | None = None
    limits: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    _order: list[Fields] | None = field(default=None, repr=False, compare=False)

    @property
    def outputs(self) -> list[Output | Shown]:
        """The printed text and the displays, in the order in which they were made."""
        order = self._order or [{"stdout": self.stdout_bytes}, {"stderr": self.stderr_bytes},
                                *({"display": index} for index in range(len(self.displays)))]
        found: list[Output | Shown] = []
        decoder = OutputDecoder()
        for entry in order:
            stream = "stdout" if "stdout" in entry else "stderr"
            if stream not in entry:
                forms = self.displays[entry["display"]] if "display" in entry else {}
                found.append(parse_shown(entry, forms))
            elif entry[stream]:
                found.append(decoder.decode({"stream": stream, "data": entry[stream]}))
        return [*found, *decoder.finish()]

    @property
    def ok(self) -> bool:
        return self.status == "exited" and self.exit_code == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode("utf-8", "replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode("utf-8", "replace")

    def to_text(self, max_chars: int = 4000) -> str:
        """The result for a model to read: at most `max_chars`, with long parts cut mid-way."""
        raised = self.exception
        error = (raised.traceback or f"{raised.name}: {raised.message}") if raised else ""
        return fit_sections([
            ("", self._verdict()),
            ("stdout", self.stdout),
            ("stderr", self.stderr),
            ("exception", "" if error.strip() in self.stderr else error),
            ("value", _describe(self.value) if self.value else ""),
            ("displays", "\n".join(map(_describe, self.displays))),
            ("files", "\n".join(f"{file.path} ({len(file.data)} bytes)" for file in self.files)),
        ], max_chars)

    def _verdict(self) -> str:
        parts = [f"exit code {self.exit_code}" if self.status == "exited" else self.status]
        if self.status == "signaled":
            parts.append(f"signal {self.signal}")
        if self.limits_hit:
            parts.append("limits hit: " + ", ".join(map(self._describe_limit, self.limits_hit)))
        if self.alive is False:
            parts.append("the sandbox's state is lost")
        if self.recovered:
            parts.append(_RECOVERIES.get(self.recovered, f"recovered: {self.recovered}"))
        if self.left_out:
            parts.append("the lease was paused or recovered, which left out: "
                         + ", ".join(self.left_out))
        return "; ".join(parts + self.warnings)

    def _describe_limit(self, name: str) -> str:
        key = _LIMIT_KEYS.get(name)
        if key is None:
            return name
        return f"{name} (raise {key}{f' from {self.limits[key]}' if key in self.limits else ''})"


@dataclass(frozen=True)
class Batch:
    """`results` has an entry for each input: a result, an error, or None if it was skipped."""
    build: Result | None
    results: list[Result | SandpoolError | None]


def _describe(display: Display) -> str:
    for kind, data in display.items():
        if isinstance(data, bytes):
            return f"<{kind}, {len(data)} bytes>"
    return str(display.get("text/plain", f"<{', '.join(display)}>"))


def parse_result(reply: Fields) -> Result:
    """In the order of Result's fields: so many keywords would slow every job down."""
    get, raised, usage = reply.get, reply.get("exception"), reply["usage"]
    return Result(
        reply["status"], get("exit_code"), get("signal"), reply["stdout"], reply["stderr"],
        reply["stdout_dropped"], reply["stderr_dropped"],
        raised and Raised(raised["name"], raised["message"], raised["traceback"]),
        get("value"), reply["displays"],
        reply["files"] and [
            File(decode_path(f["path"]), f["data"], f["executable"]) for f in reply["files"]],
        reply["limits_hit"],
        Usage(usage["queue_us"], usage["wall_us"], usage["cpu_us"], usage.get("memory_peak_bytes")),
        reply["run"], reply["sandbox"], reply["host"], reply["warm"], reply["isolation"],
        get("alive"), get("recovered"), get("limits", {}),
        take_warnings(reply) if "warnings" in reply else [], get("left_out") or [], get("outputs"))


def parse_batch(reply: Fields) -> Batch:
    def parse_entry(entry: Fields | None) -> Result | SandpoolError | None:
        if entry is None:
            return None
        return error_from_wire(entry["error"]) if entry.get("error") else parse_result(entry)

    build = reply.get("build")
    return Batch(build and parse_result(build), [parse_entry(entry) for entry in reply["results"]])


class OutputDecoder:
    """Decodes one request's output, keeping each stream's unfinished character for later."""

    def __init__(self) -> None:
        self._decoders: dict[tuple[str, int | None], codecs.IncrementalDecoder] = {}

    def decode(self, fields: Fields, final: bool = False) -> Output:
        stream, index = key = fields["stream"], fields.get("index")
        if key not in self._decoders:
            self._decoders[key] = codecs.getincrementaldecoder("utf-8")("replace")
        decoder, dropped, gap = self._decoders[key], fields.get("dropped", 0), ""
        if dropped:
            gap = f"{decoder.decode(b'', final=True)}\n[... {dropped} bytes dropped ...]\n"
        text = gap + decoder.decode(fields["data"], final)
        return Output(stream, fields["data"], text, index, dropped)

    def finish(self) -> Iterator[Output]:
        for (stream, index), decoder in self._decoders.items():
            if text := decoder.decode(b"", final=True):
                yield Output(stream, b"", text, index)
