"""The installed pytest plugins. Its own search for them takes longer than a cell's tests do."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import entry_points

from kiln_sandbox.installation import stamp


def installed_plugins(args: Sequence[str] = ()) -> dict[str, str]:
    """Each plugin's name and where it is defined, apart from Kiln's, which ours stands in for.

    Those that `args` turn off are left out too, so that they are never imported.
    """
    off = re.findall(r"(?:^| )-p ?no:(\S+)", " ".join(args))
    return {name: place for name, place in _search(tuple(stamp())).items() if name not in off}


@lru_cache(maxsize=1)
def _search(installed_at: tuple[int, ...]) -> dict[str, str]:
    found = {each.name: each.value for each in entry_points(group="pytest11")}
    others = {name: place for name, place in found.items() if not place.startswith("kiln_ai.")}
    return others | {"kiln_nb": "kiln_core.testing.plugin"}
