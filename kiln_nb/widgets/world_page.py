"""The page of a world or a verifier, where an episode is played by hand."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import testing, worlds
from kiln_core.store import Artifact, Verifier, World
from kiln_nb.widgets.detail import Detail, numbered_from_one
from kiln_nb.widgets.inputs import Inputs
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.worlds import Episode, Verdict, WorldTool
    from kiln_nb.session import Session


class WorldPage(Detail):
    template = "world.html"
    shown_steps = 20

    def __init__(self, session: Session, artifact: Artifact) -> None:
        self.episode: Episode | None = None
        self.verifiers: dict[str, Verifier] = {}
        self.inputs: Inputs | None = None
        self.changes = self.findings = Markup()
        super().__init__(session, artifact)
        self.values |= {"world tool": "", "verifier": "", "answer": ""}

    def _world(self) -> Any:
        if self.kind == "world":
            return self.shown
        return numbered_from_one(self.session.find(self.shown.world or "", "world"))

    def _verifiers(self, world: World) -> dict[str, Verifier]:
        if self.kind == "verifier":
            return {self.key: self.shown}
        project = self.session.project
        found = project.verifiers.of(world) if project else []
        found += [b.artifact for b in self.session.defined.values() if b.kind == "verifier"]
        return {each.key: numbered_from_one(each) for each in found if each.world == world.key}

    @property
    def tool(self) -> WorldTool | None:
        tools = self.episode.tools if self.episode else ()
        return next((each for each in tools if each.name == self.values["world tool"]), None)

    @property
    def verdict(self) -> Verdict | None:
        """The chosen verifier's, unless a call has been made since."""
        for verdict in self.episode.verdicts[-1:] if self.episode else ():
            is_fresh = self.episode and verdict.after_steps == len(self.episode.steps)
            if is_fresh and verdict.verifier.key == self.values["verifier"]:
                return verdict
        return None

    def options(self, field: str) -> list[tuple[str, str]]:
        tools = self.episode.tools if self.episode else ()
        names = self.verifiers if field == "verifier" else [tool.name for tool in tools]
        return [(name, name) for name in names]

    def edited(self, name: str) -> None:
        self.tests.edited(name)
        if name == "world tool":
            tool = self.tool
            self.inputs = Inputs(self, tool.parameters_schema, tool.name) if tool else None
        elif self.inputs:
            self.inputs.edited(name)

    def leave(self) -> None:
        super().leave()
        self.on_end()

    def on_end(self) -> None:
        episode, self.episode, self.changes = self.episode, None, Markup()
        if episode:
            episode.close()

    def on_begin(self) -> None:
        self.on_end()
        world, runner = self._world(), self.session.runner
        self.verifiers = self._verifiers(world)
        self.values["verifier"] = next(iter(self.verifiers), "")

        def begun(episode: Episode, cancel: Cancel) -> None:
            self.episode = episode
            if cancel.is_set():
                self.on_end()
            elif episode.tools:
                self.values["world tool"] = (self.tool or episode.tools[0]).name
                self.edited("world tool")

        def work(cancel: Cancel) -> Callable[[], None]:
            return partial(begun, worlds.Episode(runner, world, cancel=cancel), cancel)

        self.start("begin", work)

    def on_call(self) -> None:
        episode, name = self.episode, self.values["world tool"]
        if not (episode and self.inputs) or (arguments := self.inputs.arguments()) is None:
            return

        def work(cancel: Cancel) -> None:
            episode.try_call(name, arguments, cancel)
            self.changes = episode.changes().html

        self.start("run", work)

    def on_verify(self) -> None:
        if self.episode and (verifier := self.verifiers.get(self.values["verifier"])):
            verify = partial(self.episode.verify, verifier, self.values["answer"])

            def work(cancel: Cancel) -> None:
                failure = verify(cancel).failure
                self.line = (failure.line or 0) if failure and self.kind == "verifier" else 0

            self.start("verify", work)

    def on_keep(self) -> None:
        assert self.episode is not None
        self.tests.keep(partial(testing.from_episode, self.episode))

    def on_check(self) -> None:
        world, runner = self._world(), self.session.runner
        verifiers = list(self._verifiers(world).values())

        def work(cancel: Cancel) -> None:
            self.findings = worlds.check_world(runner, world, verifiers, cancel).html

        self.start("check", work)
