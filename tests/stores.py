"""What tests of the store share: its folder, and strace on its process."""
import os
from pathlib import Path

from harness import wait_until
from harness.tracing import tracing
from leases import Lease

MIB = 1 << 20


def settings(more=""):
    return f"[pool.shell]\nwarm = 1\n[server]\ndefault_pools = no\ndrain = 0s\n{more}\n"


def prepared(client, text="kept", mib=0, **params):
    """A shell's lease with `text` in a file and in a variable, and so many MiB of other files."""
    lease = Lease(client, "shell", **params)
    lease.ok(f"word={text}; echo {text} >file" + f"; head -c {mib}M /dev/zero >big" * bool(mib))
    return lease


def take(lease, **params):
    return lease.call("snapshot", **params)["snapshot"]


def holds(client, snapshot):
    """The text in a snapshot of `prepared`, which must be in both of its parts."""
    first, second = client.output("cat file; echo $word", snapshot=snapshot, mode="cell").split()
    assert first == second
    return first


def listed(client, **params):
    return [entry["snapshot"] for entry in client.call("snapshots", **params)["snapshots"]]


def folder_of(daemon):
    """By way of the daemon's own mounts."""
    return Path(f"/proc/{daemon.process.pid}/root{daemon.state_dir}/snapshots")


def wait_for_folders(daemon, ids):
    wait_until(lambda: sorted(os.listdir(folder_of(daemon))) == sorted(ids),
               f"the store to hold just {ids}")


def restart(daemon):
    daemon.stop()
    return daemon.start().connect()


def traced(daemon, calls, inject=None):
    """Runs strace on the store. Its `when=N` counts within a thread, and so within a request."""
    store = daemon.pid("store")
    wait_until(lambda: os.listdir(f"/proc/{store}/task") == [str(store)], "the store to be idle")
    return tracing(store, daemon.folder / "trace", calls, inject)
