"""The runner's side of the fixtures. Requests and answers are JSON, to cross the sandbox."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.base.integers import with_integers
from kiln_core.base.json_schema import argument_problem
from kiln_core.calls.allowed import AllowedTools
from kiln_core.calls.results import CallResult
from kiln_core.runner import Runner
from kiln_core.store import Artifact, CodeScorer, CodeTool, Project, Verifier, World
from kiln_core.testing.plugin.stubs import Arguments, to_plain
from kiln_sandbox import Cancel, surface
from kiln_sandbox.remedies import Remedy

Stubs = Callable[[str, Arguments], Any]
MODELS: dict[str, type[Artifact]] = {m.kind: m for m in (CodeTool, CodeScorer, World, Verifier)}


class FixtureHost:
    """A host answers the fixtures of one artifact's tests.

    The tests may be anyone's, so their nested calls never reach a real tool.
    """

    def __init__(self, runner: Runner, artifact: Artifact, drafts: Sequence[Artifact] = ()) -> None:
        self.runner, self.artifact, self._drafts = runner, artifact, drafts
        self.ran_elsewhere = False
        self.remedies: list[Remedy] = []
        self._cancel = Cancel()
        self._episodes: Any = None

    def __call__(self, topic: str, details: Arguments, stubs: Stubs | None = None) -> Any:
        __tracebackhide__ = True
        self.ran_elsewhere |= topic in ("run", "episode_start", "episode_check")
        if topic == "run":
            assert stubs is not None
            return self._run(stubs, **details)
        if topic.startswith("episode_"):
            from kiln_core.testing.plugin.episode_host import EpisodeHost

            if self._episodes is None:
                self._episodes = EpisodeHost(self.runner, self.artifact, self._drafts, self._cancel)
            return self._episodes(topic.removeprefix("episode_"), details)
        if topic == "seed" and isinstance(self.artifact, World):
            return base64.b64encode(self.artifact.seed or b"").decode()
        answers: dict[str, Callable[..., Any]]
        answers = {"check": self._check, "prepare": self._prepare, "scores": self._scores}
        return answers[topic](**details)

    def close(self) -> None:
        self._cancel.set()
        if self._episodes:
            self._episodes.close()

    def _check(self, name: str, arguments: Arguments, positional: bool) -> list[Any] | None:
        try:
            AllowedTools(self.runner.catalog, self.artifact).rehearse(name, arguments, positional)
        except tuple(surface.EXCEPTIONS.values()) as refusal:
            return to_plain(refusal)
        return None

    def _prepare(self, arguments: Arguments) -> Arguments:
        __tracebackhide__ = True
        artifact = self.artifact
        if isinstance(artifact, CodeTool):
            if problem := argument_problem(artifact.parameters_schema, arguments):
                raise KilnError(f"Bad arguments for {artifact.key}: {problem}")
            return with_integers(artifact.parameters_schema, arguments)
        from kiln_core.rows.arguments import checked
        from kiln_core.scoring.needs import ARGUMENTS

        if unknown := arguments.keys() - set(ARGUMENTS):
            raise KilnError(f"A scorer takes {', '.join(ARGUMENTS)}, and not {min(unknown)}.")
        given = {name: checked(name, v) for name, v in arguments.items() if v is not None}
        return dict.fromkeys(ARGUMENTS) | given

    def _scores(self, value: Any) -> dict[str, Any]:
        from kiln_core.scoring.values import to_scores

        assert isinstance(self.artifact, CodeScorer)
        return to_scores(value, self.artifact.score_keys)[0]

    def _run(self, stubs: Stubs, arguments: Arguments) -> Arguments:
        artifact, options = self.artifact, dict[str, Any](stubs=stubs, cancel=self._cancel)
        result: CallResult
        if isinstance(artifact, CodeScorer):
            result = self.runner.score(artifact, **self._prepare(arguments), reuse=False, **options)
        else:
            assert isinstance(artifact, CodeTool)
            result = self.runner.call(artifact, arguments, reuse=False, **options)
        self.remedies += result.needed
        copied = ("output", "error", "value", "stdout", "stderr", "warnings")
        return {name: getattr(result, name) for name in copied} | {
            "scores": getattr(result, "scores", {}),
            "failure": result.failure and asdict(result.failure),
            "tool_calls": [(call.name, call.arguments) for call in result.tool_calls],
        }


class SavedHosts:
    """The hosts of a plain pytest run, each made when a test first needs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runners: dict[Path | None, Runner] = {}
        self._hosts: dict[str, FixtureHost] = {}

    def at(self, folder: str, kind: str) -> FixtureHost:
        __tracebackhide__ = True
        with self._lock:
            if folder not in self._hosts:
                above = Path(folder).parents
                root = next((path for path in above if (path / "project.kiln").exists()), None)
                if root not in self._runners:
                    self._runners[root] = _runner(root)
                artifact = MODELS[kind].load_from_file(folder)
                self._hosts[folder] = FixtureHost(self._runners[root], artifact)
            return self._hosts[folder]

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
        for runner in self._runners.values():
            runner.close()


def _runner(root: Path | None) -> Runner:
    runner = Runner(Project.open(root) if root else None)
    # Whoever ran plain pytest is already running this code unconfined.
    return runner if runner.confined else Runner(runner.project, trust=True)
