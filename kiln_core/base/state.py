"""The user's own state folder, for what is kept between sessions and belongs in no project."""

import os
from pathlib import Path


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
