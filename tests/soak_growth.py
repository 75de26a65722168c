"""What the soak measures of a daemon at rest, and its verdict on whether any of that grows."""
import os
from collections import Counter
from pathlib import Path

from harness import Daemon, cgroups, is_alive
from harness.processes import parent_of, program_of, status_of
from stores import folder_of

Sample = Counter[tuple[str, str]]  # by owner and figure
ROLES = ("supervisor", "poolmgr", "store", "scrubber")
DAEMON, MACHINE = "daemon", "machine"

# How far a figure may rise after the first round, however many jobs follow. None is only shown.
ALLOWED_RISE: dict[tuple[str, str] | str, int | None] = {
    "KiB": 1024, "fds": 0,  # of each process
    ("poolmgr", "KiB"): 4096, ("store", "KiB"): 4096,  # whose heaps follow their busiest moment
    (DAEMON, "KiB"): 4096,  # of all that last
    ("workers", "KiB"): None,  # the code's own, which `memory` limits
    "processes": 0, "cgroups": 0, "mounts": 0, "files": 0, "disk_KiB": 0,
    "zombies": 16,  # a maker of overlays or trees reaps its children when it next has work
    "kmem_KiB": 32768,
    (MACHINE, "cgroups"): 200, "dead_names": 2000, "kernel_KiB": 32768,
    "slab_KiB": None,  # with the caches of every file that anybody has touched
}
OWN_COLUMNS = (*ROLES, "zygote", "template")
DAEMON_COLUMNS = ("processes", "cgroups", "mounts", "files", "disk_KiB", "kmem_KiB")
MACHINE_COLUMNS = ("cgroups", "dead_names", "kernel_KiB", "slab_KiB")


def lasting_processes(daemon: Daemon, pools: list[str]) -> dict[int, str]:
    """A name for each process that should live as long as the daemon."""
    names = {daemon.pid(role): role for role in ROLES}
    pids = [pid for pid in daemon.processes() if is_alive(pid)]
    names |= {pid: "unpacker" for pid in pids if names.get(parent_of(pid)) == "store"}
    zygotes = [pid for pid in pids if parent_of(pid) == daemon.process.pid
               and program_of(pid) in ("sandpool-init", "sandpool-wasm")]
    for pool, zygote in zip(pools, zygotes, strict=True):  # they start in this order
        names[zygote] = f"zygote {pool}"
        for pid in (pid for pid in pids if parent_of(pid) == zygote):
            if program_of(pid).startswith("python"):
                names[pid] = f"template {pool}"
            elif program_of(pid) == "sandpool-zygote":
                names[pid] = f"overlay maker {pool}"
    return names


def _of_processes(pids: list[int], names: dict[int, str]) -> Sample:
    sample = Sample()
    for pid in pids:
        program = program_of(pid)
        owner = names.get(pid) or ("syncer" if program == "sandpool-syncer" else
                                   "inits" if program.startswith("sandpool") else "workers")
        anonymous = int(status_of(pid)["RssAnon"][0])
        sample[owner, "KiB"] += anonymous
        sample[DAEMON, "KiB"] += anonymous * (pid in names)
        # Only root may look into the daemon's processes, which are not dumpable.
        if os.access(f"/proc/{pid}/fd", os.R_OK):
            sample[owner, "fds"] += len(os.listdir(f"/proc/{pid}/fd"))
        sample[DAEMON, "mounts"] += Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
    return sample


def _fields(path: Path) -> dict[str, int]:
    lines = path.read_text().replace(":", " ").splitlines() if path.exists() else []
    return {words[0]: int(words[1]) for words in map(str.split, lines)}


def _of_cgroups(pids: list[int]) -> Sample:
    """Dying cgroups have no folder. They are in the machine's count, and their memory is here."""
    made = cgroups.made_for(pids)
    sample = Sample({(DAEMON, "cgroups"): len(made)})
    for top in (folder for folder in made if folder.parent not in made):
        if (usage := top / "memory.kmem.usage_in_bytes").exists():
            sample[DAEMON, "kmem_KiB"] += int(usage.read_text()) >> 10
        elif "slab" in (stat := _fields(top / "memory.stat")):
            sample[DAEMON, "kmem_KiB"] += stat.get("kernel", stat["slab"]) >> 10
    return sample


