"""Copy the tutorials and the manual into a folder of yours, and open them in JupyterLab.

A file that is already there is never touched: delete one to get a fresh copy.
Other options, such as --no-browser, --allow-root or --NAME=VALUE, go to JupyterLab.
"""

import os
import signal
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from kiln_core.base.errors import KilnError
from kiln_nb.cli import print_json

PACKAGE = Path(__file__).parents[1]
FIRST = "01_first_tool.ipynb"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folder",
        metavar="FOLDER",
        nargs="?",
        default="kiln-tutorials",
        help="default: kiln-tutorials",
    )
    add("--copy-only", action="store_true", help="copy the tutorials, and start nothing")
    add("--port", type=int, help="the port that JupyterLab listens on")
    add("--ip", help="the address that JupyterLab listens on")
    parser.set_defaults(rest=[])


def run(args: Namespace) -> int:
    folder = Path(args.folder).expanduser().resolve()
    copied, kept = copy_tutorials(folder)
    if args.json:
        print_json({"folder": str(folder), "copied": copied, "kept": kept})
    else:
        print(
            f"The tutorials are in {folder} ({len(copied)} copied, {len(kept)} left as they are)."
        )
    if args.copy_only:
        return 0
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command += [f"--LabApp.default_url=/lab/tree/{FIRST}", *args.rest]
    command += [f"--{name}={value}" for name in ("port", "ip") if (value := getattr(args, name))]
    if os.name == "posix":  # Become JupyterLab, so that Ctrl+C and other signals reach it.
        sys.stdout.flush()
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # It hears Ctrl+C too, and stops its kernels.
    return subprocess.call(command)


def copy_tutorials(folder: Path) -> tuple[list[str], list[str]]:
    """Copy what is missing, and return the names that were copied and those already there."""
    copied, kept = [], []
    for name, file in _files(_tutorials()):
        target = folder / name
        if os.path.lexists(target):
            kept.append(name)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        # Half a copy would pass for the user's own edit, and never be mended.
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            partial.write_bytes(_relinked(file))
            partial.rename(target)
        finally:
            partial.unlink(missing_ok=True)
        copied.append(name)
    return copied, kept


def _tutorials() -> Path:
    for folder in (PACKAGE / "tutorials", PACKAGE.parent / "notebooks"):  # A wheel; a checkout.
        if (folder / FIRST).is_file():
            return folder
    raise KilnError("This installation has no tutorials. Reinstall kiln-nb.")


def _files(tutorials: Path) -> Iterator[tuple[str, Path]]:
    """Yield the notebooks and the manual that they link to, each with its name in the copy."""
    for file in sorted(tutorials.glob("*.ipynb")):
        yield file.name, file
    for pattern in ("docs/*.md", "docs/images/*"):
        for file in sorted(tutorials.parent.glob(pattern)):
            yield file.relative_to(tutorials.parent).as_posix(), file


def _relinked(file: Path) -> bytes:
    """Read a file, and point its links into the copy, since JupyterLab cannot leave its folder."""
    return (
        file.read_bytes().replace(b"](../docs/", b"](docs/").replace(b"](../notebooks/", b"](../")
    )
