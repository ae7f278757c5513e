"""Turn a notebook's variable into a test, for %kiln_to_test."""

from __future__ import annotations

from typing import Any

from kiln_core import CallResult, testing
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, CodeScorer
from kiln_nb.display.card_builder import CardBuilder, CardSection, show
from kiln_nb.options import cell_of_tests
from kiln_nb.session import Session
from kiln_nb.session.bound import Bound


def keep(
    session: Session,
    variable: str,
    *,
    row: int | None = None,
    call: int | None = None,
    expected: dict[str, float | str | None] | float | str | None = None,
    scorer: str | None = None,
    name: str | None = None,
    save: bool = False,
    file: str | None = None,
) -> None:
    """Make a test of what a variable holds, in a new cell or in a saved file."""
    if variable not in session.shell.user_ns:
        raise KilnError(f"The notebook has no variable {variable!r}.")
    held = session.shell.user_ns[variable]
    if hasattr(held, "trace") and hasattr(held, "calls"):  # Its class would be slow to import.
        held = held.call(len(held.calls) if call is None else call)
    elif call is not None and row is not None and hasattr(held, "in_worlds"):
        held, row = _called_again(session, held, row, call), None
    elif call is not None:
        raise KilnError(
            "--call is for a conversation: `said = tool.ask(...)`, or a rollout's --row N."
        )
    artifact: Artifact
    if row is not None or hasattr(held, "rows"):
        if row is None or not hasattr(held, "rows"):
            raise KilnError("A report and --row go together, as in `%kiln_to_test report --row 7`.")
        artifact = _scorer_of(session, held, scorer, expected)
        code = testing.from_row(session.runner, artifact, held.row(row), expected, name)
    elif expected is not None:
        raise KilnError("--expect is for a row of a report. Edit the new cell instead.")
    else:
        if isinstance(held, Bound) and (held := held.last) is None:
            raise KilnError(f"{variable} has not been called since it was defined. Call it first.")
        if isinstance(held, CallResult):
            artifact, code = held.artifact, testing.from_call(held, name, runner=session.runner)
        elif hasattr(held, "verdicts"):
            artifact, code = held.world, testing.from_episode(held, name)
        elif hasattr(held, "proof"):
            code = testing.from_finding(held, name)
            artifact = session.find(held.proof.world, "world")
        else:
            raise KilnError(
                f"{variable} is a {type(held).__name__}. Name a tool or scorer (for its last "
                "call), a call's result, a conversation, a report, an episode or a finding."
            )
    if not save:
        session.new_cell(cell_of_tests(artifact.key, code))
        return
    path = testing.append_test(session.runner, artifact, code, file)
    note = f"It is in {path.relative_to(session.require_project().folder.parent)}."
    blocks = [CardSection("", code, "code")]
    show(CardBuilder(artifact.key, [("test saved", "good")], notes=[note], blocks=blocks))


def _called_again(session: Session, report: Any, row: int, number: int) -> CallResult:
    """Make a call of a rollout's row once more, since a row does not keep its nested calls."""
    from kiln_core.rollouts.tool_use import call_in

    if report.in_worlds:
        raise KilnError(
            "A call in a world depends on those before it, so it is no test by itself. "
            "Play the calls in an episode, and keep that."
        )
    name, arguments = call_in(report.row(row).input, number)
    if (tool := session.runner.catalog.code_tool(name)) is None:
        raise KilnError(f"Call {number} is to {name}, which is not one of your code tools.")
    return session.runner.call(tool, arguments)


def _scorer_of(session: Session, report: Any, name: str | None, expected: object) -> CodeScorer:
    columns = report.rows.scores
    named = [key for key in expected if key in columns] if isinstance(expected, dict) else []
    sources = {name} if name else {columns[key].source for key in named or columns}
    if len(sources) != 1:
        raise KilnError(f"Choose one of {', '.join(sorted(sources))} with --scorer.")
    found = session.find(sources.pop(), "scorer")
    assert isinstance(found, CodeScorer)
    return found
