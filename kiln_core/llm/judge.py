"""What `llm_judge` asks a model for, and what each answer is worth."""

from collections.abc import Mapping
from typing import Any

VERDICTS = {"pass": 1.0, "fail": 0.0, "critical": -1.0}
SCALES: dict[str, dict[str, Any]] = {
    "pass_fail": {"type": "string", "enum": ["pass", "fail"]},
    "pass_fail_critical": {
        "type": "string",
        "enum": list(VERDICTS),
        "description": "Keep critical for a very severe failure.",
    },
    "five_star": {
        "type": "integer",
        "minimum": 1,
        "maximum": 5,
        "description": "From 1, the worst, to 5, the best.",
    },
    "number": {"type": "number"},
    "label": {"type": "string", "description": "A short name for the category."},
}
REASON = {"type": "string", "description": "Think it through briefly here, before you score."}


def reason_key(score_keys: Mapping[str, str]) -> str:
    """Return the key under which the judge gives its reason, which no score has."""
    key = "reason"
    while key in score_keys:
        key = f"judge_{key}"
    return key


def answer_schema(score_keys: Mapping[str, str], instructions: Mapping[str, str]) -> dict[str, Any]:
    """Build the schema of a reason and then a verdict, the order in which a model writes them.

    `instructions` are an eval's words on each score.
    """
    properties = {key: dict(SCALES[kind]) for key, kind in score_keys.items()}
    for key, scale in properties.items():
        if key in instructions:
            scale["description"] = f"{instructions[key]} {scale.get('description', '')}".strip()
    properties = {reason_key(score_keys): REASON, **properties}
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def scores_from(answer: Mapping[str, Any], score_keys: Mapping[str, str]) -> dict[str, float | str]:
    """Turn a verdict that fits the schema into scores."""
    return {
        key: answer[key] if kind == "label" else float(VERDICTS.get(answer[key], answer[key]))
        for key, kind in score_keys.items()
    }
