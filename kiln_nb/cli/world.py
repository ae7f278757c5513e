"""Import, export and check worlds.

    kiln-nb world import PROJECT FOLDER    save an AgentWorldModel folder's worlds and verifiers
    kiln-nb world export PROJECT FOLDER    write a new folder that strands-env runs
    kiln-nb world check PROJECT            find bad training data; PROJECT may be such a folder

The exit status is 1 if anything was left out or found.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from kiln_core.base.errors import KilnError
from kiln_core.base.words import counted
from kiln_nb.cli import print_json, printable
from kiln_nb.options import add_project_arguments, grants_from, limits_from, names

if TYPE_CHECKING:
    from kiln_core.worlds import WorldCheck


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("import", "export", "check"))
    add_project_arguments(parser)
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="to import from or export to")
    parser.add_argument(
        "--only", type=names, action="extend", default=[], metavar="A,B", help="just these worlds"
    )


def run(args: Namespace) -> int:
    if (args.folder is None) != (args.action == "check"):
        wanted = "PROJECT" if args.action == "check" else "PROJECT FOLDER"
        raise KilnError(f"The form is: kiln-nb world {args.action} {wanted}")
    return _check(args) if args.action == "check" else _transfer(args)


def _transfer(args: Namespace) -> int:
    from kiln_core import Project
    from kiln_core.worlds import AwmFolder, export_folder, import_folder

    if args.action == "import":
        source = AwmFolder(args.folder)
        for name in args.only or source.scenarios:  # So that a mistake makes no project.
            source.require(name)
        done = import_folder(Project.open(args.project, create=True), args.folder, args.only)
    else:
        done = export_folder(Project.open(args.project), args.folder, args.only)
    if args.json:
        print_json(done.to_dict())
    else:
        _show(str(done))
    return int(bool(done.problems))


def _check(args: Namespace) -> int:
    import fastapi  # noqa: F401  (Without the extra, say so once, and not for each world.)

    from kiln_core import Runner
    from kiln_core.worlds.sources import open_worlds
    from kiln_core.worlds.world_check import check_all

    source, checks = open_worlds(args.project), []
    with Runner(None, grants_from(args), limits_from(args), trust=args.trust) as runner:
        for check in check_all(runner, source, args.only, progress=True):
            checks.append(check)
            if not args.json:
                _show(str(check))
    problems = source.problems
    if not checks and not problems:
        raise KilnError(f"{args.project} has no worlds to check.")
    ok = not problems and all(check.ok for check in checks)
    if args.json:
        print_json({"ok": ok, "problems": problems, "worlds": [c.to_dict() for c in checks]})
    else:
        for problem in problems:
            _show(f"Not checked: {problem}")
        if len(checks) > 1:
            _show(_totals(checks))
    return int(not ok)


def _totals(checks: list[WorldCheck]) -> str:
    tasks, proven = sum(each.tasks for each in checks), sum(len(each.proven) for each in checks)
    unknown = sum(len(each.not_proven) for each in checks)
    findings = counted(sum(len(each.findings) for each in checks), "finding")
    of_tasks = f"{proven:,} of {counted(tasks, 'task')} proven, and {unknown:,} with no solution"
    return f"In all: {findings}. {of_tasks}."


def _show(text: str) -> None:
    print(printable(text), flush=True)
