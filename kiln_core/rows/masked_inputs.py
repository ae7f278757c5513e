"""Mask the secrets in a stored row's input, in a way that lets a resume still check the input."""

import json
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from kiln_core.base.masking import masked
from kiln_core.rows.results import MaskedInput, ScoredRow
from kiln_core.rows.stamps import is_guessable, quick_digest, slow_digest
from kiln_sandbox import secrets


def without_secrets(row: ScoredRow, encoded_input: bytes, salt: str) -> ScoredRow:
    """Return a copy of the row that is safe to store."""
    cells = msgspec.json.decode(encoded_input)
    safe = msgspec.structs.replace(row, printed=secrets.mask(row.printed))
    if (hidden := masked(cells, numbers=True)) != cells:
        text = encoded_input.decode()
        spans = secrets.find(text)
        safe.input, safe.masked = hidden, MaskedInput(spans, _digest(text, spans, salt))
    return safe


def is_same_input(stored: MaskedInput, encoded_input: bytes, salt: str) -> bool:
    """Tell whether this input is the one that was masked, and if so go on masking its secrets.

    They may be unknown to this process, as when a key has been replaced since.
    """
    text = encoded_input.decode()
    if _digest(text, stored.spans, salt) != stored.digest:
        return False
    for start, end, name in stored.spans:
        with suppress(ValueError):  # A shortened secret may end inside an escape.
            secrets.remember(name, json.loads(f'"{text[start:end]}"'))
    return True


def _digest(text: str, spans: Sequence[secrets.Span], salt: str) -> str:
    """Digest the secrets slowly, which is done once for each, and the text around them quickly."""
    parts, done = [], 0
    for start, end, _ in spans or [(0, len(text), "")]:
        parts += [text[done:start], _stand_in(text[start:end], salt)]
        done = end
    return quick_digest(json.dumps([*parts, text[done:]]))


def _stand_in(secret: str, salt: str) -> str:
    """Return a secret's slow digest, or only its mask if it could be guessed from a digest."""
    if is_guessable(secret) and (name := secrets.mask(secret)) != secret:
        return name
    return slow_digest(secret, salt)
