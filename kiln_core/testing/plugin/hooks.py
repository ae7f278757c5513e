"""The pytest plugin. Every pytest run loads it, so it does nothing until it meets an artifact."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from kiln_core.testing.plugin.folders import Folder, Folders, modules_replaced, offer_kiln

if TYPE_CHECKING:
    from kiln_core.testing.plugin.fixtures import EpisodeInSandbox, SandboxedCall
    from kiln_core.testing.plugin.stubs import FakeToolBridge

FOLDERS = pytest.StashKey[Folders]()
_ARTIFACT_PARENTS = {"code_tools", "configs", "worlds", "verifiers"}
_WITH_RUNS = ("task.kiln", "eval_config.kiln")


def _folders(config: pytest.Config) -> Folders:
    if FOLDERS not in config.stash:
        config.stash[FOLDERS] = Folders()
        config.add_cleanup(config.stash[FOLDERS].close)
    return config.stash[FOLDERS]


def _owner(config: pytest.Config, path: Path) -> Folder | None:
    return _folders(config).owner(str(path if path.is_dir() else path.parent))


def _named(config: pytest.Config, argument: str) -> Folder | None:
    path = config.invocation_params.dir / str(argument).partition("::")[0]
    return _owner(config, Path(os.path.abspath(path))) if os.path.exists(path) else None


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Let conftests import `kiln`, and let one in an artifact's folder import that artifact."""
    offer_kiln()
    options = early_config.known_args_namespace
    named = {given: _named(early_config, given) for given in options.file_or_dir or ["."]}
    folders = [folder for folder in dict.fromkeys(named.values()) if folder]
    if len(folders) > 1:  # Their conftests have to wait for collection, which takes them in turn.
        options.file_or_dir = [os.path.dirname(f.path) if f else arg for arg, f in named.items()]
    with folders[0].entered() if len(folders) == 1 else nullcontext():
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    """If Kiln's plugin is loaded, replace both its `kiln` and its fixture, which must match."""
    kilns = "kiln_ai.tool_testing.plugin"
    if any(getattr(each, "__name__", "") == kilns for each in config.pluginmanager.get_plugins()):
        from kiln_sandbox import surface

        surface.install()
        config.pluginmanager.register(_LastToRegister(), "kiln_nb_fixture")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Leave out stored runs, carried files, and archived versions unless the command names them."""
    parent = collection_path.parent
    if collection_path.name == "runs" and any((parent / name).exists() for name in _WITH_RUNS):
        return True
    folder = _folders(config).owner(
        str(collection_path if parent.name in _ARTIFACT_PARENTS else parent)
    )
    if folder and Path(os.path.relpath(collection_path, folder.path)).as_posix() in folder.carried:
        return True
    if folder is None or not folder.is_archived:
        return None
    # An archived world's verifiers serve its current version.
    ways_in = (folder.path, os.path.join(folder.path, "verifiers"))
    if folder.kind == "world" and str(collection_path) in ways_in:
        return None
    return None if any(_named(config, given) is folder for given in config.args) else True


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    config = collector.config
    folder = None if isinstance(collector, pytest.Session) else _owner(config, collector.path)
    if folder is None:
        return (yield)
    if not config.pluginmanager.has_plugin("kiln_nb_binding"):
        from kiln_core.testing.plugin.binding import ArtifactHooks

        config.pluginmanager.register(ArtifactHooks(_folders(config)), "kiln_nb_binding")
    with folder.entered():
        return (yield)


def _folder(request: pytest.FixtureRequest) -> Folder | None:
    return _folders(request.config).owner(str(request.path.parent))


def _stubs(request: pytest.FixtureRequest) -> Iterator[FakeToolBridge]:
    from kiln_core.testing.plugin.stubs import FakeToolBridge
    from kiln_sandbox import surface

    folder = _folder(request)
    stubs = FakeToolBridge(folder.ask if folder else None)
    outer = surface.use_bridge(stubs)
    with modules_replaced(surface.MODULES):
        yield stubs
    surface.use_bridge(outer)


@pytest.fixture
def kiln_tools(request: pytest.FixtureRequest) -> Iterator[FakeToolBridge]:
    """Stub `kiln.tools`, with set, set_error, expect, verify and calls."""
    yield from _stubs(request)


class _LastToRegister:
    @pytest.fixture
    def kiln_tools(self, request: pytest.FixtureRequest) -> Iterator[FakeToolBridge]:
        """Stub `kiln.tools`, with set, set_error, expect, verify and calls."""
        yield from _stubs(request)


@pytest.fixture
def kiln_run(
    request: pytest.FixtureRequest, kiln_tools: FakeToolBridge
) -> Callable[..., SandboxedCall]:
    """Call the tool or scorer for real, in the sandbox, with `kiln_tools` behind its calls."""
    from kiln_core.testing.plugin.fixtures import RunInSandbox, require_kind

    return RunInSandbox(require_kind(_folder(request), "kiln_run", "tool", "scorer"), kiln_tools)


@pytest.fixture
def kiln_call(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """Call the tool or scorer in this process, from a fresh top level, for its JSON result."""
    from kiln_core.testing.plugin.fixtures import CallHere, require_kind

    return CallHere(require_kind(_folder(request), "kiln_call", "tool", "scorer"))


@pytest.fixture
def kiln_episode(request: pytest.FixtureRequest) -> Iterator[EpisodeInSandbox]:
    """Start a fresh episode of the world in the sandbox, with call, changes and verify."""
    from kiln_core.testing.plugin.fixtures import EpisodeInSandbox, require_kind

    episode = EpisodeInSandbox(require_kind(_folder(request), "kiln_episode", "world", "verifier"))
    yield episode
    episode.close()


@pytest.fixture
def kiln_check(request: pytest.FixtureRequest) -> Callable[[], list[str]]:
    """Run the world check, on the world or on this verifier, and return its findings as text."""
    from kiln_core.testing.plugin.fixtures import require_kind

    folder = require_kind(_folder(request), "kiln_check", "world", "verifier")
    return lambda: list(folder.ask("episode_check", {}))
