"""What `score` and `rollout` share: where the work runs, its files, and how it ends."""

from __future__ import annotations

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli import INTERRUPTED, print_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from kiln_core.report import Report
    from kiln_core.report.comparison import Comparison
    from kiln_core.rows.results import ScoreColumn

FILE_OPTIONS = "separator", "encoding", "quoting", "skip_rows", "skip_units", "skip_footer", "sheet"


def add_batch_flags(parser: ArgumentParser, unit: str) -> Callable[..., Any]:
    """Add the shared flags, and return the function that adds more to the group "results"."""
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="run on Ray: HOST:PORT, auto, or local to start one here"
    )
    parser.add_argument(
        "--cache", action="store_true", help="reuse the replies of the models that scorers ask"
    )
    add = parser.add_argument_group("results").add_argument
    add("--out", metavar="FILE.jsonl", help=f"write {unit}s as they finish, and resume from there")
    add("--overwrite", action="store_true", help="start --out afresh")
    add("--resume-anyway", action="store_true", help="resume --out whatever has changed since")
    add("--html", metavar="FILE", help="save the report as one page")
    add("--csv", metavar="FILE", help=f"save a line for each {unit}")
    add(
        "--min",
        action="append",
        default=[],
        type=_minimum,
        metavar="[SCORE=]MEAN",
        help="fail if this score's mean is lower (default: the first score, or a world's reward)",
    )
    return add


def _minimum(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if math.isfinite(float(value)):
            return name, float(value)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number, as in 0.9 or exact=0.9, not {text!r}")


def add_reading_flags(parser: ArgumentParser, example: str) -> None:
    """Add the flags that say how to read a file of rows. `example` is one for --column."""
    add = parser.add_argument_group("reading").add_argument
    add(
        "--column",
        action="append",
        type=name_and_value,
        metavar="NAME=COLUMN",
        help=f"feed an argument from a column, as in {example}",
    )
    add("--separator", metavar="CHAR", help="between a CSV's cells; 'tab' for a tab")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8, or the file's BOM)")
    add("--no-quoting", dest="quoting", action="store_const", const=False, help="quotes are text")
    add("--quoting", action="store_const", const=True, help="quotes enclose cells")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add("--skip-units", type=int, metavar="N", help="rows of units under the header")
    add("--skip-footer", type=int, metavar="N", help="rows below the data, such as totals")
    add("--sheet", metavar="NAME", help="of a workbook that has several")


def name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def columns_from(args: Namespace) -> dict[str, str | None]:
    """Return the `columns` that --column gives. An empty value means no column."""
    return {name: column or None for name, column in args.column or ()}


def checked_minimums(
    given: list[tuple[str, float]], known: dict[str, ScoreColumn]
) -> list[tuple[str, float]]:
    """Name the score of each --min, and refuse one that its score cannot reach."""
    minimums = [(name or next(iter(known)), least) for name, least in given]
    for name, minimum in minimums:
        if name not in known:
            raise KilnError(f"--min names {name!r}, and the scores are {', '.join(known)}.")
        if known[name].is_label:
            raise KilnError(f"{name} is a label, which has no mean for --min to check.")
        low, high = known[name].bounds
        if minimum > high:
            raise KilnError(
                f"{name} runs from {low:g} to {high:g}, so it cannot reach {minimum:g}."
            )
    return minimums


def refuse_shared_files(args: Namespace, own: dict[str, str | None]) -> None:
    """Refuse one file in two roles. `own` has the command's other files, by their roles."""
    taken: dict[str, str] = {}
    for name, given in (own | {"--out": args.out, "--csv": args.csv, "--html": args.html}).items():
        if given:
            other = taken.setdefault(os.path.realpath(os.path.expanduser(given)), name)
            if other != name:
                raise KilnError(f"{given} is {other} and {name} too. Give each its own file.")


def failures_of(report: Report, minimums: list[tuple[str, float]]) -> list[str]:
    if report.rows.interrupted:
        return [report.gave_up or f"Interrupted after {len(report.rows):,} {report.unit}s."]
    if not report.rows:
        return ["There are no rows to score."]
    failures = []
    if report.failed:
        what = f"{report.unit.capitalize()}s with errors"
        failures.append(f"{what}: {report.failed:,} of {len(report.rows):,}.")
    for name, minimum in minimums:
        mean = report.scores[name].mean
        if mean is None and not report.failed:
            failures.append(f"No {report.unit} has a score for {name}, so --min cannot be met.")
        # A mean that is the minimum but for rounding has met it.
        if mean is not None and mean < minimum and not math.isclose(mean, minimum, rel_tol=1e-12):
            failures.append(f"The mean of {name} is {mean:.6g}, below {minimum:g}.")
    return failures


def regressions_in(comparison: Comparison) -> list[str]:
    """Return a sentence for each score that fell by more than noise, and one if none compared."""
    failures = []
    for name, change in comparison.scores.items():
        if change.is_regression:
            before, after = map(change.difference.spell, (change.before, change.after))
            failures.append(f"{name} fell from {before} to {after}, which is more than noise.")
    if not any(change.difference.scored for change in comparison.scores.values()):
        failures.append("No row has a score both here and in the baseline.")
    return failures


def conclude(
    args: Namespace,
    report: Report,
    views: dict[str, Any],
    failures: list[str],
    facts: dict[str, Any] | None = None,
) -> int:
    """Save the files before printing, which a closed pipe cuts short. Return the exit status."""
    from kiln_sandbox.secrets import mask

    if args.csv:
        report.to_csv(args.csv)
    if args.html:
        report.to_html(args.html, *views.values())
    if args.json:
        summary = report.to_dict() | {name: view.to_dict() for name, view in views.items()}
        ending = {"passed": not failures, "failures": failures}
        print_json(summary | (facts or {}) | ending)
    else:
        print(mask("\n\n".join(map(str, (report, *views.values())))))
    for failure in failures:
        print(f"kiln-nb: {mask(failure)}", file=sys.stderr)
    return INTERRUPTED if report.rows.interrupted and not report.gave_up else int(bool(failures))
