"""Import modules ahead of a call, and keep each out of sight until the call would import it.

Importing `xml.etree` also binds `etree` in `xml`, so code can come to work because of what other
code once imported. To prevent that, warming records which modules each one imports. A warm module
is then in `sys.modules`, and bound in its package, only when a new interpreter would have it too.
"""

from __future__ import annotations

import builtins
import gc
import sys

from kiln_sandbox import loading, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import ModuleType
    from typing import Any

_bootstrap = sys.modules["_frozen_importlib"]
# A finder would not do: it is also asked by `find_spec`, and never about a module that is loaded.
_find_and_load = _bootstrap._find_and_load
_import = builtins.__import__

after_loading: dict[str, Callable[[Any], None]] = {}
"""What to do with a module as soon as it has been loaded."""
in_progress: list[str] = []
"""The imports that are under way, outermost first."""
loaded: list[str] = []
"""The modules that were not warm when they were asked for."""

in_sight: tuple[str, ...] | None = ()
"""What `show` was last given, unless more has been warmed since."""

_warm: dict[str, ModuleType] = {}
_hidden: dict[str, ModuleType] = {}
_unbound: dict[str, dict[str, Any]] = {}  # The package's globals, from which a module was taken.
_needs: dict[str, dict[str, None]] = {}
_brought: dict[str, frozenset[str]] = {}  # The warm modules that each warmed name stands for.
_shown: list[str] = []
_tracing: list[dict[str, None]] = []
_accounted: set[str] = set()


def install(actions: dict[str, Callable[[Any], None]]) -> None:
    """Start to follow imports. `actions` are added to `after_loading`."""
    after_loading.update(actions)
    _bootstrap._find_and_load = _find_or_reveal  # type: ignore[attr-defined]
    for name in actions.keys() & sys.modules.keys():
        actions[name](sys.modules[name])


def find(name: str) -> Any:
    """Return a module if it has been loaded, whether or not it is in sight."""
    return sys.modules.get(name) or _hidden.get(name)


def warm(name: str) -> list[ModuleType]:
    """Import a module, or fetch a name from one, and return the modules that this loaded.

    A call that needs it will meet any error again.
    """
    global in_sight
    in_sight, name = None, name.removeprefix(wire.PERHAPS)
    parent, _, last = name.rpartition(".")
    count = len(_warm)
    _accounted.clear()
    _accounted.update(sys.modules)
    needs: dict[str, None] = {}
    _tracing.append(needs)
    builtins.__import__ = _traced_import
    gc.disable()  # Nearly all that an import makes, it keeps.
    try:
        _traced_import(parent or name, fromlist=[last] if parent else [])
    except BaseException:
        pass
    finally:
        gc.enable()
        if builtins.__import__ is _traced_import:
            builtins.__import__ = _import
        _account()
        _tracing.clear()
        loaded.clear()
    _brought[name] = frozenset(_reach(needs, _warm))
    if name not in _shown:
        _shown.append(name)
    return list(_warm.values())[count:]


def watch_for_patches() -> Callable[[], bool]:
    """Return a function that says whether a public name of a loaded module has been rebound."""
    spaces = [globals_of(module) for module in list(sys.modules.values())]
    copies = [space.copy() for space in spaces]

    def is_patched() -> bool:
        return any(
            space.get(name) is not value and name[:1] != "_" and _differs(value, space.get(name))
            for space, copy in zip(spaces, copies, strict=True)
            if space is not globals()
            for name, value in copy.items()
        )

    return is_patched


def _differs(old: object, new: object) -> bool:
    if old is None or old is False:  # So a module marks what it has yet to set up.
        return False
    is_plain = type(old) is type(new) and type(old) in (str, int, float, tuple)
    return not is_plain or repr(old) != repr(new)  # time.tzset() makes equal values anew.


def show(names: tuple[str, ...]) -> None:
    """Leave in sight what importing these names would load, and no other warm module."""
    global in_sight
    in_sight, wanted = names, [name for name in names if name in _brought]
    if wanted == _shown:
        return
    kept = [_brought[name] for name in wanted]
    unwanted = {module for name in _shown if name not in wanted for module in _brought[name]}
    for modules in kept:
        unwanted -= unwanted & modules
    for module in unwanted:
        _hide(module)
    for name in wanted:
        if name not in _shown:
            _reveal(_brought[name] & _hidden.keys())
    _shown[:] = wanted


