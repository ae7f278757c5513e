"""Where Python and its packages are: what sandboxed code may import, and so read."""

import os
import site
import sys
import sysconfig
from functools import cache, cached_property
from glob import escape, glob
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from kiln_sandbox.editable import EditableInstalls

_OUR_PACKAGE = Path(__file__).parent
# Importing these does something that a call should see, or that nobody asked for.
_NEVER_WARM = {"antigravity", "this", "idlelib", "turtledemo", "test", "__hello__", "__phello__"}
_ALWAYS_THERE = {"os", "sys", "time", "builtins", "io", "abc", "stat", "gc"}
# Parts of a prefix, never all of it: `python -m venv .` makes the project's folder one, and people
# export keys in activation scripts and kernelspecs. What is listed under share is libraries' data.
_PREFIX_PARTS = """
    lib lib64 libexec pyvenv.cfg etc/fonts ssl/certs ssl/*.pem ssl/openssl.cnf nltk_data
    share/zoneinfo share/terminfo share/locale share/icu share/font* share/mime share/misc
    share/proj share/gdal share/tessdata share/poppler share/ghostscript share/graphviz
    share/nltk_data share/git-core
"""


@cache
def _site_folders() -> tuple[str, ...]:
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    # Nix and layered environments put theirs on the path by other means.
    layered = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return tuple(dict.fromkeys([*layered, *folders]))


def stamp() -> list[int]:
    """Return a value that changes whenever a package is installed, upgraded or removed."""
    stamps = []
    for folder in _site_folders():
        try:
            stamps.append(os.stat(folder).st_mtime_ns)
        except OSError:
            stamps.append(0)
    return stamps


def _programs(folder: str) -> list[str]:
    """List a folder's programs, or the folder itself if it holds nothing else."""
    entries = list(Path(folder).iterdir()) if os.path.isdir(folder) else []
    programs = [
        str(entry)
        for entry in entries
        if os.access(entry, os.X_OK)
        and os.path.isfile(entry)
        and "activate" not in entry.name.lower()  # Also virtualenvwrapper's postactivate.
        and not entry.name.startswith(".")
    ]
    return [folder] if len(programs) == len(entries) else programs


class Installation:
    """The installed packages at one moment."""

    def __init__(self) -> None:
        self.stamp = stamp()
        self.site_folders = [folder for folder in _site_folders() if os.path.isdir(folder)]
        self.editable = EditableInstalls(self.site_folders)
        self.checkouts = self.editable.checkouts
        self.packages = {**self.editable.packages, _OUR_PACKAGE.name: str(_OUR_PACKAGE)}
        self._is_installed: dict[str, bool] = {}
        self.prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}

    @cached_property
    def readable(self) -> list[str]:
        """List Python's libraries and programs. Editable code changes, so `editable` lists that."""
        patterns = [
            f"{escape(top)}/{part}" for top in self.prefixes for part in _PREFIX_PARTS.split()
        ]
        return [
            *(path for pattern in patterns for path in glob(pattern)),
            *_programs(os.path.join(sys.prefix, "bin")),
            sysconfig.get_path("stdlib"),
            sysconfig.get_path("platstdlib"),
            sys.executable,
            *self.site_folders,
            *self.editable.ours,
            str(_OUR_PACKAGE),
        ]

    def module_in(self, name: str) -> str:
        """Return the part of a library's dotted name that is a module, and not a name in one."""
        parent, _, last = name.rpartition(".")
        folders = [os.path.join(folder, *parent.split(".")) for folder in self.site_folders]
        places = (os.path.join(f, last + end) for f in folders for end in ("", *all_suffixes()))
        return name if not parent or any(map(os.path.exists, places)) else self.module_in(parent)

    def can_warm(self, name: str) -> bool:
        """Tell whether a module may be imported ahead of calls, which editable ones may not."""
        top = name.partition(".")[0]
        if top in _NEVER_WARM or top in _ALWAYS_THERE or "__main__" in name or len(name) > 200:
            return False
        if top in sys.stdlib_module_names or top in ("kiln_core", "kiln_sandbox"):
            return True
        if top not in self._is_installed:
            PathFinder.invalidate_caches()
            found = top.isidentifier() and PathFinder.find_spec(top, self.site_folders)
            self._is_installed[top] = bool(found) and top != "kiln_ai"
        return self._is_installed[top]


_latest: list[Installation] = []


def current() -> Installation:
    """Return what is installed now. It is the same object until that changes."""
    if not _latest or _latest[0].stamp != stamp():
        _latest[:] = [Installation()]
    return _latest[0]


def editable_digests(code: str) -> dict[str, str]:
    """Digest, by name, each editable package that the code imports, directly or through another."""
    return current().editable.digests(code)
