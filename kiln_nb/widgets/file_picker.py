"""The part of a form in which data files are chosen to be carried."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from kiln_core.authoring.gathering import gather, relative_names
from kiln_core.store import InvalidArtifact
from kiln_nb.widgets.page import FieldError

CHOSEN, TYPED = "carried files", "path to carry"
MOST_SUGGESTED = 200


class FilePicker:
    """A picker that keeps its choices in the form's values, for undo and unsaved text to cover."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        values.setdefault(TYPED, "")

    def chosen(self) -> list[str]:
        return str(self._values.get(CHOSEN, "")).splitlines()

    @cached_property
    def nearby(self) -> list[str]:
        """The data files and folders nearest to the notebook, apart from projects."""
        found, folders = [], [Path()]
        for folder in folders:
            for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():
                path = folder / name
                is_code = path.suffix in (".py", ".ipynb")
                if name[0] in "._" or is_code or os.path.exists(path / "project.kiln"):
                    continue
                found.append(path.as_posix())
                if len(found) == MOST_SUGGESTED:
                    return found
                folders += [path] if os.path.isdir(path) and not path.is_symlink() else []
        return found

    def on_add(self) -> None:
        if not (typed := str(self._values[TYPED]).strip()):
            raise FieldError(TYPED, "Choose a file or a folder, such as data/prices.csv.")
        try:
            names = relative_names([typed], Path.cwd())
            gather("", names, Path.cwd())
        except InvalidArtifact as error:
            raise FieldError(TYPED, str(error)) from None
        self._values |= {CHOSEN: "\n".join(dict.fromkeys(self.chosen() + names)), TYPED: ""}

    def on_remove(self, name: str) -> None:
        self._values[CHOSEN] = "\n".join(each for each in self.chosen() if each != name)
