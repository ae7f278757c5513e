"""The helper modules and data files that an artifact carries, and the rules for them."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from kiln_core.store.errors import InvalidArtifact, LoadError
from kiln_core.store.reading import Document, read_bytes, stamp

MOST_BYTES = 64 * 2**20
MOST_FILES = 2_000
_MOST_DIFFED_BYTES = 65_536
_SECRET_NAME = re.compile(
    r"(^|/)(\.env(?!\.(example|sample|template)$)(rc|\.[^/]*)?|[^/]*\.(env|p12|pfx|jks|ppk|kdbx)"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials|htpasswd)|id_(rsa|dsa|ecdsa|ed25519)"
    r"|(credentials?|secrets?|client_secret[^/]*|token)(\.(json|ya?ml|toml|ini|cfg|txt))?"
    r"|[^/]*api[-_]?keys?(\.[^/]*)?|[^/]*\.key)$|(^|/)\.(ssh|aws|gnupg|kube|docker|git)/",
    re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\\rn]*[\w+/:,\- ]{20}")
_NOT_PORTABLE = re.compile(r'[\\:*?"<>|\x00-\x1f\ud800-\udfff]')


class Content:
    """One file's bytes, with its digest and other values that are slow to compute."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.digest = hashlib.sha256(data).hexdigest()

    @cached_property
    def holds_a_key(self) -> bool:
        return bool(_PRIVATE_KEY.search(self.data))

    @cached_property
    def comparable(self) -> str:
        """The text, or a digest of a large or binary file. As in git, line ends do not count."""
        data, digest = self.data, self.digest
        is_text = b"\0" not in data
        if is_text and b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
            digest = hashlib.sha256(data).hexdigest()
        if is_text and len(data) <= _MOST_DIFFED_BYTES:
            with suppress(UnicodeDecodeError):
                return data.decode()
        return f"{len(data):,} bytes, SHA-256 {digest}"


# Versions and artifacts mostly carry the same files, and then share one copy in memory.
_by_digest: WeakValueDictionary[str, Content] = WeakValueDictionary()
_by_stamp: WeakValueDictionary[tuple[str, object], Content] = WeakValueDictionary()


def _shared(data: bytes) -> Content:
    content = Content(data)
    return _by_digest.setdefault(content.digest, content)


def read_content(path: str | Path) -> Content:
    """Read a file, unless it is unchanged since a read whose result is still in use."""
    key = str(path), stamp(str(path))
    if (content := _by_stamp.get(key)) is None:
        content = _by_stamp[key] = _shared(read_bytes(os.path.realpath(path), MOST_BYTES))
    return content