def _of_state(daemon: Daemon) -> Sample:
    """The trail is not in this folder."""
    folder = folder_of(daemon).parent if os.geteuid() == 0 else daemon.state_dir
    paths = list(folder.rglob("*"))
    size = sum(path.stat().st_size for path in paths if path.is_file())
    return Sample({(DAEMON, "files"): len(paths), (DAEMON, "disk_KiB"): size >> 10})


def _of_machine() -> Sample:
    memory = _fields(Path("/proc/meminfo"))
    return Sample({
        (MACHINE, "cgroups"): cgroups.kernel_count(),
        (MACHINE, "dead_names"): int(Path("/proc/sys/fs/dentry-state").read_text().split()[4]),
        (MACHINE, "kernel_KiB"): sum(memory.get(name, 0)
                                     for name in ("SUnreclaim", "Percpu", "VmallocUsed")),
        (MACHINE, "slab_KiB"): memory["Slab"],
    })


def measure(daemon: Daemon, names: dict[int, str]) -> Sample | None:
    """None if a process or a file went while it was looked at."""
    ended = [name for pid, name in names.items() if not is_alive(pid)]
    assert not ended, f"{', '.join(ended)} ended, and its successor would hide any growth"
    pids = daemon.processes()
    living = [pid for pid in pids if is_alive(pid)]
    sample = Sample({(DAEMON, "processes"): len(living),
                     (DAEMON, "zombies"): len(pids) - len(living)})
    try:
        for part in (_of_processes(living, names), _of_cgroups(living), _of_state(daemon),
                     _of_machine()):
            sample.update(part)
    except (OSError, KeyError):
        return None
    return sample


def allowed_rise(key: tuple[str, str]) -> int | None:
    return ALLOWED_RISE[key if key in ALLOWED_RISE else key[1]]


def risen(first: Sample, last: Sample) -> list[tuple[str, str]]:
    return [key for key in last
            if (rise := allowed_rise(key)) is not None and last[key] > first[key] + rise]


def _line(*groups: list[object]) -> str:
    titles = (("   jobs", "seconds"), [name.rjust(10) for name in OWN_COLUMNS], DAEMON_COLUMNS,
              MACHINE_COLUMNS)
    return " | ".join(" ".join(str(cell).rjust(len(title)) for cell, title in zip(cells, names))
                      for cells, names in zip(groups, titles))


def heading() -> str:
    return ("At rest: anonymous KiB/descriptors of the daemon's processes | what else it holds | "
            "the whole machine\n" + _line(["jobs", "seconds"], [*OWN_COLUMNS], [*DAEMON_COLUMNS],
                                          [*MACHINE_COLUMNS]))


def row(jobs: int, seconds: float, sample: Sample) -> str:
    def total(role: str, figure: str) -> int:
        return sum(value for (owner, name), value in sample.items()
                   if (owner.split()[0], name) == (role, figure))
    return _line([jobs, round(seconds)],
                 [f"{total(role, 'KiB')}/{total(role, 'fds')}" for role in OWN_COLUMNS],
                 [sample[DAEMON, name] for name in DAEMON_COLUMNS],
                 [sample[MACHINE, name] for name in MACHINE_COLUMNS])


def verdict(samples: list[Sample]) -> str:
    """The middle sample tells a buffer that has found its size from a leak that goes on."""
    first, middle, last = samples[0], samples[len(samples) // 2], samples[-1]
    grown = risen(first, last)
    form = "{:<26}{:>9}{:>9}{:>9}{:>9}{:>9}  {}".format
    lines = []
    for title, is_machine in (("The daemon's own", False), ("Machine, others' work too", True)):
        lines += ["", form(title, "first", "middle", "last", "rise", "allowed", "verdict")]
        for key in sorted(key for key in last if (key[0] == MACHINE) == is_machine):
            allowed = allowed_rise(key)
            word = "not judged" if allowed is None else "GROWS" if key in grown else "flat"
            lines.append(form(" ".join(key), first[key], middle[key], last[key],
                              last[key] - first[key], "" if allowed is None else allowed, word))
    return "\n".join(lines)
