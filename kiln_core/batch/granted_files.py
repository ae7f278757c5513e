"""Tell whether the files that a job may read have changed between two of its runs."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

from kiln_core.rows.stamps import ASKS_FOR_A_PATH, Condition, Conditions
from kiln_sandbox.paths import is_below

MOST_FILES = 50_000
# Past these, a file is known by its size and time of change, and not by its content.
MOST_FILES_READ, MOST_BYTES_READ = 2_000, 64_000_000
# These change as people work, so they count only if the code mentions their kind.
_UNRELATED_ENDINGS = (".ipynb", ".log", "nohup.out", ".kiln", ".swp", "~", ".DS_Store", "-shm")
_DOTTED_NAME = re.compile(r"""\.[\w-]+(?=["'/])""")  # As in "*.log" or "data/.cache/x".
_LIVE_FOLDERS = ("/proc", "/sys", "/dev", "/run")

Files = dict[str, tuple[int, int]]
"""The size and modification time of each path."""


class _Notes(msgspec.Struct):
    #: The exports that were made of the run's report.
    exports: list[str] = []
    #: The files that the code may write but has only ever left alone. None before the first run.
    left_alone: Files | None = None


class GrantedFiles:
    """The files granted to a run that writes `out`. Notes on them go in a hidden file beside `out`.

    Of the files that the code may write, only those that it has never written count as its input.
    """

    def __init__(
        self, read: Iterable[str], write: Iterable[str], out: Path, input_file: Path | None
    ) -> None:
        self._read, self._write = sorted(set(read)), tuple(sorted(set(write)))
        self._out, self._notes_path = out, out.with_name(f".{out.name}.files")
        self._notes = _Notes()
        with suppress(OSError, msgspec.DecodeError):
            self._notes = msgspec.json.decode(self._notes_path.read_bytes(), type=_Notes)
        self._own = {*self._notes.exports, *([os.path.realpath(input_file)] if input_file else [])}
        self._written_roots = tuple(map(os.path.realpath, self._write))
        self._watched: Files | None = None
        #: The granted folders that have too many files to compare them all.
        self.too_large: list[str] = []
        self._at_start = self._writable()

    def conditions(self, code: str) -> Conditions:
        """Digest the grants, with any logs, notebooks or hidden folders that `code` names."""
        found: Conditions = {}
        named = frozenset(_DOTTED_NAME.findall(code))
        for path in filter(os.path.exists, self._write):
            found[f"the grant to write {path}"] = Condition(
                "granted", "text", asked_for_by=ASKS_FOR_A_PATH
            )
        for path in filter(os.path.exists, self._read):
            root = os.path.realpath(path)
            files = self._list(root, self._written_roots, named)
            if len(files) == MOST_FILES:
                self.too_large.append(path)
            kind = "folder" if os.path.isdir(root) else "file"
            found[f"the granted {kind} {path}"] = Condition(
                _digest(root, files), asked_for_by=ASKS_FOR_A_PATH, detail=self._newer(root, files)
            )
        return found

    def changed_by_others(self) -> list[str]:
        before, now = self._notes.left_alone or {}, self._at_start
        changed = [path for path, seen in before.items() if now.get(path, seen) != seen]
        return [f"the granted file {path} changed" for path in changed]

    def begin(self, is_first: bool) -> None:
        """Note that the run has started. If it is killed, no writable file counts as input."""
        before = self._notes.left_alone or {}
        self._watched = {p: seen for p, seen in self._at_start.items() if is_first or p in before}
        if self._write:
            self._save(left_alone={})

    def end(self) -> None:
        if self._watched:
            now = self._writable()
            self._save(left_alone={p: s for p, s in self._watched.items() if now.get(p) == s})

    def note_export(self, path: Path) -> None:
        """Remember that this file is made from the run, so that it is not taken for its input."""
        roots = [*map(os.path.realpath, self._read), *self._written_roots]
        if str(path) not in self._notes.exports and is_below(str(path), tuple(roots)):
            self._notes.exports.append(str(path))
            self._save(self._notes.left_alone)

    def _save(self, left_alone: Files | None) -> None:
        self._notes.left_alone = left_alone
        with suppress(OSError, UnicodeError):  # The rows matter more than these notes.
            self._notes_path.write_bytes(msgspec.json.encode(self._notes))

    def _writable(self) -> Files:
        return {path: s for root in self._written_roots for path, s in self._list(root).items()}

    def _list(
        self, root: str, leaving_out: tuple[str, ...] = (), named: frozenset[str] = frozenset()
    ) -> Files:
        if is_below(root, (*_LIVE_FOLDERS, *leaving_out)):
            return {}
        paths = self._walk(root, set(leaving_out), named) if os.path.isdir(root) else [root]
        return dict(islice(_sizes_and_times(paths), MOST_FILES))

    def _walk(self, root: str, leaving_out: set[str], named: frozenset[str]) -> Iterator[str]:
        """List a folder's files, nearest first, without those that kiln-nb and Jupyter write."""
        folders, skipped = [root], self._own | leaving_out | set(_LIVE_FOLDERS)
        unrelated = tuple(ending for ending in _UNRELATED_ENDINGS if ending not in named)
        for folder in islice(folders, MOST_FILES):
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                continue
            if folder != root and any(_is_artifact_record(name) for name in entries):
                continue
            outputs = _output_names(entries)
            for name, entry in sorted(entries.items()):
                if entry.path in skipped or name.startswith(outputs):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if name in named or not (name.startswith(".") or name == "__pycache__"):
                        folders.append(entry.path)
                elif not name.endswith(unrelated):
                    yield entry.path

    def _newer(self, root: str, files: Files) -> str:
        """Name a few of a folder's files that are newer than the output file."""
        with suppress(OSError):
            written = self._out.stat().st_mtime_ns
            newer = [path for path, (_, time) in files.items() if time >= written and path != root]
            if newer:
                return f" (see {', '.join(os.path.relpath(path, root) for path in newer[:3])})"
        return ""


def _is_artifact_record(name: str) -> bool:
    return name.endswith(".kiln") and name != "project.kiln"


def _output_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return how the names of output files and their companions start. Each has a lock file."""
    locks = [name for name in names if name.endswith((".jsonl.lock", ".ndjson.lock"))]
    stems = [name.removesuffix(".lock") for name in locks if name.startswith(".")]
    return (*stems, *(stem[1:] for stem in stems))


def _sizes_and_times(paths: Iterable[str]) -> Iterator[tuple[str, tuple[int, int]]]:
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            yield path, (status.st_size, status.st_mtime_ns)


def _digest(root: str, files: Files) -> str:
    largest_read = MOST_BYTES_READ // len(files) if 0 < len(files) <= MOST_FILES_READ else -1
    lines = []
    for path, (size, time) in files.items():
        content = str(time)
        if size <= largest_read:
            with suppress(OSError), open(path, "rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(f"{path[len(root) :]}\0{size}\0{content}")
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()
