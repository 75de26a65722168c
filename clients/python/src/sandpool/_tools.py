"""Functions as host calls. They run with the caller's privileges, on arguments from a sandbox.

The daemon enforces each grant before a call gets here.
"""

from __future__ import annotations

import functools
import inspect
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Union

from ._errors import BadRequest, ToolError

_log = logging.getLogger("sandpool")


@dataclass(frozen=True)
class Tool:
    """A function, and what the code may pass to it.

    `fixed` arguments override the code's, `allow` lists an argument's permitted values, and `free`
    ones take any value. By default `free` is each named parameter that is in neither of the others.
    """
    function: Callable[..., Any]
    max_calls: int | None = None
    fixed: Mapping[str, Any] = field(default_factory=dict, repr=False)
    allow: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    free: Sequence[str] | None = None


Toolbox = dict[str, Tool]
_ToolLike = Union[Tool, Callable[..., Any]]
Tools = Union[Mapping[str, _ToolLike], Iterable[_ToolLike]]


def make_toolbox(tools: Tools) -> Toolbox:
    if isinstance(tools, Mapping):
        return {name: _as_tool(tool) for name, tool in tools.items()}
    toolbox: Toolbox = {}
    for tool in map(_as_tool, tools):
        name = getattr(tool.function, "__name__", "")
        if not name.isidentifier() or name in toolbox:
            raise BadRequest(f"{name or 'a tool'} needs a name of its own: use tools={{name: ...}}")
        toolbox[name] = tool
    return toolbox


def _as_tool(tool: _ToolLike) -> Tool:
    if isinstance(tool, Tool):
        return tool
    if not callable(tool):
        raise BadRequest(f"a tool is a function or a Tool, not a {type(tool).__name__}")
    return Tool(tool)


def grants(toolbox: Toolbox) -> dict[str, Any]:
    return {name: _grant(name, tool) for name, tool in toolbox.items()}


def _grant(name: str, tool: Tool) -> dict[str, Any]:
    free = _open_parameters(name, tool) if tool.free is None else tool.free
    return {
        "max_calls": tool.max_calls, "fixed": dict(tool.fixed), "allow": dict(tool.allow),
        "free": free,
    }


def _open_parameters(name: str, tool: Tool) -> list[str]:
    try:
        parameters = inspect.signature(tool.function).parameters
    except ValueError:
        raise BadRequest(f"the tool {name} has no signature: use Tool(..., free=[...])") from None
    # A misspelt restriction would leave the real parameter free.
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for restricted in (*tool.fixed, *tool.allow):
            if restricted not in parameters:
                raise BadRequest(f"the tool {name} has no parameter {restricted!r}")
    # What functools.partial binds still shows as a parameter, and a call could override it.
    closed = {*tool.fixed, *tool.allow}
    function = inspect.unwrap(tool.function, stop=lambda f: isinstance(f, functools.partial))
    while isinstance(function, functools.partial):
        closed.update(function.keywords)
        function = function.func
    return [
        parameter.name for parameter in parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and parameter.name not in closed
    ]


def bind(toolbox: Toolbox, request: Mapping[str, Any]) -> Callable[[], Any]:
    """The function that a `tool` request asks for, with its arguments."""
    if request["name"] not in toolbox:
        raise ToolError("the caller has no function for this tool")
    function, arguments = toolbox[request["name"]].function, json.loads(request["args"])
    try:
        inspect.signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError as error:
        raise ToolError(str(error)) from None
    except ValueError:
        pass  # No signature to check against: the call itself will tell.
    return functools.partial(function, **arguments)


def encode_answer(value: object) -> str:
    return json.dumps(value, allow_nan=False)


def explain_failure(name: str, error: Exception) -> str:
    """What the sandbox may know. The text of an unplanned exception could hold a secret."""
    if isinstance(error, ToolError):
        return str(error).encode("utf-8", "replace").decode()
    _log.error("the tool %r failed", name, exc_info=error)
    return f"the tool failed with {type(error).__name__}"
