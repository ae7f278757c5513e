"""The types of scores, and how an eval's files hold them.

Kiln loads no eval that has a number or a label. So those are in the kiln_nb.json beside it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from kiln_core.store.errors import LoadError
from kiln_core.store.names import NOTES_FILE
from kiln_core.store.reading import Document, read_json

ScoreType = Literal["pass_fail", "pass_fail_critical", "five_star", "number", "label"]
#: The types that Kiln has, each with its worst and its best value.
SCORE_RANGES: dict[str, tuple[float, float]] = {
    "pass_fail": (0.0, 1.0),
    "pass_fail_critical": (-1.0, 1.0),
    "five_star": (1.0, 5.0),
}


def not_in_kiln(scores: Mapping[str, str]) -> dict[str, str]:
    """Return those of the scores whose type Kiln lacks."""
    return {name: type for name, type in scores.items() if type not in SCORE_RANGES}


def output_scores(scores: Mapping[str, str]) -> list[Document]:
    """List the scores for an eval's own file. Kiln needs at least one, if only as a stand-in."""
    known = [{"name": name, "type": type} for name, type in scores.items() if type in SCORE_RANGES]
    name, type = next(iter(scores.items()))
    instruction = f"This stands in for a {type}, which only kiln-nb can score."
    return known or [{"name": name, "type": "pass_fail", "instruction": instruction}]


def scores_in(path: Path, document: Document) -> dict[str, Any]:
    """Return the names and types of the scores of the eval whose file this is."""
    try:
        scores = {score["name"]: score["type"] for score in document["output_scores"]}
    except (KeyError, TypeError):
        raise LoadError(path, '"output_scores" must list a name and a type for each.') from None
    notes = path.with_name(NOTES_FILE)
    noted = read_json(notes).get("scores", {}) if notes.exists() else {}
    if not (isinstance(noted, dict) and all(isinstance(type, str) for type in noted.values())):
        raise LoadError(notes, '"scores" must give a type for each name.')
    scores |= not_in_kiln(noted)
    return {name: scores[name] for name in (*noted, *scores) if name in scores}
