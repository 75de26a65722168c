"""For tests that try something from inside a sandbox, and see how it ends."""
import json
import textwrap

PRELUDE = """\
import errno, json, os, socket, sys

def attempt(action, *args):
    try:
        action(*args)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "worked"

def call(name, *args):
    import ctypes
    result = getattr(ctypes.CDLL(None, use_errno=True), name)(*args)
    return errno.errorcode[ctypes.get_errno()] if result == -1 else "worked"

def tell(value):
    print(json.dumps(value))
"""


def program(code):
    return PRELUDE + textwrap.dedent(code)


def probe(client, code, **params):
    """Runs `code` with the helpers above, and returns what it passed to tell()."""
    return json.loads(client.output(program(code), **params))


def probe_lease(client, lease, code):
    result = client.call("exec", lease=lease, code=program(code))
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"] or "null")
