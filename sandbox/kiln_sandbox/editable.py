"""Packages installed with `pip install -e`: which files are their code, and whether it changed.

A checkout may hold anything, so only Python sources and extension modules count as its code.
"""

import ast
import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import all_suffixes
from pathlib import Path

OUR_PACKAGES = ("kiln_sandbox", "kiln_core", "kiln_nb")
_CODE_SUFFIXES = tuple(all_suffixes())
_IMPORT = re.compile(
    r"""\bfrom\s+(\w+)|\bimport[ \t]+([\w., \t]+)|(?:import_module|__import__)\(\s*f?["'](\w+)"""
)
MOST_SINGLE_FILES = 200
"""The most files that get a rule each. Past this, a folder of nothing but code gets one in all."""
FileStamp = tuple[int, int, int] | None


def _stamp(path: str) -> FileStamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns ^ status.st_mtime_ns << 64


def imported_names(code: str) -> set[str]:
    """Return the top-level names that the code may import, without the cost of parsing it."""
    parts = ",".join(map("".join, _IMPORT.findall(code))).split(",")
    return {re.split(r"[.\s]", part.strip())[0] for part in parts}


@dataclass(frozen=True, eq=False)
class Listing:
    """The code that lay under a package's folder at one moment."""

    files: tuple[str, ...]
    readable: tuple[str, ...]
    """Paths that cover those files, their compiled forms and their package's metadata."""
    folders: dict[str, FileStamp]

    @classmethod
    def of(cls, place: str) -> "Listing":
        if not os.path.isdir(place):
            return cls((place,), (place,), {place: _stamp(place)})
        files, generated, waiting = [], [], [place]
        folders: dict[str, FileStamp] = {}
        mixed: set[str] = set()
        for folder in waiting:
            if (stamp := _stamp(folder)) in folders.values():
                continue  # A link has led back to a folder that we have seen.
            folders[folder] = stamp
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    name, is_folder = entry.name, entry.is_dir()
                    if not is_folder and name.endswith(_CODE_SUFFIXES):
                        files.append(entry.path)
                    elif is_folder and (name == "__pycache__" or name.endswith(".egg-info")):
                        generated.append(entry.path)
                    elif is_folder and name.isidentifier() and name != "node_modules":
                        waiting.append(entry.path)
                    else:
                        mixed.update(map(str, Path(entry.path).parents))
        readable = [*files, *generated]
        if len(files) > MOST_SINGLE_FILES:
            readable = [p for p in [*readable, *folders] if os.path.dirname(p) in mixed]
            readable = [p for p in readable if p not in mixed] if mixed else [place]
        return cls(tuple(sorted(files)), tuple(readable), folders)

    def is_current(self) -> bool:
        """Tell whether no file has since been added, removed or replaced."""
        return all(_stamp(folder) == stamp for folder, stamp in self.folders.items())


