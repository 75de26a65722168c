"""Draws each job's latency beside its peers'."""

from pathlib import Path

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

import tables

_JOBS = ("print(1)", "pandas group-by")


def _bars(figures: tables.Figures, job: int) -> list[tuple[float, str]]:
    bars = list(zip(tables.values(tables.ONE_JOB.rows[job], figures), ("sandpool", "bubblewrap")))
    for row in tables.OTHER_WAYS.rows:
        bars += [(time, row.title.replace("`", ""))
                 for time in tables.values(row, figures)[job:job + 1]]
    return sorted(bars, reverse=True)


def draw(figures: tables.Figures, path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sandpool"})
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for job, (axes, title) in enumerate(zip(figure.subplots(1, len(_JOBS)), _JOBS)):
        rows = _bars(figures, job)
        if not rows:
            continue
        times, names = zip(*rows)
        colours = ["#1f77b4" if name.startswith("sandpool") else "#b0b0b0" for name in names]
        bars = axes.barh(names, times, color=colours, log=True)
        axes.bar_label(bars, [f"{time:,.{2 if time < 10 else 0}f}" for time in times], padding=3)
        axes.set(title=title, xlabel="median milliseconds", xlim=(min(times) / 2, max(times) * 4))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
