"""Run untrusted code in warm, single-use sandboxes.

This package runs in the caller's process, with the caller's privileges. It trusts the daemon, and
nothing that comes from a sandbox: output, files and the arguments of host calls.
"""

from ._async import AsyncClient, AsyncLease, AsyncStream
from ._errors import (
    BadRequest, Busy, Cancelled, Denied, Draining, Lost, NotFound, OverLimit, SandpoolError,
    TooLarge, ToolError, Unavailable, UnknownLease, UnknownMethod, UnknownPool,
)
from ._fetch import fetch_tool
from ._operations import Input, Limits
from ._results import Batch, Entry, File, Hello, Output, Raised, Result, Usage
from ._sync import Client, Lease, Stream
from ._tools import Tool

__all__ = [
    "AsyncClient", "AsyncLease", "AsyncStream", "BadRequest", "Batch", "Busy", "Cancelled",
    "Client", "Denied", "Draining", "Entry", "File", "Hello", "Input", "Lease", "Limits", "Lost",
    "NotFound", "Output", "OverLimit", "Raised", "Result", "SandpoolError", "Stream", "TooLarge",
    "Tool", "ToolError", "Unavailable", "UnknownLease", "UnknownMethod", "UnknownPool", "Usage",
    "fetch_tool",
]
