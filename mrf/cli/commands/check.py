"""`mrf check`: test a table of probabilities, counts or observations against a graph."""

from __future__ import annotations

import dataclasses
import sys
from decimal import ROUND_UP, Context, Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from mrf.cli.output import print_json, print_table

if TYPE_CHECKING:
    from mrf.io.observations import Observations
    from mrf.markov import Witness

EXIT_STATUS = {"holds": 0, "fails": 1, "too little data": 3}  # 2 is bad input
LIKELY_ROUNDING = 1e-4  # numbers with this many digits are seldom meant exactly


@click.command("check")
@click.argument("table")
@click.argument("graph")
@click.option("--probability", metavar="COLUMN", help="The column of exact probabilities.")
@click.option("--count", metavar="COLUMN", help="The column of counts.")
@click.option("--given", metavar="COLUMN", multiple=True, help="Condition on it; repeatable.")
@click.option("--tolerance", type=float, help="For probabilities: the relative deviation allowed.")
@click.option("--alpha", type=float, help="For data: the significance level.  [default: 0.05]")
@click.option("--pairs-only", is_flag=True, help="For data: test only pairs, which need less.")
@click.option("--exact-labels", is_flag=True, help="Take NA as a state, and Aa and aa as two.")
@click.option("--format", "style", type=click.Choice(["table", "json"]), default="table")
def command(
    table: str,
    graph: str,
    probability: str | None,
    count: str | None,
    given: tuple[str, ...],
    tolerance: float | None,
    alpha: float | None,
    pairs_only: bool,
    exact_labels: bool,
    style: str,
) -> None:
    """Check the Markov properties of TABLE for GRAPH.

    TABLE is a CSV file with a column for each variable. With a `probability` column it is checked
    exactly, and absent rows are zeros. With a `count` column, or neither, it gets G-tests.

    GRAPH is an edge list, in a file or inline as in "a-b, b-c, d". A lone name is an isolated node.

    The exit status is 0 if the graph holds, 1 if it fails, 2 for bad input, and 3 if there is too
    little data, or too few digits to tell a dependence from rounding.
    """
    from mrf.io.observations import read_observations

    if probability and count:
        raise click.UsageError("give --probability or --count, not both")
    data = read_observations(
        table, graph, weight_column=probability or count, given=given, exact_labels=exact_labels
    )
    conditions = [data.table.column(name) for name in given]
    if probability or (not count and str(data.weight_column).casefold() == "probability"):
        if alpha is not None or pairs_only:
            raise click.UsageError("--alpha and --pairs-only are for counts and observations")
        outcome, details, text = _check_probabilities(data, conditions, tolerance)
    else:
        if tolerance is not None:
            raise click.UsageError("--tolerance is for probabilities; for data, see --alpha")
        outcome, details, text = _check_data(data, conditions, alpha, pairs_only)

    if style == "json":
        print_json({"outcome": outcome, **details})
    else:
        for line in text.split("\n"):
            print_table([[line]])
    sys.exit(EXIT_STATUS[outcome])


def _check_probabilities(
    data: Observations, given: list[str], tolerance: float | None
) -> tuple[str, dict[str, Any], str]:
    from mrf.markov import check

    table = _joint_table(data)
    judge = partial(check, table, data.graph, given, variables=data.labels)
    report = judge(tolerance=tolerance)
    outcome, text = "holds" if report else "fails", str(report)
    # Only the user knows whether the numbers are rounded, so the tolerance is never changed here.
    rounding = _rounding(table) if tolerance is None and not report else 0.0
    if 0 < rounding < 1 and judge(tolerance=rounding):
        text += (
            "\nIf the probabilities are rounded, that could explain it: "
            f"--tolerance {rounding:.2g} allows for their last digit."
        )
        if rounding < LIKELY_ROUNDING:
            outcome = "too little data"
            text += "\nThere are too few digits to say. If they are exact, give --tolerance 0."
    verdicts = {
        name: {"holds": bool(v), "deviation": v.deviation, "witness": _witness(v.witness)}
        for name, v in report.verdicts.items()
    }
    return outcome, verdicts | {"positive": report.positive, "tolerance": report.tolerance}, text


def _check_data(
    data: Observations, given: list[str], alpha: float | None, pairs_only: bool
) -> tuple[str, dict[str, Any], str]:
    from mrf.markov import check_samples

    column = data.weight_column
    report = check_samples(
        data.states,
        data.graph,
        given,
        counts=None if column is None else data.table.numbers(column, whole=True),
        variables=data.labels,
        alpha=0.05 if alpha is None else alpha,
        pairs_only=pairs_only,
    )
    return report.outcome, dataclasses.asdict(report), str(report)


def _joint_table(data: Observations) -> Any:
    import numpy as np

    from mrf.markov.joint import check_cells

    shape = [len(labels) for labels in data.labels.values()]
    check_cells(shape)
    cells = np.ravel_multi_index(tuple(data.states.T), shape)
    if (np.bincount(cells) > 1).any():
        first, second, *_ = np.flatnonzero(cells == np.bincount(cells).argmax()).tolist()
        raise data.table.error(
            second, f"it repeats the assignment of line {data.table.line(first)}"
        )
    table = np.zeros(shape)
    table.flat[cells] = data.table.numbers(str(data.weight_column))
    return table


def _rounding(table: Any) -> float:
    """The deviation that rounding could cause, whether to decimal places or significant digits."""
    import numpy as np

    values = np.unique(table[table > 0])
    sample = values[:: 1 + len(values) // 1000]  # it starts with the smallest
    entries = [Decimal(f"{value:.15g}").normalize() for value in sample]
    last_place = min(entry.adjusted() + 1 - len(entry.as_tuple().digits) for entry in entries)
    if last_place >= 0:  # whole numbers are exact
        return 0.0
    digits = max(len(entry.as_tuple().digits) for entry in entries)
    unit = max(Decimal(1).scaleb(max(last_place, e.adjusted() + 1 - digits)) / e for e in entries)
    return float(Context(2, ROUND_UP).multiply(2, unit))  # four numbers, each half a unit off


def _witness(witness: Witness | None) -> dict[str, Any] | None:
    if witness is None:
        return None
    return {
        "statement": witness.statement and dataclasses.asdict(witness.statement),
        "assignment": witness.assignment,
        "left": witness.left,
        "right": witness.right,
        "explanation": witness.explanation,
    }
