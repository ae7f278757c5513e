"""The runner's side of `kiln_episode`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.runner import Runner
from kiln_core.store import Artifact, NotFound, Verifier
from kiln_core.worlds import Episode, check_world
from kiln_sandbox import Cancel

MOST_AT_ONCE = 16


class EpisodeHost:
    """The holder of one artifact's test episodes.

    A test reaches only its own world and that world's verifiers, with `drafts` before saved ones.
    """

    def __init__(
        self, runner: Runner, artifact: Artifact, drafts: Sequence[Artifact], cancel: Cancel
    ) -> None:
        self._runner, self._artifact, self._cancel = runner, artifact, cancel
        self._drafts = [artifact, *drafts]
        self._world_key = (artifact.world or "") if isinstance(artifact, Verifier) else artifact.key
        self._numbers = count()
        self._live: dict[int, Episode] = {}

    def _find(self, kind: str, name: str, *scope: str) -> Any:
        for draft in self._drafts:
            if (draft.kind, draft.key, draft.scope) == (kind, name, scope):
                return draft
        if self._runner.project is None:
            raise NotFound(f"No {kind} is called {name!r}, and no project is open.")
        return self._runner.project.collection(kind)["/".join((*scope, name))]

    def __call__(self, action: str, details: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        if action == "start":
            if len(self._live) >= MOST_AT_ONCE:
                raise KilnError(f"One artifact's tests may hold {MOST_AT_ONCE} episodes at once.")
            number = next(self._numbers)
            self._live[number] = self._start(**details)
            return number
        if action == "check":
            return self._check()
        if action == "close":
            return self._live.pop(details["number"]).close()
        episode = self._live[details["number"]]
        if action == "call":
            step = episode.try_call(details["tool"], details["arguments"], cancel=self._cancel)
            return step.output, step.is_error
        if action == "verify":
            return self._verify(episode, details["verifier"], details["answer"], details["task"])
        if action == "query":
            return episode.query(details["sql"], *details["parameters"])
        return episode.changes().counts if action == "counts" else episode.changes().to_dict()

    def _start(
        self, task: str | int | None, verifier: str | None, setup: str | None, **pins: Any
    ) -> Episode:
        __tracebackhide__ = True
        data = {"setup": setup} if task is None else self._verifier(verifier).find_task(task)
        return Episode(self._runner, self._find("world", self._world_key), task=data, **pins)

    def _check(self) -> list[str]:
        verifiers = {}
        project, key = self._runner.project, self._world_key
        if self._artifact.kind == "world" and project and key in project.worlds:
            verifiers = {each.key: each for each in project.verifiers.of(key)}
        for draft in self._drafts if self._artifact.kind == "world" else [self._artifact]:
            if isinstance(draft, Verifier) and draft.world == key:
                verifiers[draft.key] = draft
        check = check_world(
            self._runner, self._find("world", key), verifiers.values(), self._cancel
        )
        return [f"{finding.kind}: {finding}" for finding in check.findings]

    def _verifier(self, name: str | None) -> Verifier:
        __tracebackhide__ = True
        if name is None and self._artifact.kind != "verifier":
            raise KilnError('Name a verifier of this world, as in kiln_episode.verify("NAME").')
        verifier: Verifier = self._find("verifier", name or self._artifact.key, self._world_key)
        return verifier

    def _verify(self, episode: Episode, name: str | None, answer: str, task: Any) -> float:
        __tracebackhide__ = True
        verifier = self._verifier(name)
        verdict = episode.verify(verifier, answer, task=task)
        if verdict.failure:
            raise KilnError(f"{verifier.key} gave no verdict.\n{verdict.failure.traceback}")
        return float(verdict.reward)

    def close(self) -> None:
        while self._live:
            self._live.popitem()[1].close()
