"""`make bench`: takes every measurement, and writes the tables and the chart of docs/benchmarks.md.

Usage: run.py BUILD [PART...]. Parts that are not named keep their figures from the last run.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import channel
import chart
import clients
import e2b
import fleet
import gvisor
import inside
import latency
import load
import neighbours
import scale
import snapshots
import tables
import vm
import wasm
import workspace

PARTS: dict[str, Callable[[Path], dict[str, float]]] = {
    "latency": latency.measure,
    "inside": inside.measure,
    "load": load.measure,
    "clients": clients.measure,
    "neighbours": neighbours.measure,
    "workspace": workspace.measure,
    "snapshots": snapshots.measure,
    "e2b": e2b.measure,
    "channel": channel.measure,
    "fleet": fleet.measure,
    "gvisor": gvisor.measure,
    "vm": vm.measure,
    "wasm": wasm.measure,
    "scale": scale.measure,
}
# `load` takes the median of three rounds itself.
RUNS = {"latency": 3, "inside": 3, "gvisor": 3}


def main(build: Path, wanted: list[str]) -> None:
    if unknown := set(wanted) - set(PARTS):
        sys.exit(f"no such part: {', '.join(sorted(unknown))}. There are: {', '.join(PARTS)}")
    folder = build / "bench"
    folder.mkdir(exist_ok=True)
    saved = folder / "figures.json"
    figures: tables.Figures = json.loads(saved.read_text()) if wanted and saved.exists() else {}
    for name in wanted or PARTS:
        print(f"measuring: {name}", file=sys.stderr)
        runs = [PARTS[name](build) for _ in range(RUNS.get(name, 1))]
        figures.update({key: [run[key] for run in runs] for key in runs[0]})
        saved.write_text(json.dumps(figures, indent=1))

    report = tables.report(figures)
    (folder / "report.md").write_text(report)
    chart.draw(figures, folder / "benchmarks.svg")
    print(f"\n{report}\nThe figures, this report and the chart are in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
