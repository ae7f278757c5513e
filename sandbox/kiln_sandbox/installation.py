"""Where Python and its packages are: what sandboxed code may import, and so read."""

import ast
import os
import re
import site
import sys
import sysconfig
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

_OUR_PACKAGE = Path(__file__).parent
# Importing these does something that a call should see, or that nobody asked for.
_NEVER_WARM = {"antigravity", "this", "idlelib", "turtledemo", "test", "__hello__", "__phello__"}
_ALWAYS_THERE = {"os", "sys", "time", "builtins", "io", "abc", "stat", "gc"}
# Parts of a prefix, never all of it: `python -m venv .` makes the project's folder one.
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "share", "ssl", "etc/fonts", "pyvenv.cfg")


@cache
def _site_folders() -> tuple[str, ...]:
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    # Nix and layered environments put theirs on the path by other means.
    layered = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return tuple(dict.fromkeys([*layered, *folders]))


def stamp() -> list[int]:
    """Changes whenever a package is installed, upgraded or removed."""
    stamps = []
    for folder in _site_folders():
        try:
            stamps.append(os.stat(folder).st_mtime_ns)
        except OSError:
            stamps.append(0)
    return stamps


class Installation:
    """The installed packages at one moment."""

    def __init__(self) -> None:
        self.stamp = stamp()
        self.site_folders = [folder for folder in _site_folders() if os.path.isdir(folder)]
        self.checkouts: list[str] = []
        self.packages = {_OUR_PACKAGE.name: str(_OUR_PACKAGE)}
        self._source_folders: list[str] = []
        self._is_installed: dict[str, bool] = {}
        for folder in map(Path, self.site_folders):
            self._find_editable(folder)
        prefixes = {sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix}
        self.readable = [
            *(os.path.join(prefix, part) for prefix in prefixes for part in _PREFIX_PARTS),
            sysconfig.get_path("stdlib"),
            sysconfig.get_path("platstdlib"),
            sys.executable,
            *self.site_folders,
            *self._source_folders,
            *self.packages.values(),
        ]

    def _find_editable(self, site_folder: Path) -> None:
        """An editable install's checkout may hold anything, so open only its packages."""
        entries = os.listdir(site_folder)
        projects = {name.partition("-")[0].lower() for name in entries if name.endswith("-info")}
        for name in entries:
            if name.endswith(".pth"):
                for line in (site_folder / name).read_text("utf-8", "replace").splitlines():
                    if line.strip() and not line.startswith(("#", "import ", "import\t")):
                        self._add_path_entry(os.path.abspath(site_folder / line.rstrip()), projects)
            elif re.fullmatch(r"__editable___.*_finder\.py", name):  # From setuptools.
                text = (site_folder / name).read_text("utf-8")
                if mapping := re.search(r"^MAPPING.*?= (\{.*\})$", text, re.MULTILINE):
                    for place in ast.literal_eval(mapping[1]).values():
                        self._source_folders += [place, f"{place}.py"]

    def _add_path_entry(self, entry: str, projects: set[str]) -> None:
        if entry.startswith(tuple(self.site_folders)) or not os.path.isdir(entry):
            return
        if os.path.basename(entry) == "src":
            self._source_folders.append(entry)
            return
        self.checkouts.append(entry)
        for child in Path(entry).iterdir():
            is_module = child.suffix == ".py" and child.stem.lower() in projects
            if is_module or os.path.isfile(child / "__init__.py"):
                self.packages.setdefault(child.stem, str(child))

    def can_warm(self, name: str) -> bool:
        """Packages under development are left out: their next edit has to be seen."""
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