class CarriedFiles(Mapping[str, bytes]):
    """An unchanging map of relative paths to bytes. Saved files are read at first use."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Content]) -> None:
        self._names = dict.fromkeys(sorted(names))
        self._read = read

    @classmethod
    def of(cls, files: Mapping[str, bytes | str | Content]) -> "CarriedFiles":
        """Check files that an author has given, and take a copy."""
        contents = {}
        for name, given in files.items():
            data = given.encode() if isinstance(given, str) else given
            if not isinstance(name, str) or not isinstance(data, bytes | Content):
                raise InvalidArtifact("files maps each relative path to its bytes.", "files")
            contents[name] = data if isinstance(data, Content) else _shared(data)
        check_sizes({name: len(content.data) for name, content in contents.items()})
        for name, content in contents.items():
            refuse_secret(name, content)
        return cls(contents, contents.__getitem__)

    @classmethod
    def in_folder(cls, folder: Path, notes: Document) -> "CarriedFiles":
        """Find the files that a saved artifact lists. Raises LoadError or InvalidArtifact."""
        names = notes["files"]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InvalidArtifact('"files" in kiln_nb.json must be a list of paths.', "files")
        check_names(names, ())
        root = os.path.realpath(folder)

        def inside(name: str) -> str:
            if (real_name := name_behind_links(root, name)) is None:
                raise LoadError(folder / name, "it is a link that leads out of its folder.")
            refuse_secret(real_name)
            return os.path.join(root, real_name)

        check_sizes({name: _size(inside(name)) for name in names})
        return cls(names, lambda name: read_content(inside(name)))

    @cached_property
    def contents(self) -> dict[str, Content]:
        return {name: self._read(name) for name in self._names}

    @cached_property
    def digest(self) -> str:
        listing = "\n".join(f"{each.digest} {name}" for name, each in self.contents.items())
        return hashlib.sha256(listing.encode()).hexdigest()

    @cached_property
    def comparable(self) -> dict[str, str]:
        return {f"./{name}": content.comparable for name, content in self.contents.items()}

    @cached_property
    def sources(self) -> list[str]:
        """The text of its Python modules, good enough to search."""
        return [self[name].decode("latin-1") for name in self._names if name.endswith(".py")]

    def __getitem__(self, name: str) -> bytes:
        return self.contents[name].data

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, CarriedFiles):
            return self.digest == other.digest
        return super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unchecked, (dict(self),)

    def __repr__(self) -> str:
        return f"<carried files: {', '.join(self._names) or 'none'}>"


def _unchecked(files: dict[str, bytes]) -> CarriedFiles:
    return CarriedFiles(files, lambda name: _shared(files[name]))


NO_FILES = _unchecked({})


def name_behind_links(real_folder: str, name: str) -> str | None:
    """Return the relative path that a name's links lead to, or None if they leave the folder."""
    start = os.path.join(real_folder, "")
    path = os.path.realpath(start + name) + os.sep
    if not os.path.normcase(path).startswith(os.path.normcase(start)):
        return None
    return path[len(start) : -1].replace(os.sep, "/")


def _size(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:
        raise LoadError(
            path, "the carried file is missing. If git ignores it, add it with `git add -f`."
        ) from None
    if not stat.S_ISREG(status.st_mode):
        raise LoadError(path, "it is not a regular file.")
    return status.st_size


def listed_in(notes: Document) -> list[str]:
    """Return the carried files that a kiln_nb.json names, without checking them."""
    names = notes.get("files")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def check_sizes(sizes: Mapping[str, int]) -> None:
    if len(sizes) > MOST_FILES or sum(sizes.values()) > MOST_BYTES:
        raise InvalidArtifact(
            f"An artifact may carry {MOST_FILES:,} files and {MOST_BYTES >> 20} MB, and these are "
            f"more. The largest is {max(sizes, key=sizes.__getitem__)}. Leave large data where it "
            "is, open it by its full path, and grant it with --allow-read PATH.",
            "files",
        )


def refuse_secret(name: str, content: Content | None = None) -> None:
    is_code = name.endswith(".py")
    if (not is_code and _SECRET_NAME.search(name)) or (content and content.holds_a_key):
        raise InvalidArtifact(
            f"{name} looks like a secret, and carried files are saved in the project. Pass a key "
            "with --env NAME, or grant the file with --allow-read. If it is not one, rename it.",
            "files",
        )


def check_names(names: Iterable[str], reserved: Iterable[str]) -> None:
    """Refuse paths that lead elsewhere, or that some system could not keep apart."""
    seen: dict[str, str] = {}
    taken = {name.casefold() for name in reserved}
    for name in names:
        parts = name.casefold().split("/")
        problem = ""
        if {"", ".", "..", "__pycache__"} & set(parts) or _NOT_PORTABLE.search(name):
            problem = "it must be a plain relative path, such as data/prices.csv"
        elif parts[0] in taken or name.endswith(".kiln"):
            problem = "the artifact's folder uses that name for something else. Rename it"
        elif (other := seen.setdefault(name.casefold(), name)) != name:
            problem = f"it differs from {other} only in case. Rename one"
        if problem:
            raise InvalidArtifact(f"{name!r} cannot be carried: {problem}.", "files")
    for name in seen:
        parents = accumulate(name.split("/")[:-1], "{}/{}".format)
        if parent := next((each for each in parents if each in seen), None):
            raise InvalidArtifact(f"{seen[parent]!r} cannot be both a file and a folder.", "files")
