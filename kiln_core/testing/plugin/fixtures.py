"""The fixtures that call an artifact: `kiln_run`, `kiln_call` and `kiln_episode`."""

from __future__ import annotations

import inspect
import json
from dataclasses import dataclass, field
from importlib.util import module_from_spec
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.testing.plugin.folders import Folder, modules_replaced
from kiln_core.testing.plugin.stubs import Arguments, FakeToolBridge, RecordedToolCall
from kiln_sandbox import surface
from kiln_sandbox.inside.result_text import to_text
from kiln_sandbox.outcome import Failure


@dataclass
class SandboxedCall:
    """The result of a call in the sandbox. As with `Runner.call`, a failure is not raised."""

    output: str | None
    error: str | None
    value: Any = field(repr=False)
    scores: dict[str, float] = field(repr=False)
    failure: Failure | None = field(repr=False)
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    warnings: list[str] = field(repr=False)
    tool_calls: list[RecordedToolCall] = field(repr=False)


class RunInSandbox:
    def __init__(self, folder: Folder, stubs: FakeToolBridge) -> None:
        self._folder, self._stubs = folder, stubs

    def __repr__(self) -> str:
        return "kiln_run"

    def __call__(self, /, *unnamed: Any, **arguments: Any) -> SandboxedCall:
        __tracebackhide__ = True
        _require_names(repr(self), unnamed)
        mistakes: list[BaseException] = []

        def answer(name: str, given: Arguments) -> str:
            try:
                return self._stubs.answer(name, given)
            except tuple(surface.EXCEPTIONS.values()):
                raise
            except BaseException as error:  # Such as a failed assert, which the tool must not hide.
                mistakes.append(error)
                raise surface.ToolCallError(name, str(error)) from None

        ended = self._folder.ask("run", {"arguments": _plain(arguments)}, answer)
        ended["failure"] = ended["failure"] and Failure(**ended["failure"])
        ended["tool_calls"] = [RecordedToolCall(*call) for call in ended["tool_calls"]]
        self._stubs.calls += ended["tool_calls"]
        if mistakes:
            raise mistakes[0]
        return SandboxedCall(**ended)


class CallHere:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def __repr__(self) -> str:
        return "kiln_call"

    def __call__(self, /, *unnamed: Any, **arguments: Any) -> Any:
        __tracebackhide__ = True
        _require_names(repr(self), unnamed)
        folder = self._folder
        arguments = folder.ask("prepare", {"arguments": _plain(arguments)})
        spec = folder.find_spec(folder.kind)
        assert spec is not None
        module = module_from_spec(spec)
        with (
            folder.call_files.in_fresh_folder(),
            modules_replaced({folder.kind: module}),
        ):
            folder.exec_module(module)
            if folder.kind == "scorer":
                from kiln_core.guest.scorer_entry import call_wrapped

                value = call_wrapped(vars(module), **arguments)
            else:
                value = module.run(**arguments)
            if inspect.isawaitable(value):
                from kiln_core.testing.plugin.binding import wait_for

                value = wait_for(value)
        value = _plain(value)
        return folder.ask("scores", {"value": value}) if folder.kind == "scorer" else value


class EpisodeInSandbox:
    """An episode of the world under test, or of the verifier's world, from its seed."""

    def __init__(self, folder: Folder) -> None:
        self._ask = folder.ask
        self._number: int | None = None

    def __repr__(self) -> str:
        return "kiln_episode"

    def _do(self, action: str, **details: Any) -> Any:
        __tracebackhide__ = True
        if self._number is None:
            self.start()
        return self._ask(f"episode_{action}", {"number": self._number, **_plain(details)})

    def start(
        self,
        task: str | int | None = None,
        *,
        verifier: str | None = None,
        now: str | None = None,
        random_seed: int | None = None,
        setup: str | None = None,
    ) -> None:
        """Start a new episode: for a task or after some SQL, and at `now` with `random_seed`."""
        __tracebackhide__ = True
        self.close()
        given = {"task": task, "verifier": verifier, "setup": setup}
        self._number = self._ask(
            "episode_start", _plain(given | {"now": now, "random_seed": random_seed})
        )

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Return the tool's reply, parsed if it is JSON. An error reply raises ToolCallError."""
        __tracebackhide__ = True
        text, is_error = self._do("call", tool=tool, arguments=arguments)
        if is_error:
            raise surface.ToolCallError(tool, text, text)
        try:
            return json.loads(text)
        except ValueError:
            return text

    def changes(self) -> Any:
        """Return the rows that differ from the seed, by table."""
        __tracebackhide__ = True
        return self._do("changes")

    def counts(self) -> Any:
        """Count the rows that were added, removed and changed, by table."""
        __tracebackhide__ = True
        return self._do("counts")

    def query(self, sql: str, *parameters: Any) -> Any:
        """Query the episode's database, and return the rows as dicts."""
        __tracebackhide__ = True
        return self._do("query", sql=sql, parameters=parameters)

    def verify(
        self, verifier: str | None = None, final_answer: str = "", task: str | int | None = None
    ) -> float:
        """Return the reward from the named verifier, or the one under test. Raise if it crashes."""
        __tracebackhide__ = True
        return float(self._do("verify", verifier=verifier, answer=final_answer, task=task))

    def close(self) -> None:
        if self._number is not None:
            self._do("close")
            self._number = None


def _require_names(fixture: str, unnamed: tuple[Any, ...]) -> None:
    __tracebackhide__ = True
    if unnamed:
        raise TypeError(f"{fixture} takes arguments by name, as in {fixture}(name=value).")


def require_kind(folder: Folder | None, fixture: str, *kinds: str) -> Folder:
    __tracebackhide__ = True
    if folder is None:
        raise KilnError(
            f"{fixture} needs a test that belongs to an artifact: one in a %%kiln_test cell, or "
            "in the artifact's folder."
        )
    if folder.kind not in kinds:
        other = "kiln_run or kiln_call" if "world" in kinds else "kiln_episode"
        raise KilnError(
            f"{fixture} is for a {' or '.join(kinds)}. For a {folder.kind}, use {other}."
        )
    return folder


def _plain(value: Any) -> Any:
    __tracebackhide__ = True
    text, is_json, _ = to_text(value)
    return json.loads(text) if is_json else text
