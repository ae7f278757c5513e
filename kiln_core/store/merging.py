"""Three-way merges of two edits of one artifact, from the version that both began with."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from kiln_core.store.artifact import A, Artifact
from kiln_core.store.text_merge import merge_text
from kiln_core.store.versions import companions

_ABSENT = object()


@dataclass(frozen=True)
class Merge(Generic[A]):
    """Both edits in one unsaved artifact, whose code is not checked since it may hold markers.

    `conflicts` has a sentence for each part that both sides changed in different ways.
    """

    artifact: A
    conflicts: list[str]


def merge(base: A | None, ours: A, theirs: A, labels: Sequence[str]) -> Merge[A]:
    """Merge the code and each setting. Where both changed one setting, `ours` is kept."""
    code, has_conflicts = merge_text(base.code if base else "", ours.code, theirs.code, labels)
    conflicts = []
    if has_conflicts:
        conflicts.append(
            "Both changed the same lines of code: choose between them at each <<<<<<<."
        )

    def merged(path: str, old: Any, mine: Any, other: Any) -> Any:
        if other in (old, mine):
            return mine
        if mine == old:
            return other
        if isinstance(mine, dict) and isinstance(other, dict):
            old = old if isinstance(old, dict) else {}
            parts = {
                key: merged(f"{path}.{key}", *(d.get(key, _ABSENT) for d in (old, mine, other)))
                for key in mine | other
            }
            return {key: part for key, part in parts.items() if part is not _ABSENT}
        if _are_names(mine) and _are_names(other):
            old = old if isinstance(old, list) else []
            both = dict.fromkeys([*mine, *other])
            return [name for name in both if name not in old or (name in mine and name in other)]
        conflicts.append(
            f"Both changed {path}. It is as in {labels[0]}; {labels[1]} has {_spelled(other)}."
        )
        return mine

    settings = {
        name: merged(name, getattr(base, name, _ABSENT), getattr(ours, name), getattr(theirs, name))
        for name in ours.merged_fields()
    }
    if ours.files or theirs.files:
        sides = (dict(base.files) if base else {}, dict(ours.files), dict(theirs.files))
        settings["files"] = merged("files", *sides)
        settings["files_named"] = list(dict.fromkeys(ours.files_named + theirs.files_named))
    return Merge(theirs.clone(**settings).own_copy(code=code), conflicts)


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _spelled(value: Any) -> str:
    if value is _ABSENT:
        return "removed it"
    if isinstance(value, bytes):
        return f"another of {len(value):,} bytes"
    return json.dumps(value, ensure_ascii=False, default=str)[:300]


def merged_companions(
    kind: type[Artifact], base: Path | None, folders: dict[str, Path]
) -> dict[Path, bytes | Path]:
    """Merge the tests and other files in the folders of versions, which are given by their ids.

    A file whose edits conflict is kept twice: the second has its version's id in its name.
    """

    def files_in(folder: Path | None) -> dict[Path, bytes | Path]:
        return {f.relative_to(folder): f for f in companions(kind, folder)} if folder else {}

    (_, first), *others = folders.items()
    old, files = files_in(base if others else None), files_in(first)
    for id, folder in others:
        theirs = files_in(folder)
        for name in {*files, *theirs}:
            before, mine, other = (_content(each.get(name)) for each in (old, files, theirs))
            if other in (before, mine) or (other is None and mine != before):
                continue
            if other is None:
                del files[name]
            elif mine in (before, None):
                files[name] = theirs[name]
            elif (whole := _merged_file(before, mine, other)) is not None:
                files[name] = whole
            else:
                stem = name.stem.removesuffix("_test")  # So that pytest still collects it.
                files[name.with_stem(f"{stem}_{id}{name.stem[len(stem) :]}")] = theirs[name]
    return files


def _content(file: bytes | Path | None) -> bytes | Path | None:
    """Return a file's bytes. A link is never followed, and stands for where it leads."""
    if isinstance(file, Path):
        return file.readlink() if file.is_symlink() else file.read_bytes()
    return file


def _merged_file(*contents: bytes | Path | None) -> bytes | None:
    """Return the merged text, or None if the edits conflict or the file is not text."""
    if any(isinstance(content, Path) for content in contents):
        return None
    try:
        base, ours, theirs = (c.decode() if isinstance(c, bytes) else "" for c in contents)
    except UnicodeDecodeError:
        return None
    text, has_conflicts = merge_text(base, ours, theirs, ("ours", "theirs"))
    return None if has_conflicts else text.encode()
