"""The views of steps, verdicts and rollouts share this wording and these blocks."""

from kiln_core.views.blocks import Block, Cell, Fold, Text

OUTPUT_CHARS, TRACEBACK_CHARS = 4000, 8000
_TONES = {
    "complete": "good",
    "running": "good",
    "nothing found": "good",
    "closed": "muted",
    "not verified": "muted",
    "not complete": "warn",
}


def badge(label: str) -> Cell:
    return Cell(label, _TONES.get(label, "warn" if label.startswith("reward ") else "bad"))


def brief(value: object, limit: int = 200) -> str:
    """Return text, or any other value as JSON, on one short line."""
    from kiln_core.views import layout, markup

    return layout.line(value if isinstance(value, str) else markup.pretty(value, None), limit)


def spelled_call(name: str, arguments: object) -> str:
    given = arguments.items() if isinstance(arguments, dict) else [("input", arguments)]
    from kiln_core.views import markup

    inside = ", ".join(f"{key}={markup.pretty(value, None)}" for key, value in given)
    return markup.clip(f"{name}({inside})")


def call_block(
    spelled: str,
    output: str,
    is_error: bool,
    traceback: str | None,
    printed: str = "",
    is_open: bool = False,
) -> Fold:
    """Show one call as a line that opens to its result."""
    body = [Text("", printed, "muted", OUTPUT_CHARS)] if printed else []
    if not (traceback and traceback in output):
        body.append(Text("", output, limit=OUTPUT_CHARS))
    if traceback:
        body.append(Text("", traceback, "bad", TRACEBACK_CHARS))
    is_open = is_open or is_error
    badges = [Cell("error", "bad")] if is_error else []
    if is_open:
        return Fold(spelled, badges, "", body, len(body), open=True)
    return Fold(spelled, badges, f"-> {brief(output, 80)}", body)


def returned_block(result: object) -> Block:
    from kiln_core.views import markup

    body = Text("", markup.pretty(result), limit=OUTPUT_CHARS)
    return Fold("What the verifier returned", (), brief(result, 80), [body])
