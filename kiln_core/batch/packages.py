"""Find the versions of the installed packages that code imports, and of those that they need."""

import re
import sys
from contextlib import suppress
from functools import lru_cache
from importlib import metadata

from kiln_core.base.distributions import SUPPLIED_BY_US, distributions_of
from kiln_core.rows.stamps import ASKS_FOR_A_PACKAGE, Condition, Conditions
from kiln_sandbox import installation
from kiln_sandbox.editable import imported_names

_REQUIRED_NAME = re.compile(r"[\w.-]+")


@lru_cache(maxsize=256)
def modules_used(code: str) -> tuple[str, ...]:
    """Name the libraries that the code imports, in the form that `ScoredRow.used` takes."""
    tops = set(filter(str.isidentifier, imported_names(code)))
    return tuple(
        f"module:{name}" for name in sorted(tops - sys.stdlib_module_names - SUPPLIED_BY_US)
    )


def package_conditions(module: str) -> Conditions:
    editable = installation.editable_digests(f"import {module}")
    found = {
        f"the editable package {name}": Condition(digest, "digest", asked_for_by=ASKS_FOR_A_PACKAGE)
        for name, digest in editable.items()
    }
    for name, version in _versions(module, tuple(installation.stamp())).items():
        # An editable package's version may follow each commit, while its code is what counts.
        if name.replace("-", "_") not in editable:
            found[f"the package {name}"] = Condition(
                version, "text", asked_for_by=ASKS_FOR_A_PACKAGE
            )
    return found


@lru_cache(maxsize=256)
def _versions(module: str, installed: tuple[int, ...]) -> dict[str, str]:
    names = list(distributions_of(module, installed))
    versions: dict[str, str] = {}
    for given in names:
        if (name := re.sub(r"[-_.]+", "-", given).lower()) not in (*versions, "kiln-nb"):
            with suppress(metadata.PackageNotFoundError):
                about = metadata.metadata(name)
                versions[name] = about["Version"]
                needed = [r for r in about.get_all("Requires-Dist", []) if "extra" not in r]
                names += [found[0] for found in map(_REQUIRED_NAME.match, needed) if found]
    return versions
