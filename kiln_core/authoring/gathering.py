"""Gather the files that code carries: the local modules that it imports, and those it names."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from kiln_core.authoring.import_statements import imports_of
from kiln_core.base.distributions import SUPPLIED_BY_US
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, InvalidArtifact
from kiln_core.store.carried import (
    MOST_FILES,
    NO_FILES,
    CarriedFiles,
    Content,
    check_sizes,
    name_behind_links,
    read_content,
    refuse_secret,
)
from kiln_sandbox import installation

StrPath = str | os.PathLike[str]
_MODULE_ENDINGS = ("/__init__.py", *EXTENSION_SUFFIXES, ".py")


def named_files(artifact: Artifact) -> list[str]:
    """Return what `--with` would have to name for a cell to carry the same files."""
    was_gathered = artifact.files_from or artifact.origin.folder
    return artifact.files_named if was_gathered else list(artifact.files)


def relative_names(paths: Iterable[StrPath], folder: Path) -> list[str]:
    """Spell each path as it will lie beside the code, and refuse one outside the folder."""
    names = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(os.path.abspath(folder / Path(given).expanduser()))
        if path == folder or not path.is_relative_to(folder):
            raise InvalidArtifact(
                f"{given} cannot be carried: name files or folders inside {folder}. Copy it in, "
                "or open it by its full path and grant it with --allow-read.",
                "files",
            )
        names.append(path.relative_to(folder).as_posix())
    return list(dict.fromkeys(names))


def gather(
    code: str,
    named: Iterable[str],
    folder: Path,
    kept: CarriedFiles = NO_FILES,
    *,
    reread_named: bool = True,
) -> CarriedFiles:
    """Read the files from `folder`. `kept` supplies those that have no original there.

    Without `reread_named`, it also supplies every named file that it has.
    """
    found = _Gathering(folder, kept)
    for name in named:
        found.add_named(name, reread_named)
    found.add_modules(imports_of(code.encode(errors="replace")).modules)
    return CarriedFiles.of(found.contents) if found.contents else NO_FILES


def readable_originals(names: Iterable[str], folder: Path) -> dict[str, Content]:
    """Read those of these files that are in the folder and may be carried."""
    found = _Gathering(folder, NO_FILES)
    for name in names:
        with suppress(KilnError, OSError):
            found.add_file(name, is_here=True)
    return found.contents


class _Gathering:
    def __init__(self, folder: Path, kept: CarriedFiles) -> None:
        self._folder, self._kept = folder, kept
        self._real_folder = os.path.realpath(folder)
        self._sizes: dict[str, int] = {}
        self._is_local: dict[str, bool] = {}
        self.contents: dict[str, Content] = {}

    def add_named(self, name: str, reread: bool) -> None:
        if name in self._kept:
            kept = [name]
        else:
            kept = [each for each in self._kept if each.startswith(f"{name}/")]
        is_here = os.path.lexists(self._folder / name) and (reread or not kept)
        names = list(self._walk(name)) if is_here else kept
        if not names:
            raise InvalidArtifact(f"There is no file to carry at {self._folder / name}.", "files")
        for each in names:
            self.add_file(each, is_here)

    def add_modules(self, modules: Iterable[str]) -> None:
        """Add the local modules among these, and all that the files so far import in turn."""
        waiting, followed = list(modules), set[str]()
        while True:
            for module in waiting:
                self._add_module(module)
            waiting = []
            new = [name for name in self.contents if name.endswith(".py") and name not in followed]
            if not new:
                return
            followed.update(new)
            for name in new:
                imports = imports_of(self.contents[name].data, name)
                waiting += imports.modules
                if imports.chooses_at_run_time and "/" in name:
                    waiting.append(f"{name.partition('/')[0]}.*")

    def _add_module(self, module: str) -> None:
        parts = module.split(".")
        if not parts[0] or parts[0] in sys.stdlib_module_names or parts[0] in SUPPLIED_BY_US:
            return
        is_here = self._has_package(parts[0])
        for count in range(1, len(parts) + 1):
            stem = "/".join(parts[:count])
            if parts[count - 1] == "*":  # Any of the package's modules may be wanted.
                package = stem.removesuffix("*")
                is_folder = is_here and (self._folder / package).is_dir()
                for name in self._walk(package[:-1]) if is_folder else self._kept:
                    if name.startswith(package) and name.endswith(".py"):
                        self.add_file(name, is_folder)
                continue
            for name in (stem + ending for ending in _MODULE_ENDINGS):
                if os.path.isfile(self._folder / name) if is_here else name in self._kept:
                    self.add_file(name, is_here)
                    break

    def _has_package(self, top: str) -> bool:
        """Return whether Python, started in the folder, would import this name from there."""
        if top not in self._is_local:
            place = str(self._folder / top)
            self._is_local[top] = any(os.path.isfile(place + end) for end in _MODULE_ENDINGS) or (
                os.path.isdir(place) and not installation.current().can_warm(top)
            )
        return self._is_local[top]

    def _walk(self, name: str) -> Iterator[str]:
        """Yield a file, or the files in a folder apart from hidden ones and caches."""
        waiting = [name]
        for each in waiting:
            if len(waiting) > 10 * MOST_FILES:
                check_sizes(dict.fromkeys(waiting, 0))
            if not os.path.isdir(os.path.join(self._folder, each)):
                yield each
                continue
            inside = sorted(os.listdir(os.path.join(self._real_folder, self._followed(each))))
            waiting += [f"{each}/{e}" for e in inside if e[0] != "." and e != "__pycache__"]

    def _followed(self, name: str) -> str:
        if (real_name := name_behind_links(self._real_folder, name)) is None:
            raise InvalidArtifact(
                f"{name} cannot be carried: it is a link that leads out of {self._folder}. Copy "
                "the file in, or open it by its full path and grant it with --allow-read.",
                "files",
            )
        return real_name

    def add_file(self, name: str, is_here: bool) -> None:
        if name in self.contents:
            return
        if not is_here:
            self.contents[name] = self._kept.contents[name]
            return
        real_name = self._followed(name)
        for spelling in dict.fromkeys([name, real_name]):
            refuse_secret(spelling)
        path = os.path.join(self._real_folder, real_name)
        self._sizes[name] = os.path.getsize(path) if os.path.exists(path) else 0
        check_sizes(self._sizes)
        self.contents[name] = read_content(path)
