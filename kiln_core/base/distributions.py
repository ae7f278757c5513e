"""Find which installed package supplies a module."""

import re
from collections.abc import Mapping
from functools import lru_cache
from importlib import metadata

SUPPLIED_BY_US = frozenset({"kiln_core", "kiln_sandbox", "kiln_nb", "kiln", "kiln_ai"})
"""Our own modules, and the two that the sandbox stands in for."""


@lru_cache(maxsize=1024)
def distributions_of(module: str, installed: tuple[int, ...]) -> tuple[str, ...]:
    """Name the packages that hold a top-level module. `installed` is the installation's stamp."""
    return (module,) if _is_own_package(module) else tuple(_providers(installed).get(module, ()))


def _is_own_package(module: str) -> bool:
    """Tell whether a package of the same name holds the module, which spares a slow search."""
    try:
        files = metadata.distribution(module).read_text("RECORD") or ""
    except metadata.PackageNotFoundError:
        return False
    return any(f"\n{module}{ending}" in f"\n{files}" for ending in ("/__init__.py,", ".py,"))


@lru_cache(maxsize=1)
def _providers(installed: tuple[int, ...]) -> Mapping[str, list[str]]:
    """Return the packages that hold each top-level module.

    `metadata.packages_distributions` takes a second over this, and misses extension modules.
    """
    found: dict[str, list[str]] = {}
    for package in metadata.distributions():
        listed = f"{package.read_text('RECORD') or ''}\n{package.read_text('top_level.txt') or ''}"
        name = package.name
        for module in set(re.findall(r"^(\w+)(?:[/.]|$)", listed, re.MULTILINE)):
            found.setdefault(module, []).append(name)
    return found
