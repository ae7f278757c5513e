"""A run of tests, as a card."""

from __future__ import annotations

from collections.abc import Sequence

from kiln_core.testing.run.results import TestRun
from kiln_core.views import markup
from kiln_nb.display.card_builder import CardBuilder, CardSection, Tone
from kiln_sandbox.loading import source_lines

MOST_FAILURES = 10
MOST_LINES = 12
MOST_LISTED = 200


def view(run: TestRun, notes: Sequence[str] = (), with_log: bool = False) -> CardBuilder:
    """Describe a run. `with_log` shows pytest's own output, where most of its flags take effect."""
    blocks = [CardSection("", run.problem, "failure")]
    for case in run.failures[:MOST_FAILURES]:
        blocks.append(CardSection(f"{case.outcome.upper()} {case.name}", case.detail, "failure"))
        blocks.append(CardSection(f"Printed by {case.name}", case.printed))
    if more := run.failures[MOST_FAILURES:]:
        names = _listed([case.name for case in more])
        blocks.append(CardSection(f"{len(more):,} more did not pass", names, folded=True))
    if run.coverage and run.missed:
        blocks.append(CardSection(run.coverage.removesuffix("."), _unreached(run)))
    if with_log and run.log != run.problem:
        blocks.append(CardSection("pytest's output", run.log))
    else:
        rows = [
            f"{case.outcome:8}{case.name}  {'' if case.is_bad else case.detail}".rstrip()
            for case in run.cases
        ]
        blocks.append(CardSection("Each test", _listed(rows), folded=True))
    badges: list[tuple[str, Tone]] = [(run.summary, "good" if run.ok else "bad")]
    if run.coverage and not run.missed:
        badges.append(("every line reached", "good"))
    if run.confined:
        badges.append(("confined", "muted"))
    badges.append((markup.duration(run.seconds), "muted"))
    return CardBuilder(run.artifact.key, badges, notes=notes, warnings=run.warnings, blocks=blocks)


def _listed(rows: list[str]) -> str:
    return "\n".join([*rows[:MOST_LISTED], "..."] if len(rows) > MOST_LISTED else rows)


def _unreached(run: TestRun) -> str:
    lines = dict(enumerate(source_lines(run.artifact.code), run.artifact.origin.first_line))
    rows = [f"{n:>4}  {markup.clip(lines.get(n, ''), 200)}" for n in run.missed[:MOST_LINES]]
    return "\n".join([*rows, "     ..."] if len(run.missed) > MOST_LINES else rows)
