"""Say what a report was made from: its data, its scorers' versions and its date."""

from contextlib import suppress
from datetime import datetime

from kiln_core.rows.results import ScoredRows


def versions_of(rows: ScoredRows) -> dict[str, str]:
    return {column.source: column.version for column in rows.scores.values() if column.version}


def spell_date(date: str) -> str:
    with suppress(ValueError):
        return f"{datetime.fromisoformat(date):%Y-%m-%d %H:%M %Z}".strip()
    return date


def provenance(rows: ScoredRows) -> str:
    """Name in one line whichever of the data, the versions and the date are known."""
    scorers = ", ".join(f"{name} ({version})" for name, version in versions_of(rows).items())
    parts = {"Data": rows.about.data, "Scored by": scorers, "Date": spell_date(rows.about.date)}
    return " ".join(f"{label}: {part}." for label, part in parts.items() if part)
