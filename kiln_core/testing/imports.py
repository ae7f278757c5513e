"""Lend `kiln` to tests, without ever hiding a project's own module of that name."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType


class _KilnAsLastResort:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, cls, is_package=True) if name == "kiln" else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        from kiln_sandbox import surface

        surface.install()  # An import returns whatever is in sys.modules when it ends.


def offer_kiln() -> None:
    """Make `from kiln import tools` work where it would otherwise fail."""
    if _KilnAsLastResort not in sys.meta_path:
        sys.meta_path.append(_KilnAsLastResort)


@contextmanager
def modules_replaced(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    hidden = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(hidden)
