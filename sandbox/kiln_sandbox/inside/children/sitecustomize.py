"""Set up each Python that confined code starts, so that it too finds packages and can use locks."""

import os
import sys


def _set_up() -> None:
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    places = {"kiln_sandbox": package}
    for pair in filter(None, os.environ.get("KILN_SANDBOX_PACKAGES", "").split("\n")):
        name, _, places[name] = pair.partition("=")

    class Finder:
        """A finder of packages by name, since the checkouts that hold them cannot be listed."""

        def find_spec(self, name: str, path: object = None, target: object = None) -> object:
            if (place := places.get(name)) is None:
                return None
            file = place if place.endswith(".py") else os.path.join(place, "__init__.py")
            return sys.modules["_frozen_importlib_external"].spec_from_file_location(name, file)

    sys.meta_path.append(Finder())  # type: ignore[arg-type]
    from kiln_sandbox.inside import imports, multiprocess

    imports.install(multiprocess.adaptations(confined=True))


if __name__ == "sitecustomize" and sys.version_info >= (3, 11):  # Any Python may be started.
    _set_up()
