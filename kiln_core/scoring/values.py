"""Turn what a scorer returns into scores. This is the only place that does so."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from kiln_core.base.masking import masked
from kiln_core.rows.results import Score
from kiln_core.store import SCORE_RANGES, score_key
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.secrets import mask

#: How far past its range a score may be by rounding alone. It covers sums of 32-bit floats.
ROUNDING = 5e-6
#: The largest `number`, whose square must still be finite.
LARGEST_NUMBER = 1e100
LONGEST_LABEL = 200
OTHER_SCORES = Remedy("scores", ", or declare its scores with --scores (scores=)")


class BadScore(ValueError):
    """The returned value is not this scorer's scores."""


def to_scores(value: Any, types: Mapping[str, str]) -> tuple[dict[str, Score], list[str]]:
    """Return the scores, and a sentence for each liberty that Kiln would refuse.

    Raises BadScore if the value is not these scores.
    """
    warnings = []
    bare = str if "label" in types.values() else int | float
    if isinstance(value, bare) and len(types) == 1:
        [key] = types
        value = {key: value}
        warnings.append(f'Kiln would refuse a bare value from score(): return {{"{key}": ...}}.')
    elif not isinstance(value, dict):
        raise BadScore(f"score() returned {_shown(value)}. It must return {_shape(types)}.")
    if value.keys() != types.keys():
        renamed = {score_key(name): score for name, score in value.items()}
        if renamed.keys() != types.keys() or len(renamed) != len(value):
            raise BadScore(
                f"score() returned the keys {_shown(list(value))}. It must return "
                f"{_shape(types)}{OTHER_SCORES.advice}. "
                "Give None for a score that does not apply."
            )
        value = renamed
        warnings.append(f"Kiln would refuse a score's name as its key: return {_shape(types)}.")
    scores = {key: _score(key, type, value[key], warnings) for key, type in types.items()}
    runs_in_kiln = all(type in SCORE_RANGES for type in types.values())
    return scores, warnings if runs_in_kiln else []


def _score(key: str, type: str, value: Any, warnings: list[str]) -> Score:
    if value is None:
        warnings.append(f"Kiln would refuse None for the score {key}, as it needs every score.")
        return None
    if type == "label":
        return _label(key, value)
    low, high = SCORE_RANGES.get(type, (-LARGEST_NUMBER, LARGEST_NUMBER))
    # NaN fails this comparison too.
    if not isinstance(value, int | float) or not low - ROUNDING <= value <= high + ROUNDING:
        if isinstance(value, str):
            advice = f" For a category, declare it as {key}:label."
        elif isinstance(value, int | float) and abs(value) <= LARGEST_NUMBER:
            advice = f" For a value of any size, declare it as {key}:number."
        else:
            advice = ""
        raise BadScore(
            f"{key} is {_shown(value)}, and a {type} score must be a number from "
            f"{low:g} to {high:g}.{advice}"
        )
    if isinstance(value, bool):
        if type == "five_star":
            raise BadScore(f"{key} is {value}, and a five_star score must be a number of stars.")
        warnings.append(f"Kiln would refuse a bool for the score {key}: wrap it in float().")
    if not low <= value <= high:
        warnings.append(
            f"Kiln would refuse the score {key} where rounding takes it past its range: "
            f"return min(max(value, {low:g}), {high:g})."
        )
    return float(min(max(value, low), high))


def _label(key: str, value: Any) -> str:
    if not isinstance(value, str | int) or not 0 < len(str(value).strip()) <= LONGEST_LABEL:
        raise BadScore(
            f"{key} is {_shown(value)}, and a label must be a text of 1 to {LONGEST_LABEL} "
            "characters. Give None where it does not apply, and print anything longer."
        )
    return mask(str(value).strip())


def _shape(types: Mapping[str, str]) -> str:
    return "{" + ", ".join(f'"{key}": ...' for key in types) + "}"


def _shown(value: Any) -> str:
    return reprlib.repr(masked(value))  # Masked first: a secret that is cut short would get past.
