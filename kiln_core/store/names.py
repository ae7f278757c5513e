"""Kiln's rules for ids, names and folders."""

import keyword
import random
import re
from collections.abc import Container
from unicodedata import normalize

PROJECT_FILE = "project.kiln"
NOTES_FILE = "kiln_nb.json"

_FORBIDDEN = re.compile(r'[/\\?%*:|"<>.,;=\x00-\x1f\ud800-\udfff]')
_BAD_SPACING = re.compile(r"[^\S ]|  |__|^[ _]|[ _]\Z")
_ALLOWABLE_TOOL_ID = re.compile(
    r"""kiln_tool::(?:(?:add|subtract|multiply|divide)_numbers|llm|llm_judge|call_kiln_api)
      | (?:kiln_tool::code|kiln_tool::rag|kiln_task)::(?:(?!::).)+
      | mcp::(?:local|remote)::(?:(?!::).)+::(?:(?!::).)+""",
    re.VERBOSE,
)
_UNCALLABLE_TOOL_ID = re.compile(r"kiln_tool::skill::|kiln_unmanaged::")
# Not the shared generator: an author's random.seed() must not make ids repeat.
_random = random.SystemRandom()


def new_id() -> str:
    return str(_random.randrange(10**11, 10**12))


def checked_name(typed: str, limit: int = 120) -> str:
    """Return the name in the decomposed form (NFKD) that Kiln insists on, or raise ValueError."""
    name = normalize("NFKD", typed)
    if not 1 <= len(name) <= limit:
        rule = f"needs 1 to {limit} characters, and has {len(name)}"
    elif found := _FORBIDDEN.search(name):
        rule = f'cannot hold {found[0]!r} (Kiln refuses / \\ ? % * : | " < > . , ; = in names)'
    elif _BAD_SPACING.search(name):
        rule = "can have spaces and underscores only one at a time, and not at either end"
    else:
        return name
    raise ValueError(f"the name {typed[:150]!r} {rule}. Try {to_kiln_name(typed, limit)!r}")


def to_kiln_name(text: str, limit: int = 120) -> str:
    """Return the nearest name to `text` that Kiln accepts."""
    spaced = " ".join(_FORBIDDEN.sub(" ", normalize("NFKD", text)).split())
    return re.sub("_+", "_", spaced).strip(" _")[:limit].strip(" _") or "Untitled"


def identifier(name: str, kind: str) -> str:
    """Return the Python name for a display name, as `is_short` for "Is short"."""
    key = normalize("NFKC", name)
    if not key.isidentifier():
        kept = "".join(c if f"_{c}".isidentifier() else " " for c in key.lower())
        key = "_".join(kept.split())
    if not key.isidentifier() or keyword.iskeyword(key):
        key = f"{kind}_{key}".rstrip("_")
    return key


def is_same_name(one: str, other: str) -> bool:
    """Return whether two display names differ only in case, or in underscores for spaces."""
    one, other = (normalize("NFKD", name).casefold().replace("_", " ") for name in (one, other))
    return one == other


def folder_name(id: str, name: str) -> str:
    # An id read from a file may be any string, and must not steer the path.
    return f"{to_kiln_name(id, 64)} - {name[:32].rstrip(' _')}"


def score_key(name: str) -> str:
    """Return the key under which a scorer gives the score of this name."""
    return re.sub(r"[^a-z0-9_]", "", name.strip().lower().replace(" ", "_"))


def is_from_later_kiln(tool_id: str) -> bool:
    """Return whether this looks like a tool id, of a kind that Kiln 1.2.0 does not have."""
    return "::" in tool_id and not (
        _ALLOWABLE_TOOL_ID.fullmatch(tool_id) or _UNCALLABLE_TOOL_ID.match(tool_id)
    )


def checked_allowlist(ids: list[str], stored: Container[object] = ()) -> list[str]:
    """Return the ids, or raise ValueError. An unknown kind passes only if it is `stored`."""
    for position, id in enumerate(ids):
        if not (_ALLOWABLE_TOOL_ID.fullmatch(id) or (id in stored and is_from_later_kiln(id))):
            raise ValueError(
                f"{id!r} is not the id of a tool that code may call. Ids look like "
                "'kiln_tool::code::ID', 'kiln_tool::add_numbers' or 'mcp::local::SERVER::TOOL'"
            )
        if id in ids[:position]:
            raise ValueError(f"{id!r} is listed twice")
    return ids
