"""Lay out a program's helper modules and data in a folder that only its own processes may read."""

import ast
import contextlib
import marshal
import os
import shutil
import sys
import weakref
from collections.abc import Iterable, Mapping
from importlib.util import MAGIC_NUMBER

from kiln_sandbox.cleanup import remove_tree

_LARGE = 2**18
Files = Mapping[str, bytes]
"""Contents by relative path. They must be hashable, and equal only if the contents are."""


def top_level_names(files: Files) -> frozenset[str]:
    """Return the names under which these files can be imported."""
    return frozenset(
        name.partition("/")[0].partition(".")[0] for name in files if name.endswith((".py", ".so"))
    )


def bytecode(tree: ast.Module, name: str) -> bytes:
    """Return the content of a .pyc file that Python will not compare with its source."""
    compiled = compile(tree, name, "exec", dont_inherit=True, optimize=0)
    return MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8) + marshal.dumps(compiled)


def bytecode_path(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return f"{folder}{slash}__pycache__/{file[:-3]}.{sys.implementation.cache_tag}.pyc"


def write_files(folder: str, files: Files) -> None:
    for name, data in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "xb") as file:
            file.write(data)


class CarriedFolder:
    """A private copy of some files, which is removed when nothing refers to it any more."""

    def __init__(
        self, parent: str, files: Files, compiled: Files, others: Iterable["CarriedFolder"] = ()
    ) -> None:
        """Write the files. Large ones that one of the `others` has too are linked to that copy."""
        self._large = {name: data for name, data in files.items() if len(data) > _LARGE}
        self.path = os.path.join(parent, f"files-{os.urandom(6).hex()}")
        self.is_wanted = True
        """Whether processes are still started for it ahead of time."""
        self._entries = {name.partition("/")[0] for name in files}
        os.mkdir(self.path, 0o700)
        weakref.finalize(self, _remove, self.path, os.getpid()).atexit = False
        unwritten = {**files, **compiled}
        for other in others:
            for name, data in other._large.items():
                if unwritten.get(name) is data:
                    os.makedirs(os.path.dirname(path := f"{self.path}/{name}"), exist_ok=True)
                    with contextlib.suppress(OSError):  # Not every file system has links.
                        os.link(f"{other.path}/{name}", path)
                        del unwritten[name]
        write_files(self.path, unwritten)
        if sys.platform != "win32":  # For the portable level, where nothing else prevents a write.
            for folder, _, names in os.walk(self.path):
                for name in names:
                    os.chmod(os.path.join(folder, name), 0o400)

    def link_into(self, scratch: str) -> None:
        """Let relative paths find the files from a call's working directory."""
        if sys.platform == "win32":  # Making a link takes a privilege there.
            shutil.copytree(self.path, scratch, copy_function=shutil.copyfile, dirs_exist_ok=True)
            return
        for name in self._entries:
            os.symlink(f"{self.path}/{name}", f"{scratch}/{name}")

    def unlink_from(self, scratch: str) -> None:
        for name in self._entries:
            with contextlib.suppress(OSError):
                os.unlink(f"{scratch}/{name}")


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        remove_tree(path)
