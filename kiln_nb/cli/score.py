"""Score a dataset, or a task's stored runs, with the project's scorers.

  kiln-nb score demo exact rows.csv --column output=completion --min exact=0.9
  kiln-nb score demo exact,tone big.jsonl --reuse --out scores.jsonl
  kiln-nb score demo exact --task Reply --labels Correctness --save-runs

Exits with 1 if any row has an error or a mean is below its --min, and with 130 if interrupted.
"""

from __future__ import annotations

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace

from kiln_core.errors import KilnError
from kiln_nb.cli import INTERRUPTED, print_json
from kiln_nb.options import add_project_arguments, names, positive, runner_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kiln_core.report import Report
    from kiln_core.store import CodeScorer

PASSED_ON = (
    *("reuse", "workers", "ray", "out", "overwrite", "save_runs"),
    *("separator", "encoding", "quoting", "skip_rows", "skip_footer", "sheet"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    add = parser.add_argument
    add("scorers", metavar="SCORERS", type=names, help="names or ids, separated by commas")
    add("data", metavar="FILE", nargs="?", help="CSV, TSV, JSON, JSON Lines, Parquet or Excel")
    add("--task", metavar="NAME", help="score this task's stored runs instead of a file")
    add("--save-runs", action="store_true", help="save their scores as Kiln eval runs")
    add(
        "--min",
        action="append",
        default=[],
        type=_minimum,
        metavar="SCORE=MEAN",
        help="fail if this score's mean is lower",
    )
    add("--reuse", action=BooleanOptionalAction, help="let one process serve many rows")
    add("--workers", type=positive, metavar="N", help="rows at once")
    add_ray_flag(parser)

    add = parser.add_argument_group("reading").add_argument
    add(
        "--column",
        action="append",
        default=[],
        type=_pair,
        metavar="NAME=COLUMN",
        help="feed an argument from a column, as in output=completion",
    )
    add("--separator", metavar="CHAR", help="between a CSV's cells; 'tab' for a tab")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: UTF-8, or the file's BOM)")
    add("--no-quoting", dest="quoting", action="store_const", const=False, help="quotes are text")
    add("--skip-rows", type=int, metavar="N", help="lines above the header")
    add("--skip-footer", type=int, metavar="N", help="rows below the data, such as totals")
    add("--sheet", metavar="NAME", help="of a workbook that has several")

    add = parser.add_argument_group("results").add_argument
    add("--out", metavar="FILE.jsonl", help="write rows as they finish, and resume from there")
    add("--overwrite", action="store_true", help="start --out afresh")
    add("--by", metavar="COLUMN", help="also give the means of each group")
    add("--labels", metavar="COLUMN", help="also give the agreement with these labels")
    add("--audit", action="store_true", help="also try lazy outputs on the scorers")
    add("--html", metavar="FILE", help="save the report as one page")
    add("--csv", metavar="FILE", help="save the rows with their scores")


def add_ray_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="run on Ray: HOST:PORT, auto, or local to start one here"
    )


def _pair(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value or None


def _minimum(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        if math.isfinite(float(value)):
            return name, float(value)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a score and a number, as in exact=0.9, not {text!r}")


def run(args: Namespace) -> int:
    from kiln_sandbox.secrets import mask

    if (args.data is None) == (args.task is None):
        raise KilnError("Give either a file of rows or --task NAME.")
    with runner_from(args) as runner:
        assert runner.project is not None
        scorers = [runner.project.scorers[name] for name in args.scorers]
        _check_minimums(args.min, scorers)
        for export in filter(None, (args.csv, args.html)):
            if args.data and os.path.realpath(export) == os.path.realpath(args.data):
                raise KilnError(f"{export} is the file to score. Choose another path.")
        rows = args.data or runner.project.tasks[args.task]
        options = {name: getattr(args, name) for name in PASSED_ON}
        report = runner.score_rows(scorers, rows, columns=dict(args.column), **options)
        if args.csv:
            report.to_csv(args.csv)
        failures = failures_of(report, args.min)
        try:
            views = {} if report.rows.interrupted else _views(report, args)
        except KilnError as error:  # A mistyped column must not cost the scores.
            views = {}
            failures.append(mask(str(error)))
    if args.html:
        report.to_html(args.html, *views.values())
    if args.json:
        summary = report.to_dict() | {name: view.to_dict() for name, view in views.items()}
        summary |= {"resumed": report.rows.resumed, "saved_runs": report.rows.saved_runs}
        print_json(summary | {"passed": not failures, "failures": failures})
    else:
        print(mask("\n\n".join(map(str, (report, *views.values())))))
        if report.rows.resumed:
            print(f"{report.rows.resumed:,} rows were already in {args.out}.")
        if args.save_runs:
            print(f"Eval runs saved: {report.rows.saved_runs:,}.")
    for failure in failures:
        print(f"kiln-nb: {failure}", file=sys.stderr)
    return INTERRUPTED if report.rows.interrupted else int(bool(failures))


def _check_minimums(minimums: list[tuple[str, float]], scorers: list[CodeScorer]) -> None:
    from kiln_core.scoring.work import score_columns, seat

    known = score_columns(seat(scorers))
    for name, minimum in minimums:
        if name not in known:
            raise KilnError(f"--min names {name!r}, and the scores are {', '.join(known)}.")
        low, high = known[name].bounds
        if minimum > high:
            raise KilnError(
                f"{name} runs from {low:g} to {high:g}, so it cannot reach {minimum:g}."
            )


def _views(report: Report, args: Namespace) -> dict[str, Any]:
    views: dict[str, Any] = {}
    if args.by:
        views["groups"] = report.by(args.by)
    if args.labels:
        views["agreement"] = report.agreement(args.labels)
    if args.audit:
        views["audit"] = report.audit()
    return views


def failures_of(report: Report, minimums: list[tuple[str, float]]) -> list[str]:
    if report.rows.interrupted:
        return [f"Interrupted after {len(report.rows):,} {report.unit}s."]
    if not report.rows:
        return ["There are no rows to score."]
    failures = []
    if report.failed:
        what = f"{report.unit.capitalize()}s with errors"
        failures.append(f"{what}: {report.failed:,} of {len(report.rows):,}.")
    for name, minimum in minimums:
        mean = report.scores[name].mean
        # A mean that is the minimum but for rounding has met it.
        if mean is not None and mean < minimum and not math.isclose(mean, minimum, rel_tol=1e-12):
            failures.append(f"The mean of {name} is {mean:.6g}, below {minimum:g}.")
    return failures
