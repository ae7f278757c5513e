"""Write to a project, one writer at a time, making each change visible by one rename."""

import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kiln_core.store.errors import SaveError
from kiln_core.store.names import PROJECT_FILE, new_id
from kiln_core.store.reading import Document, read_bytes, read_json

STAGING_FOLDER = ".kiln_nb_tmp"


def encode(document: Document) -> bytes:
    """Encode JSON as Kiln lays it out."""
    import msgspec

    with suppress(UnicodeEncodeError, msgspec.DecodeError):  # json indents ten times as slowly.
        return msgspec.json.format(json.dumps(document, ensure_ascii=False).encode(), indent=2)
    # Half a surrogate pair can only be inside a string, where its escape is valid JSON.
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace")


def project_folder(path: Path) -> Path:
    """Return the folder of the project that holds a file, or else the nearest one that exists."""
    parents = path.absolute().parents
    projects = (folder for folder in parents if (folder / PROJECT_FILE).is_file())
    return next(projects, None) or next(folder for folder in parents if folder.is_dir())


class Writer:
    """A writer builds files where neither Kiln nor git looks, then renames them into place."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._staging: set[Path] = set()

    def put(self, path: Path, data: bytes) -> None:
        """Make or replace one file."""
        self.put_all({path: data})

    def put_all(self, files: Mapping[Path, bytes]) -> None:
        """Make or replace several files. None is touched until all have been written in full."""
        staged = {path: self._stage(path) for path in files}
        for path, data in files.items():
            _write(staged[path], data)
            if path.is_file():
                shutil.copymode(path, staged[path])
        for path in files:
            os.replace(staged[path], path)
            _sync(path.parent)

    def patch(self, path: Path, changes: Document, without: Iterable[str] = ()) -> None:
        """Change some keys of a JSON file as it now is, keeping the rest and its line ends."""
        old = read_json(path) if path.exists() else {}
        new = {key: value for key, value in (old | changes).items() if key not in without}
        if new != old:
            crlf = bool(old) and b"\r\n" in read_bytes(path, sys.maxsize)
            self.put(path, encode(new).replace(b"\n", b"\r\n") if crlf else encode(new))

    def publish(self, folder: Path, files: Mapping[Path, bytes | Path]) -> None:
        """Make a new folder appear whole. Each file below it is given as bytes or one to copy."""
        self.move(self._build(folder, files), folder)

    def publish_each(self, parent: Path, files: Mapping[Path, bytes]) -> None:
        """Make many new subfolders appear, each whole. Their parent is synced only once."""
        parent.mkdir(exist_ok=True)
        for folder in list(self._build(parent, files).iterdir()):
            os.rename(folder, parent / folder.name)
        _sync(parent)

    def move(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        os.rename(source, target)
        _sync(target.parent)

    def remove(self, folder: Path) -> None:
        """Remove a folder in one step. If it is a link, only the link goes."""
        os.rename(folder, self._stage(folder))
        _sync(folder.parent)

    def clean_up(self) -> None:
        for staging in {self._root / STAGING_FOLDER, *self._staging}:
            _clear(staging)

    def _build(self, folder: Path, files: Mapping[Path, bytes | Path]) -> Path:
        staged = self._stage(folder)
        for path, content in files.items():
            target = staged / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                _write(target, content)
            else:
                shutil.copy(content, target, follow_symlinks=False)
        _sync(staged)
        return staged

    def _stage(self, target: Path) -> Path:
        near = next(folder for folder in target.parents if folder.is_dir())
        same_disk = near.stat().st_dev == self._root.stat().st_dev
        staging = (self._root if same_disk else near) / STAGING_FOLDER
        if staging not in self._staging:
            _clear(staging)  # Left by a writer that was killed.
            self._staging.add(staging)
            (staging / "work").mkdir(parents=True, exist_ok=True)
            (staging / ".gitignore").write_bytes(b"*\n")
        return staging / "work" / new_id()


class _HeldWriters(threading.local):
    def __init__(self) -> None:
        self.writers: dict[Path, Writer] = {}


_held = _HeldWriters()


@contextmanager
def writing(folder: Path) -> Iterator[Writer]:
    """Hold a project's write lock, among threads and processes. Calls may be nested."""
    root = folder.resolve()
    if root in _held.writers:
        yield _held.writers[root]
        return
    try:
        with _lock(root):
            writer = _held.writers[root] = Writer(root)
            try:
                yield writer
            finally:
                del _held.writers[root]
                writer.clean_up()
    except OSError as error:
        raise SaveError(
            f"Could not write to {folder}: {error.strerror or error}. Nothing that was saved "
            "before is lost. Check the folder's permissions and free space, then save again."
        ) from error


@contextmanager
def _lock(root: Path) -> Iterator[None]:
    """Lock the folder itself: that leaves no file behind, and ends with the process."""
    with ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(root, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A child forked meanwhile shares the descriptor, so closing would not unlock.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        except (ImportError, OSError):
            # Windows and some network file systems cannot lock a folder.
            from filelock import FileLock

            status = root.stat()
            name = f"kiln-nb-{status.st_dev}-{status.st_ino}.lock"
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), name)))
        yield


def _clear(staging: Path) -> None:
    if staging.is_symlink():
        staging.unlink()
    elif staging.exists():
        shutil.rmtree(staging / "work", ignore_errors=True)  # Before the file that hides it.
        shutil.rmtree(staging, ignore_errors=True)


def _write(path: Path, data: bytes) -> None:
    with open(path, "xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
