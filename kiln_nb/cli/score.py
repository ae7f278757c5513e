"""Score a dataset, or a task's stored runs, with the project's scorers.

  kiln-nb score demo exact rows.csv --column output=completion --min exact=0.9
  kiln-nb score demo exact,tone big.jsonl --reuse --out scores.jsonl
  kiln-nb score demo judge rows.csv --cache --compare last_week.jsonl
  kiln-nb score demo exact --task Reply --labels Correctness --save-runs

Exits with 1 if any row has an error, a mean is below its --min, or a score is lower than in
--compare by more than noise. Exits with 130 if interrupted.
"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from kiln_core.base.errors import KilnError
from kiln_nb.cli.batches import (
    FILE_OPTIONS,
    add_batch_flags,
    add_reading_flags,
    checked_minimums,
    columns_from,
    conclude,
    failures_of,
    refuse_shared_files,
    regressions_in,
)
from kiln_nb.options import add_project_arguments, names, positive, runner_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kiln_core.report import Report

PASSED_ON = (
    *("reuse", "cache", "workers", "ray", "out", "overwrite", "resume_anyway", "save_runs"),
    *FILE_OPTIONS,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    add = parser.add_argument
    add("scorers", metavar="SCORERS", type=names, help="names or ids, separated by commas")
    add(
        "data",
        metavar="FILE",
        nargs="?",
        help="CSV, JSON, Parquet, Excel or an Inspect log",
    )
    add("--task", metavar="NAME", help="score this task's stored runs instead of a file")
    add("--save-runs", action="store_true", help="save their scores as Kiln eval runs")
    add("--reuse", action=BooleanOptionalAction, help="let one process serve many rows")
    add("--workers", type=positive, metavar="N", help="rows at once")

    add_reading_flags(parser, "output=completion")

    add = add_batch_flags(parser, "row")
    add("--compare", metavar="FILE.jsonl", help="fail on a regression from this earlier --out")
    add("--on", type=names, default=[], metavar="COLUMN", help="pair rows for --compare by these")
    add("--by", metavar="COLUMN", help="also give the means of each group")
    add("--labels", metavar="COLUMN", help="also give the agreement with these labels")
    add("--audit", action="store_true", help="also try lazy outputs on the scorers")


def run(args: Namespace) -> int:
    from kiln_core.report import Report
    from kiln_core.scoring.work import name_scorers, score_columns

    if (args.data is None) == (args.task is None):
        raise KilnError("Give either a file of rows or --task NAME.")
    refuse_shared_files(args, {"the file to score": args.data, "--compare": args.compare})
    if args.compare:
        Report.read(args.compare)  # A wrong file is refused before anything is paid for.
    elif args.on:
        raise KilnError("--on goes with --compare FILE.")
    with runner_from(args) as runner:
        assert runner.project is not None
        scorers = [runner.project.scorers[name] for name in args.scorers]
        minimums = checked_minimums(args.min, score_columns(name_scorers(runner, scorers)))
        rows = args.data or runner.project.tasks[args.task]
        options = {name: getattr(args, name) for name in PASSED_ON}
        report = runner.score_rows(scorers, rows, columns=columns_from(args), **options)
        failures = failures_of(report, minimums)
        try:
            views = {} if report.rows.interrupted else _views(report, args)
        except KilnError as error:  # A mistyped column must not cost the scores.
            views = {}
            failures.append(str(error))
        if "comparison" in views:
            failures += regressions_in(views["comparison"])
    status = conclude(args, report, views, failures, {"saved_runs": report.rows.saved_runs})
    if args.save_runs and not args.json:
        print(f"Eval runs saved: {report.rows.saved_runs:,}.")
    return status


def _views(report: Report, args: Namespace) -> dict[str, Any]:
    views: dict[str, Any] = {}
    if args.compare:
        views["comparison"] = report.compare(args.compare, on=args.on)
    if args.by:
        views["groups"] = report.by(args.by)
    if args.labels:
        views["agreement"] = report.agreement(args.labels)
    if args.audit:
        views["audit"] = report.audit()
    return views
