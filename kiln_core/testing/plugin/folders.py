"""Find the artifact that a test belongs to, and give the test that artifact's imports."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from functools import cached_property
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kiln_core.testing.plugin.call_files import CallFiles
    from kiln_core.testing.plugin.seeded import SeedCopy
    from kiln_core.testing.plugin.stubs import Ask

KINDS = {
    "code_tool.kiln": "tool",
    "eval_config.kiln": "scorer",
    "world.kiln": "world",
    "verifier.kiln": "verifier",
}
ENTRY_POINTS = {"tool": "run", "scorer": "score", "verifier": "verify_task_completion"}
_NOT_THE_AUTHORS = {"runs", "verifiers", "__pycache__"}


class Folder:
    """An artifact's folder. Only one is importable at a time, as each has its own `tool` module.

    `ask` reaches the artifact's runner. `code` stands in for the code file, as in Kiln.
    """

    def __init__(self, path: str, kind: str, ask: Ask, code: str | None = None) -> None:
        self.path, self.kind, self.ask = path, kind, ask
        self.code_path = os.path.join(path, f"{kind}.py")
        self.is_archived = self.is_saved = False
        self._code = code
        self._modules: dict[str, ModuleType] = {}
        self._search_path = [path]
        self._is_entered = False
        self._start = ""
        self._while_entered = ExitStack()
        self.seed_copy: SeedCopy | None = None
        """The database of a world that a test has imported."""

    @cached_property
    def carried(self) -> list[str]:
        """The files that a real call has too."""
        listed = _read_object(os.path.join(self.path, "kiln_nb.json")).get("files")
        names = map(str, listed) if isinstance(listed, list) else ()
        return [name for name in names if self.holds(os.path.abspath(f"{self.path}/{name}"))]

    @cached_property
    def call_files(self) -> CallFiles:
        from kiln_core.testing.plugin.call_files import CallFiles

        return CallFiles(self.path, self.carried)

    def close(self) -> None:
        if made := vars(self).pop("call_files", None):
            made.close()

    def holds(self, path: str) -> bool:
        return f"{path}{os.sep}".startswith(f"{self.path}{os.sep}")

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.kind:
            return None
        spec = ModuleSpec(name, self, origin=self.code_path)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Run the artifact's code from source, as a .pyc can miss an edit in the same second."""
        __tracebackhide__ = True
        code = self._code
        if code is None:
            with open(self.code_path, encoding="utf-8-sig") as file:
                code = file.read()
        self._refuse_uncarried_imports(code)
        files = self.call_files
        files.tests_start_in = self._start
        if "__file__" in code:
            module.__file__ = os.path.join(files.path, f"{self.kind}.py")
        if self.kind == "world" and self.seed_copy is None and ("sql" in code or self.carried):
            from kiln_core.testing.plugin.seeded import SeedCopy

            own = [self.code_path, *(os.path.join(files.path, name) for name in self.carried)]
            self.seed_copy = self._while_entered.enter_context(SeedCopy(self.ask, own))
        with files.as_in_a_call():
            exec(compile(code, self.code_path, "exec", dont_inherit=True), vars(module))
        if self.seed_copy:
            self.seed_copy.note_start()
        name = ENTRY_POINTS.get(self.kind, "")
        if isinstance(entry := vars(module).get(name), FunctionType):
            setattr(module, name, files.around(entry))

    def _refuse_uncarried_imports(self, code: str) -> None:
        """Refuse a module that lies with the tests, since a real call would not find it."""
        __tracebackhide__ = True
        entries = {name.removesuffix(".py") for name in os.listdir(self.path)}
        carried = {name.partition("/")[0].removesuffix(".py") for name in self.carried}
        beside = (set.union(*self._own_names) & entries) - carried - {self.kind}
        if any(name in code for name in beside):
            import ast

            from kiln_core.testing.plugin.call_files import required_modules

            for name in sorted(beside & required_modules(ast.parse(code))):
                raise ModuleNotFoundError(
                    f"No module named {name!r} in a real call: the {self.kind} does not carry it. "
                    f"Put it beside your notebook, and save the {self.kind} again."
                )

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put the folder's modules, `kiln` and checked tool calls in place for a block."""
        if self._is_entered:
            yield
            return
        from kiln_core.testing.plugin.stubs import FakeToolBridge
        from kiln_sandbox import eval_helpers, surface

        hidden = self._take_modules()
        sys.modules.update(self._modules)
        copies = [self.call_files.path] if self.carried else []
        sys.path[:0] = copies + self._search_path
        sys.meta_path.insert(0, self)
        outer_bridge = surface.use_bridge(FakeToolBridge(self.ask))
        self._is_entered = True
        if self.seed_copy:
            self._while_entered.enter_context(self.seed_copy)
        try:
            with (
                modules_replaced({**surface.MODULES, eval_helpers.MODULE: eval_helpers}),
                # As in the sandbox, where a helper that a test calls finds its data this way.
                chdir(self.path) if self.carried and self.is_saved else nullcontext(),
            ):
                self._start = os.getcwd()
                if "call_files" in vars(self):
                    self.call_files.tests_start_in = self._start
                yield
        finally:
            self._while_entered.close()
            self._is_entered = False
            surface.use_bridge(outer_bridge)
            sys.meta_path.remove(self)
            self._search_path = list(dict.fromkeys(filter(self.holds, sys.path)))
            sys.path[:] = [
                entry for entry in sys.path if not self.holds(entry) and entry not in copies
            ]
            self._modules = self._take_modules()
            sys.modules.update(hidden)

    def _take_modules(self) -> dict[str, ModuleType]:
        modules, packages = self._own_names
        names = [name for name in modules | packages if name in sys.modules]
        if packages:
            names += [n for n in list(sys.modules) if "." in n and n.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    @cached_property
    def _own_names(self) -> tuple[set[str], set[str]]:
        modules, packages = {self.kind}, set()
        for folder, below, files in os.walk(self.path):
            below[:] = [name for name in below if name not in _NOT_THE_AUTHORS and name[0] != "."]
            found = {name[:-3] for name in files if name.endswith(".py")}
            if found and folder != self.path:
                packages.add(os.path.basename(folder))
            if "__init__" not in found or folder == self.path:
                modules |= found
        packages |= {n.partition("/")[0] for n in self.carried if "/" in n and n.endswith(".py")}
        return modules - sys.stdlib_module_names, packages - sys.stdlib_module_names


class Folders:
    """The artifact folders that one pytest run has met. Nothing heavy is imported to find them."""

    def __init__(self) -> None:
        self._owners: dict[str, Folder | None] = {}
        self._hosts: Any = None

    def add(self, folder: Folder) -> None:
        self._owners[folder.path] = folder

    def owner(self, path: str) -> Folder | None:
        """Return the innermost artifact folder that is, or holds, this directory."""
        if path not in self._owners:
            parent = os.path.dirname(path)
            self._owners[path] = self._read(path) or (
                self.owner(parent) if parent != path else None
            )
        return self._owners[path]

    def close(self) -> None:
        for folder in filter(None, self._owners.values()):
            folder.close()
        if self._hosts:
            self._hosts.close()

    def _read(self, path: str) -> Folder | None:
        name = next((name for name in KINDS if os.path.isfile(os.path.join(path, name))), None)
        if name is None:
            return None
        kind, record = KINDS[name], _read_object(os.path.join(path, name))
        notes = _read_object(os.path.join(path, "kiln_nb.json")) if kind == "scorer" else record
        holder = record.get("properties") if kind == "scorer" else None
        code = record.get("code") or (holder.get("code") if isinstance(holder, dict) else None)

        def ask(topic: str, details: dict[str, Any], stubs: Any = None) -> Any:
            __tracebackhide__ = True
            if self._hosts is None:
                from kiln_core.testing.plugin.fixture_host import SavedHosts

                self._hosts = SavedHosts()
            return self._hosts.at(path, kind)(topic, details, stubs)

        folder = Folder(path, kind, ask, code if isinstance(code, str) else None)
        folder.is_archived, folder.is_saved = bool(notes.get("is_archived")), True
        return folder


def _read_object(path: str) -> dict[str, Any]:
    """Read a JSON object. A broken file gives {}, and the store describes it when it is needed."""
    try:
        with open(path, "rb") as file:
            value = json.load(file)
    except (OSError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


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
