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


def _folders_of(pid):
    """The process's cgroup folder in each hierarchy."""
    root = Path("/sys/fs/cgroup")
    try:
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    except OSError:
        return {}
    return {controllers: root / controllers.removeprefix("name=") / path.lstrip("/")
            for _, controllers, path in (line.split(":", 2) for line in lines)}


def made_for(pids):
    """Every cgroup in the trees, beneath this process's own cgroup, that hold any of `pids`."""
    own = _folders_of("self")
    tops = set()
    for pid in pids:
        for hierarchy, folder in _folders_of(pid).items():
            # Under systemd, a daemon's tree is beside our cgroup instead.
            lineage = [folder, *folder.parents]
            tops.update([step for step in lineage if not own[hierarchy].is_relative_to(step)][-1:])
    return sorted(Path(folder) for top in tops for folder, _, _ in os.walk(top))


def kernel_count():
    """How many cgroups the kernel holds in its fullest hierarchy, dying ones included."""
    stat = Path("/sys/fs/cgroup/cgroup.stat")
    if stat.exists():
        fields = dict(line.split() for line in stat.read_text().splitlines())
        return int(fields["nr_descendants"]) + int(fields["nr_dying_descendants"])
    return max(int(line.split()[2]) for line in Path("/proc/cgroups").read_text().splitlines()[1:])
