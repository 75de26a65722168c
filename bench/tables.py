"""The tables of docs/benchmarks.md. A figure stands in one cell only."""

from typing import NamedTuple

Figures = dict[str, list[float]]  # each figure's value in each run of its part


class Row(NamedTuple):
    title: str
    unit: str
    ours: str
    theirs: str = ""
    relation: str = "faster"  # a key of _RELATIONS


class Table(NamedTuple):
    heading: str
    columns: list[str]  # A row of one figure has two. Of a pair, four; or two, for the relation.
    rows: list[Row]


def _against(peer: str, unit: str, relation: str, titles: dict[str, str]) -> list[Row]:
    return [Row(title, unit, key, f"{key}_{peer}", relation) for key, title in titles.items()]


def _plain(*rows: tuple[str, str, str]) -> list[Row]:
    return [Row(*row) for row in rows]


ONE_JOB = Table("One job at a time", ["Median", "sandpool", "bubblewrap", ""], _against(
    "bubblewrap", "ms", "faster", {
        "print": "`print(1)`",
        "group_by": "a pandas group-by",
        "merge": "a merge and a sort",
        "describe": "`read_csv` and `describe`",
        "pivot": "a pivot table over dates",
        "unrehearsed": "pandas work of kinds that no template rehearses",
    }))
OTHER_WAYS = Table("Other ways to run the first two", ["Median", "`print(1)`", "group-by"], [
    Row(title, "ms", f"print_{key}", f"group_by_{key}") for key, title in {
        "floor": "a waiting fork, with no sandbox",
        "ipykernel": "ipykernel, reused",
        "unconfined": "a new `python3`, with no sandbox",
        "runc": "runc",
    }.items()])

