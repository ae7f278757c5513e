"""Report what is broken, out of date or untested in a project. No artifact's code runs.

The exit status is 1 if anything is broken, duplicated or missing. --strict adds any finding.
"""

import argparse
import os
from collections import Counter
from textwrap import indent

from kiln_core.base.words import counted
from kiln_nb.cli import print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from kiln_nb.options import add_project_arguments

    add_project_arguments(parser)
    parser.add_argument("--strict", action="store_true", help="fail on any finding")


def run(args: argparse.Namespace) -> int:
    from kiln_core.check import check
    from kiln_core.store import Project
    from kiln_nb.options import grants_from

    project = Project.open(args.project)
    checked = check(project, grants_from(args))
    ok = not any(args.strict or finding.is_error for finding in checked.findings)
    if args.json:
        findings = [
            vars(finding) | {"path": os.path.relpath(finding.path, project.folder)}
            for finding in checked.findings
        ]
        print_json({"ok": ok, "counts": checked.counts, "findings": findings})
        return int(not ok)
    for finding in checked.findings:
        print(printable(f"{finding.category}: {os.path.relpath(finding.path, project.folder)}"))
        print(indent(printable(finding.message), "  "))
    held = [counted(n, kind) for kind, n in checked.counts.items() if n]
    totals = Counter(finding.category for finding in checked.findings)
    verdict = ", ".join(f"{n:,} {category}" for category, n in totals.items()) or "nothing wrong"
    print(printable(f"{project.name} ({', '.join(held) or 'no artifacts'}): {verdict}."))
    return int(not ok)
