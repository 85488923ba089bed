"""Outcomes as the rows of a Markdown table."""

import statistics

from race.contenders import MIB

_COLUMNS = (
    "Job",
    "Method",
    "Budget, MiB",
    "Peak, MiB",
    "Activations",
    "Step, s",
    "Ratio",
    "Range",
    "First step, s",
    "Identical",
    "Note",
)


def header():
    return f"{_line(_COLUMNS)}\n{'|---' * len(_COLUMNS)}|"


def row(outcome):
    contender, baseline = outcome.contender, outcome.baseline
    cells = [outcome.job, contender.label, contender.budget // MIB if contender.budget else ""]
    if outcome.failure:
        blanks = [""] * (len(_COLUMNS) - len(cells) - 1)
        return _line([*cells, *blanks, f"failed: {outcome.failure}"])
    plain = contender.method == "plain"
    notes = [
        f"{baseline.fixed // MIB} MiB fixed" if plain else contender.note,
        "**over budget**" if outcome.over_budget else "",
        "" if outcome.side_by_side else "timed alone: no room beside the plain run",
    ]
    share = (outcome.peak - baseline.fixed) / baseline.activations
    cells += [
        outcome.peak // MIB,
        f"{share:.0%}",
        f"{statistics.median(outcome.seconds):.3f}",
        f"{outcome.ratio:.3f}",
        "" if plain else f"{min(outcome.ratios):.2f} to {max(outcome.ratios):.2f}",
        f"{outcome.first_step:.1f}",
        {True: "yes", False: "no", None: ""}[outcome.identical],
        "; ".join(filter(None, notes)),
    ]
    return _line(cells)


def _line(cells):
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"