TABLES = [
    ONE_JOB,
    OTHER_WAYS,
    Table("Work inside a sandbox", ["Median", "sandpool", "bubblewrap", ""], _against(
        "bubblewrap", "ms", "time", {
            "inside_prints": "150,000 `print` calls",
            "inside_computing": "computing",
            "inside_files": "writing, reading and removing 3,000 files",
            "inside_memory": "filling 128 MiB, twice",
            "inside_processes": "starting 100 processes",
        })),
    Table("Jobs a second, none in a used sandbox", ["Sustained", "sandpool", "bubblewrap", ""],
          _against("bubblewrap", "/s", "rate", {
              "print_rate": "`print(1)`",
              "group_by_rate": "the group-by",
              "shell_rate": "`echo 1` in bash",
              "node_rate": "`console.log(1)` in Node.js",
              "snapshot_rate": "a small job on a snapshot, against loading a pickle",
              "wasm_rate": "a small C program, in the `wasm` tier",
          })),
    Table("Under load", ["`print(1)`", ""], [
        Row("99th percentile, with even arrivals", "ms", "p99_even"),
        Row("the same with random arrivals", "ms", "p99_random"),
        Row("good replies at 10 times the sustained load, against that rate", "", "goodput",
            "goodput_rate", "rate"),
        Row("median with 1,000 sandboxes and connections, against 100", "", "p50_large",
            "p50_small", "time"),
        *(Row(f"99th percentile beside a tenant with {title}, against alone", "",
              f"p99_beside_{name}", f"p99_before_{name}", "time") for name, title in {
            "long_jobs": "16 jobs of 9 s",
            "leases": "all the leases that it can get",
            "stdin": "60 MiB of `stdin`",
            "put": "a `put` of 60 MiB",
            "gets": "pipelined `get`s of 60 MiB",
            "result": "results of 56 MiB",
            "stats": "2,000 pipelined `stats`",
        }.items()),
    ]),
    Table("Cells", ["Median", "sandpool", "ipykernel", ""], _against("ipykernel", "ms", "faster", {
        "cell": "a cell in a lease",
        "recover_plain": "with `recover`, after 50 ms of quiet",
        "recover_plain_at_once": "with `recover`, back to back",
        "recover_frame": "with `recover`, pandas and a 64 MB frame, after 50 ms of quiet",
        "recover_frame_at_once": "the same, back to back",
    })),
    Table("Snapshots", ["Median, against", "sandpool", "Other", ""], [
        Row("a small job on a 64 MB frame; bubblewrap and a pickle", "ms", "snapshot_job",
            "snapshot_job_bubblewrap"),
        Row("the same with no copy loaded ahead", "ms", "snapshot_job_cold"),
        Row("taking that snapshot; `pickle.dump` and `fsync`", "ms", "snapshot_ms", "pickle_ms",
            "time"),
        Row("starting with 30,000 files; with 100", "ms", "many_files", "few_files", "time"),
        Row("the same with no copy loaded ahead", "ms", "many_files_cold", "few_files_cold",
            "time"),
        Row("the very first start with 30,000 files", "ms", "many_files_first"),
    ]),
    Table("Workspaces", ["Median, against", "sandpool", "Other", ""], [
        Row("a tree of 10,000 files in; `tar -x`", "ms", "tree_ms", "tree_tar_ms", "time"),
        Row("the same from a folder, with the Python package; `tar -c` into `tar -x`", "ms",
            "folder_ms", "folder_tar_ms", "time"),
        Row("1 GiB through `sandpool forward`; socat", "MiB/s", "bulk_forward", "bulk_socat",
            "rate"),
        Row("through `sandpool http`", "MiB/s", "bulk_http"),
        Row("through the proxy", "MiB/s", "bulk_proxy"),
        Row("a key's echo in `sandpool shell`; tmux", "ms", "echo_ms", "echo_tmux_ms", "time"),
        Row("the same under gVisor", "ms", "echo_gvisor_ms"),
    ]),
    Table("What a client adds", ["Against a bare socket, unless it says", ""], [
        Row("the Python package", "ms", "python_client", "bare_client", "added"),
        Row("HTTP with keep-alive", "ms", "http_client", "bare_client", "added"),
        Row("going through another host of a fleet", "ms", "forwarded_p50_ms", "direct_p50_ms",
            "added"),
        Row("create, a cell and kill with E2B's client, against the same over `/v1`", "ms",
            "life_e2b", "life_native", "added"),
    ]),
    Table("The other tiers", ["Median, against", "sandpool", "Other", ""], [
        Row("gVisor, `print(1)`; a new runsc", "ms", "gvisor_print_ms", "gvisor_print_cold_ms"),
        Row("gVisor, the group-by; a new runsc", "ms", "gvisor_pandas_ms", "gvisor_pandas_cold_ms"),
        Row("the same, sustained", "/s", "gvisor_pandas_per_s", "gvisor_pandas_cold_per_s", "rate"),
        Row("an emulated VM, `print(1)`; booting that guest", "ms", "vm_print_ms", "vm_boot_ms"),
        Row("replacing that VM", "ms", "vm_refill_ms"),
        Row("wasm, a small C program; the same in the `process` tier", "ms", "wasm_ms",
            "wasm_process_ms"),
        Row("wasm, the slowest of four computations; native", "ms", "wasm_compute_ms",
            "wasm_compute_native_ms", "time"),
    ]),
    Table("Memory, and the cost of waiting", ["For each", ""], _plain(
        ("idle sandbox with plain Python", "MiB", "idle_mib_plain"),
        ("idle sandbox with pandas", "MiB", "idle_mib_pandas"),
        ("idle gVisor sandbox with plain Python", "MiB", "gvisor_print_idle_mib"),
        ("idle gVisor sandbox with pandas", "MiB", "gvisor_pandas_idle_mib"),
        ("idle emulated VM with plain Python", "MiB", "vm_idle_mib"),
        ("running copy of the snapshot with a 64 MB frame", "MiB", "copy_mib"),
        ("paused lease, in the daemon", "KiB", "paused_kib"),
        ("lease with 200 processes and 1 GiB of unread output, in the daemon", "MiB", "crowd_mib"),
        ("idle pool of 1,000", "ms of CPU a second", "idle_cpu_ms"),
        ("idle gVisor sandbox", "% of a core", "gvisor_print_idle_cpu_percent"),
        ("idle emulated VM", "% of a core", "vm_idle_cpu_percent"))),
    Table("Redis, and a covert channel", ["", ""], _plain(
        ("what 1,000 hosts ask of Redis", "commands a second", "redis_commands_per_s"),
        ("its CPU", "% of a core", "redis_cpu_percent"),
        ("its output", "MiB/s", "redis_sent_mib_per_s"),
        ("its memory", "MiB", "redis_memory_mib"),
        ("file locks between two sandboxes that cooperate", "kbit/s", "lock_channel_kbit_per_s"))),
]

_RELATIONS = {"faster": "{}× faster", "time": "{}× the time", "rate": "{}× the rate",
              "added": "+{} ms"}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"


def _score(row: Row, ours: float, theirs: float) -> float:
    if row.relation == "added":
        return ours - theirs
    return theirs / ours if row.relation == "faster" else ours / theirs


def values(row: Row, figures: Figures) -> list[float]:
    """Those of the row's figures that were measured, from the run with the median result."""
    runs = zip(*(figures[key] for key in (row.ours, row.theirs) if key in figures))
    ranked = sorted(runs, key=lambda run: _score(row, *run) if len(run) == 2 else run[0])
    return list(ranked[len(ranked) // 2]) if ranked else []


def _cells(table: Table, row: Row, figures: Figures) -> list[str]:
    found = values(row, figures)
    cells = [f"{_number(value)} {row.unit}" for value in found]
    if len(found) == 2 and len(table.columns) != 3:
        relation = _RELATIONS[row.relation].format(_number(_score(row, *found)))
        cells = [*cells, relation] if len(table.columns) == 4 else [relation]
    return [row.title, *cells, "", ""][:len(table.columns)]


def report(figures: Figures) -> str:
    sections = []
    for table in TABLES:
        rows = [_cells(table, row, figures) for row in table.rows if row.ours in figures]
        lines = [table.columns, ["---"] * len(table.columns), *rows]
        if rows:
            sections.append(f"### {table.heading}\n\n"
                            + "".join(f"| {' | '.join(line)} |\n" for line in lines))
    return "\n".join(sections)
