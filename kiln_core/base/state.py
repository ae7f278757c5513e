"""The user's own state folder, for what is kept between sessions and belongs in no project."""

import os
from pathlib import Path

_NEW_KEY = os.urandom(32).hex()


def state_folder(*parts: str) -> Path:
    """Return a folder inside the state folder, made if needed, that only this user can read.

    The variable KILN_NB_STATE puts the state folder somewhere other than the system's usual place.
    """
    from platformdirs import user_state_path

    folder = Path(os.environ.get("KILN_NB_STATE") or user_state_path("kiln-nb", appauthor=False))
    for part in ("", *parts):
        folder /= part
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)  # It may have been there already, with a wider mode.
    return folder


def private_key() -> str:
    """Return this user's random key, so that nobody else can test guesses against a digest."""
    from filelock import FileLock

    try:
        path = state_folder() / "digest-key"
        with FileLock(path.with_suffix(".lock")):
            if not (path.exists() and path.read_text()):
                path.write_text(_NEW_KEY)
            return path.read_text()
    except OSError:  # With nowhere to keep it, the key lasts as long as the process.
        return _NEW_KEY