class EditableInstalls:
    """The editable installs that some site folders name."""

    def __init__(self, site_folders: list[str]) -> None:
        self.checkouts: list[str] = []
        """Folders on the path that hold more than packages, and so are taken off it."""
        self.packages: dict[str, str] = {}
        """The packages and modules of those checkouts, by name."""
        self.source_folders: list[str] = []
        """Folders named src, which stay on the path."""
        self._mapped: dict[str, str] = {}
        self._listings: dict[str, Listing] = {}
        self._imports: dict[str, tuple[tuple[FileStamp, ...], set[str]]] = {}
        self._readable: tuple[list[Listing], tuple[str, ...]] = [], ()
        for folder in site_folders:
            self._read_site_folder(Path(folder), site_folders)
        places = {**self._mapped, **self.packages}
        self.ours = [places.pop(name) for name in OUR_PACKAGES if name in places]
        self._places = places
        self.roots = (*self.source_folders, *places.values())
        """Every file and folder under which the user's editable code lies."""

    def _read_site_folder(self, site_folder: Path, site_folders: list[str]) -> None:
        entries = os.listdir(site_folder)
        projects = {name.partition("-")[0].lower() for name in entries if name.endswith("-info")}
        for name in entries:
            if name.endswith(".pth"):
                for line in (site_folder / name).read_text("utf-8", "replace").splitlines():
                    entry = os.path.abspath(site_folder / line.rstrip())
                    is_path = line.strip() and not line.startswith(("#", "import ", "import\t"))
                    if is_path and os.path.isdir(entry) and not entry.startswith((*site_folders,)):
                        self._add_path_entry(entry, projects)
            elif re.fullmatch(r"__editable___.*_finder\.py", name):  # From setuptools.
                text = (site_folder / name).read_text("utf-8")
                if mapping := re.search(r"^MAPPING.*?= (\{.*\})$", text, re.MULTILINE):
                    for module, place in ast.literal_eval(mapping[1]).items():
                        self._mapped[module] = place if os.path.isdir(place) else f"{place}.py"

    def _add_path_entry(self, entry: str, projects: set[str]) -> None:
        if os.path.basename(entry) == "src":
            self.source_folders.append(entry)
            return
        self.checkouts.append(entry)
        for child in Path(entry).iterdir():
            is_module = child.suffix == ".py" and child.stem.lower() in projects
            if is_module or os.path.isfile(child / "__init__.py"):
                self.packages.setdefault(child.stem, str(child))

    def listing(self, place: str) -> Listing:
        """Return what is under a place now. It is the same object until that changes."""
        if (listing := self._listings.get(place)) is None or not listing.is_current():
            listing = self._listings[place] = Listing.of(place)
        return listing

    def readable(self) -> tuple[str, ...]:
        """Return what confined code may read now. It is the same object until that changes."""
        if self.roots and (listings := list(map(self.listing, self.roots))) != self._readable[0]:
            self._readable = listings, tuple(path for each in listings for path in each.readable)
        return self._readable[1]

    def places_of(self, name: str) -> list[str]:
        """Return where a top-level name's editable code is: nowhere, for most names."""
        found = [place for key, place in self._places.items() if key.partition(".")[0] == name]
        for folder in self.source_folders if name.isidentifier() else ():
            found += filter(os.path.exists, (os.path.join(folder, name + e) for e in ("", ".py")))
        return found

    def among(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return those of these top-level names that are editable packages."""
        return tuple(sorted(filter(self.places_of, names))) if self.roots else ()

    def stamps(self, names: Iterable[str]) -> dict[str, tuple[FileStamp, ...]]:
        """Stamp the editable packages among `names`, and those that they import in turn."""
        found: dict[str, tuple[FileStamp, ...]] = {}
        waiting = set(names) if self.roots else set()
        while waiting:
            name = waiting.pop()
            if files := self._files(name):
                stamps = found[name] = tuple(map(_stamp, files))
                if name not in self._imports or self._imports[name][0] != stamps:
                    texts = (_read(file) for file in files if file.endswith(".py"))
                    imports = imported_names(b"\n".join(texts).decode("latin-1"))
                    self._imports[name] = stamps, set(filter(self.places_of, imports))
                waiting |= self._imports[name][1] - found.keys()
        return found

    def digests(self, code: str) -> dict[str, str]:
        """Digest each editable package that the code imports, directly or through another.

        A digest depends only on the names and contents of the package's files.
        """
        digests = {}
        for name in sorted(self.stamps(imported_names(code))):
            digest = hashlib.sha256()
            for file in self._files(name):
                digest.update(os.fsencode(os.path.basename(file)))
                digest.update(hashlib.sha256(_read(file)).digest())
            digests[name] = digest.hexdigest()
        return digests

    def _files(self, name: str) -> list[str]:
        return [file for place in self.places_of(name) for file in self.listing(place).files]


def _read(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError:
        return b""
