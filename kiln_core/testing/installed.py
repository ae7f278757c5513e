"""The installed pytest plugins. Its own search for them takes longer than a cell's tests do."""

from functools import lru_cache
from importlib.metadata import entry_points

from kiln_sandbox.installation import stamp


def installed_plugins() -> dict[str, str]:
    """Each plugin's name and where it is defined, apart from Kiln's, which ours stands in for."""
    return _search(tuple(stamp()))


@lru_cache(maxsize=1)
def _search(installed_at: tuple[int, ...]) -> dict[str, str]:
    found = {each.name: each.value for each in entry_points(group="pytest11")}
    others = {name: place for name, place in found.items() if not place.startswith("kiln_ai.")}
    return others | {"kiln_nb": "kiln_core.testing.plugin"}
