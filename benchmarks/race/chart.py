"""Outcomes as a chart of step time against peak memory, with a panel for each job."""

import math

import matplotlib
from matplotlib.figure import Figure

_GIB = 1 << 30
_MOST_COLUMNS = 3
_SERIES = {  # the legend's entry, the methods drawn under it, colour, marker, line
    "plain": (["plain"], "black", "*", ""),
    "trainmend": (["trainmend"], "#0072b2", "o", "-"),
    "trainmend --fast": (["fast"], "#009e73", "o", "-"),
    "trainmend --offload": (["offload"], "#56b4e9", "o", "-"),
    "trainmend, no flag": (["no-flag"], "#0072b2", "x", ""),
    "checkpointing by hand": (["checkpoint", "checkpoint-alternate", "checkpoint-first"], "#d55e00", "s", ""),
    "save_on_cpu": (["save-on-cpu"], "#e69f00", "v", ""),
    "torch.compile": (["compile"], "#cc79a7", "D", ""),
    "Rockmate": (["rockmate"], "grey", "^", "--"),
}


def draw(outcomes, path):
    finished = [outcome for outcome in outcomes if not outcome.failure]
    jobs = list(dict.fromkeys(outcome.job for outcome in finished))
    if not jobs:
        return
    columns = min(len(jobs), _MOST_COLUMNS)
    rows = math.ceil(len(jobs) / columns)
    figure, legend = Figure(figsize=(max(6, 4 * columns), 3 * rows + 0.8), layout="constrained"), {}
    for number, job in enumerate(jobs, 1):
        axes = figure.add_subplot(rows, columns, number, title=job)
        legend |= _panel(axes, [outcome for outcome in finished if outcome.job == job])
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=columns + 2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "trainmend"}):
        figure.savefig(path, metadata={"Date": None})


def _panel(axes, outcomes):
    lines = {}
    for label, (methods, colour, marker, line) in _SERIES.items():
        chosen = [outcome for outcome in outcomes if outcome.contender.method in methods]
        if points := sorted((outcome.peak / _GIB, outcome.ratio) for outcome in chosen):
            [lines[label]] = axes.plot(
                *zip(*points, strict=True), color=colour, marker=marker, linestyle=line
            )
    lines["model state"] = axes.axvspan(0, outcomes[0].baseline.fixed / _GIB, color="0.92")
    axes.axhline(1, color="0.7", linewidth=0.8, zorder=0)
    axes.set(xlabel="Peak memory, GiB", ylabel="Step time / plain", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    return lines
