"""Run a project's saved tests, confined. Arguments that are not listed here go to pytest.

Archived versions are skipped. It fails if a test fails, an artifact does not load, or no test runs.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from kiln_nb.cli import print_json, printable
from kiln_nb.options import (
    add_project_arguments,
    grants_from,
    limits_from,
    names,
    positive,
    runner_from,
)

if TYPE_CHECKING:
    from kiln_core import Runner


def add_arguments(parser: ArgumentParser) -> None:
    add_project_arguments(parser)
    add = parser.add_argument
    add("--only", type=names, action="extend", metavar="A,B", help="test just these artifacts")
    add("--junit", "--junitxml", "--junit-xml", metavar="FILE", help="write JUnit XML")
    add(
        "--time-limit",
        type=positive,
        default=300,
        metavar="SECONDS",
        help="for all the tests of one artifact (default: 300)",
    )
    parser.set_defaults(rest=[])


def run(args: Namespace) -> int:
    from kiln_core.testing.run.starting import warming_sandbox

    # Importing the store and starting pytest take about as long as each other.
    with (
        warming_sandbox(grants_from(args), limits_from(args), args.rest) as sandbox,
        runner_from(args, sandbox) as runner,
    ):
        return _test(runner, args)


def _test(runner: Runner, args: Namespace) -> int:
    from kiln_core.store import NotFound
    from kiln_core.testing import TestRun, run_project

    refused: list[TestRun] = []

    def progress(run: TestRun) -> None:
        if run.args_refused:
            refused.append(run)
        elif not args.json and (run.cases or run.problem):
            print(printable(f"{run}\n{run.log}" if is_verbose else str(run)), flush=True)

    is_verbose = any(word.startswith(("-v", "-s", "-r", "--durations")) for word in args.rest)
    project, artifacts = runner.project, []
    assert project is not None
    for name in args.only or ():
        if (artifact := project.find(name)) is None:
            known = [each.key for collection in project.collections for each in collection]
            raise NotFound.among("artifact", name, known)
        artifacts.append(artifact)
    artifacts = project.verifiers.added_to(artifacts)
    whole = run_project(
        runner, artifacts or None, args.rest, time_limit=args.time_limit, progress=progress
    )
    if not runner.confined:
        print(runner.enforced, file=sys.stderr)
    if refused and len(refused) == len(whole.runs):  # Else some conftest knows the flag.
        if args.json:
            print_json({"error": refused[0].problem})
        print(printable(f"kiln-nb: {refused[0].problem}"), file=sys.stderr)
        return 2
    if args.junit:
        whole.to_junit(args.junit)
    if args.json:
        print_json(whole.to_dict())
    else:
        broken = [f"BROKEN {problem}" for problem in whole.broken]
        ending = f"{whole.summary} in {whole.seconds:.2f} s"
        print(printable("\n".join([*map(str, refused), *broken, *whole.notes, ending])))
    return 0 if whole.ok else 1
