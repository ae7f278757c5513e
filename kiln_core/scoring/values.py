"""The one place where what a scorer returns becomes scores."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from kiln_core.base.masking import masked
from kiln_core.store import SCORE_RANGES, score_key


class BadScore(ValueError):
    """The returned value is not this scorer's scores."""


def to_scores(value: Any, types: Mapping[str, str]) -> tuple[dict[str, float], list[str]]:
    """The scores, and a sentence for each liberty that Kiln would refuse. Raises BadScore."""
    warnings = []
    if isinstance(value, int | float) and len(types) == 1:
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
                f"{_shape(types)}, or declare its scores with --scores (scores=)."
            )
        value = renamed
        warnings.append(f"Kiln would refuse a score's name as its key: return {_shape(types)}.")
    scores = {}
    for key, type in types.items():
        score = value[key]
        low, high = SCORE_RANGES[type]
        # NaN fails this comparison too.
        if not isinstance(score, int | float) or not low <= score <= high:
            raise BadScore(
                f"{key} is {_shown(score)}, and a {type} score must be a number from "
                f"{low:g} to {high:g}."
            )
        if isinstance(score, bool):
            if type == "five_star":
                raise BadScore(
                    f"{key} is {score}, and a five_star score must be a number of stars."
                )
            warnings.append(f"Kiln would refuse a bool for the score {key}: wrap it in float().")
        scores[key] = float(score)
    return scores, warnings


def _shape(types: Mapping[str, str]) -> str:
    return "{" + ", ".join(f'"{key}": ...' for key in types) + "}"


def _shown(value: Any) -> str:
    return reprlib.repr(masked(value))  # Masked first: a secret that is cut short would get past.
