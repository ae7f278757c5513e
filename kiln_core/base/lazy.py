"""Let a package name its public objects without importing them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def exports(package: str, homes: dict[str, str]) -> tuple[list[str], Callable[[str], object]]:
    """Return a package's `__all__` and `__getattr__`, given the names that each module supplies.

    A module's name is absolute, or starts with a dot if it lies in the package.
    """
    modules = {name: home for home, names in homes.items() for name in names.split()}

    def load(name: str) -> object:
        if (home := modules.get(name)) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = __import__(package + home if home[0] == "." else home, fromlist=[name])
        except ModuleNotFoundError as error:
            from kiln_core.base.extras import missing_extra

            raise ModuleNotFoundError(missing_extra(error), name=error.name) from None
        return getattr(module, name)

    return sorted(modules), load
