"""The host's cgroups, as far as tests need them."""
import os
import tempfile
from pathlib import Path

# A v2 cgroup with no process of its own, in which the harness may make one for each daemon.
PARENT = os.environ.get("SANDPOOL_TEST_CGROUP")


def delegate():
    """A new cgroup for one daemon to divide, or None where the daemon finds its own."""
    if not PARENT:
        return None
    folder = Path(tempfile.mkdtemp(prefix="daemon-", dir=PARENT))
    folder.chmod(0o755)
    return folder


def wrapper_into(cgroup):
    """An argv that joins `cgroup` and executes what follows it."""
    return ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', cgroup] if cgroup else []