def forget(packages: frozenset[str]) -> None:
    """Make way for carried modules of these names, in case installed ones are warm."""
    if any(name in sys.modules or name in _hidden for name in packages):
        for modules in (sys.modules, _hidden):
            for name in [name for name in modules if name.partition(".")[0] in packages]:
                del modules[name]


def _hide(name: str) -> None:
    if (module := sys.modules.pop(name, None)) is None:
        return
    _hidden[name] = module
    parent, _, last = name.rpartition(".")
    package = globals_of(find(parent))
    if package.get(last) is module:
        del package[last]
        _unbound[name] = package


def _reveal(names: Iterable[str]) -> None:
    # Each step can be repeated, and the last marks it as done, so threads need no lock.
    modules = {name: module for name in names if (module := _hidden.get(name)) is not None}
    for name, module in modules.items():
        if (package := _unbound.get(name)) is not None:
            package.setdefault(name.rpartition(".")[2], module)
    sys.modules.update(modules)
    for name in modules:
        _hidden.pop(name, None)
    if "linecache" in modules:
        loading.offer_sources()


def _reach(names: Iterable[str], among: dict[str, ModuleType]) -> list[str]:
    """List the modules of `among` that are named here, or that those import at any depth."""
    found = [name for name in names if name in among]
    seen = set(found)
    for name in found:
        new = [other for other in _needs.get(name, ()) if other in among and other not in seen]
        seen.update(new)
        found += new
    return found


def globals_of(module: object) -> dict[str, Any]:
    """Return what `vars` would, without making a lazy module load itself."""
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _find_or_reveal(name: str, *more: Any, **options: Any) -> Any:
    if name in _hidden and name not in sys.modules:
        _reveal(_reach([name], _hidden))
        if not _tracing:
            return sys.modules[name]
        _accounted.update(sys.modules)
    if _tracing:
        _tracing[-1][name] = None
    if name in sys.modules:
        return _find_and_load(name, *more, **options)
    if is_traced := bool(_tracing):
        _account()
        _accounted.add(name)
        _tracing.append(_needs.setdefault(name, {name.rpartition(".")[0]: None}))
    loaded.append(name)
    in_progress.append(name)
    try:
        module = _find_and_load(name, *more, **options)
        if is_traced and name in sys.modules:
            _warm[name] = sys.modules[name]
        if name == "linecache":
            loading.offer_sources()
        if name in after_loading:
            after_loading[name](module)
        return module
    finally:
        in_progress.pop()
        if is_traced and len(_tracing) > 1:
            _account()
            _tracing.pop()


def _account() -> None:
    """Record, as needs of the loading module, any that it put in `sys.modules` by hand."""
    if len(sys.modules) == len(_accounted):
        return
    for name in sys.modules.keys() - _accounted:
        if sys.modules[name] is not None:
            _warm[name] = sys.modules[name]
            _tracing[-1][name] = None
            # Such a module cannot be imported by itself, so it brings its maker along.
            _needs.setdefault(name, {name.rpartition(".")[0]: None})
            _needs[name].update(dict.fromkeys(in_progress[-1:]))
    _accounted.clear()
    _accounted.update(sys.modules)


def _traced_import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """Stand in for `__import__`, which alone sees the import of a module that is loaded already."""
    module = _import(name, globals, locals, fromlist, level)
    if _tracing:
        needs, found = _tracing[-1], globals_of(module)
        full = found.get("__name__", name) if level else name
        needs[full] = None
        for item in fromlist or ():
            if (inner := f"{full}.{item}") in sys.modules:
                needs[inner] = None
            elif isinstance(value := found.get(item), type | type(warm)):
                # A lazy package keeps the name that it first fetched, and imports nothing again.
                is_lazy = "__getattr__" in found or type(module) is not type(sys)
                if is_lazy and isinstance(home := getattr(value, "__module__", None), str):
                    needs[home] = None
                    _reveal(_reach([home], _hidden))
                    _accounted.update(_warm.keys() & {home})
    return module
