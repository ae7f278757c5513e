"""The script that starts each of the sandbox's interpreters: `python -I boot.py ROLE`.

Standard input brings the settings. Nothing of the caller's process is inherited but descriptors.
"""

from __future__ import annotations

import marshal
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class EditablePackages:
    """A finder for editable packages, whose checkouts are neither on the path nor readable."""

    def __init__(self, places: dict[str, str]) -> None:
        self.places = places

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if (place := self.places.get(name)) is None:
            return None
        file = place if place.endswith(".py") else os.path.join(place, "__init__.py")
        return sys.modules["_frozen_importlib_external"].spec_from_file_location(name, file)


def main(role: str) -> None:
    with open(0, "rb") as stream:
        settings = marshal.load(stream)
    os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # The lowest free descriptor: 0.
    for folder in settings["site_folders"]:
        if folder not in sys.path:
            site.addsitedir(folder)
    sys.path[:] = [entry for entry in sys.path if entry not in settings["checkouts"]]
    sys.meta_path.append(EditablePackages(settings["packages"]))
    sys.argv[:] = [""]
    for name in settings["start_only"]:
        del os.environ[name]
    os.environ.update(settings["after_start"])
    os.write(2, settings["booted"])
    __import__(role, fromlist=["main"]).main(settings)


if __name__ == "__main__":
    main(sys.argv[1])
