"""The panels of a world or a verifier: an episode that is played by hand, and the world check."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from kiln_core import testing
from kiln_core.base.errors import KilnError
from kiln_core.store.world_tasks import SOLVING, asked_in
from kiln_core.views.markup import clip
from kiln_nb.widgets.artifact_page import ArtifactPage, Output, Panel
from kiln_nb.widgets.inputs import Inputs
from kiln_nb.widgets.page import Notice
from kiln_nb.widgets.panels.talk import TalkPanel
from kiln_nb.widgets.panels.tests import TestsPanel
from kiln_nb.widgets.related import fingerprint, world_named
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_core.worlds import Episode, WorldTool
    from kiln_core.worlds.steps import Step
    from kiln_sandbox.remedies import Remedy

LISTED_TASKS = 500


class WorldPanel(Panel):
    """A panel that finds the page's world and its verifiers as they are now."""

    def world(self) -> Any:
        page = self.page
        return (
            page.artifact() if page.kind == "world" else world_named(page.session, page.world_key)
        )

    @property
    def verifiers(self) -> dict[str, Any]:
        """The verifiers as last seen, by name."""
        found = self.page.related if self.page.kind == "world" else [self.page.shown]
        return {each.key: each for each in found if each and each.kind == "verifier"}

    def on_open(self, name: str) -> None:
        """Open the verifier or the world of this name, or else show where the code has the name."""
        page = self.page
        for other in page.related:
            if other.key == name.partition("#")[0] and other.kind in ("world", "verifier"):
                page.frame.open_artifact(other)
                return
        lines = enumerate(page.code.split("\n"), 1)
        page.line = next((number for number, line in lines if name in line), 0)
        page.on_tab("code")


class EpisodePanel(WorldPanel):
    """The panel in which an episode is played by hand. Its output is the last verdict."""

    name = "episode"
    shown_steps = 20

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        self.episode: Episode | None = None
        self.arguments: Inputs | None = None
        self.changes = Markup()
        self._started_on: object = None
        page.values |= {"world tool": "", "verifier": "", "answer": ""}

    def _world_basis(self) -> object:
        page, grants_for = self.page, self.page.session.runner.grants_for
        if page.kind == "world":
            return page.behaviour(), page.shown and grants_for(page.shown)
        worlds = [each for each in page.related if each.kind == "world"]
        return [(fingerprint(world), grants_for(world)) for world in worlds]

    @property
    def is_of_an_old_world(self) -> bool:
        return self._started_on != self._world_basis()

    @property
    def can_be_kept(self) -> bool:
        """Whether a test that repeats the episode would find what the page shows."""
        has_begun = self.episode and (self.episode.steps or self.fresh is not None)
        can_be_edited = self.page.panel(TestsPanel).can_be_edited
        return bool(has_begun and can_be_edited and not self.is_of_an_old_world)

    @property
    def tool(self) -> WorldTool | None:
        return next((t for t in self._tools() if t.name == self.page.values["world tool"]), None)

    def _tools(self) -> list[WorldTool]:
        return list(self.episode.tools) if self.episode else []

    def tool_options(self) -> list[tuple[str, str]]:
        return [(tool.name, tool.name) for tool in self._tools()]

    @property
    def tasks(self) -> dict[str, tuple[Any, dict[str, Any]]]:
        """The first tasks of each verifier, with that verifier, by the task's name."""
        return {
            verifier.name_of(task): (verifier, task)
            for verifier in self.verifiers.values()
            for task in verifier.all_tasks[:LISTED_TASKS]
        }

    @property
    def task(self) -> dict[str, Any] | None:
        """The task that is chosen."""
        chosen = self.tasks.get(self.page.values["verifier"])
        return chosen[1] if chosen else None

    def task_options(self) -> Iterator[tuple[str, str]]:
        for name, (_, task) in self.tasks.items():
            text = clip(" ".join(asked_in(task).split()), 1000)
            yield name, f"{name}: {text[:90]}{'…' if text[90:] else ''}" if text else name

    def _needed_by(self, step: Step) -> list[tuple[Artifact, Remedy]]:
        assert self.episode
        return [(self.episode.world, remedy) for remedy in step.remedies]

    def step_html(self, step: Step) -> Markup:
        return self.page.without_advice(self._needed_by(step), step.html)

    def step_offers(self) -> Iterator[Notice]:
        """Yield the buttons that would allow what the last call was refused."""
        if self.episode and self.episode.steps and not self.is_of_an_old_world:
            yield from self.page.offers_for(self._needed_by(self.episode.steps[-1]))

    def offers(self) -> Iterator[Notice]:
        yield from super().offers()
        yield from self.step_offers()

    def inputs(self) -> dict[str, Any]:
        typed = {name: self.page.values[name] for name in ("verifier", "answer")}
        return typed | {"calls": len(self.episode.steps) if self.episode else None}

    def take_over(self, before: Panel) -> None:
        super().take_over(before)
        self.output = None  # Its episode has ended.

    def reload(self) -> None:
        if self.page.values["verifier"] not in (tasks := self.tasks):
            self.page.values["verifier"] = next(iter(tasks), "")

    def edited(self, field: str) -> None:
        if field == "world tool":
            tool = self.tool
            self.arguments = Inputs(self.page, tool.parameters_schema, tool.name) if tool else None
        elif self.arguments:
            self.arguments.edited(field)

    def leave(self) -> None:
        self.on_end()

    def on_end(self) -> None:
        episode, self.episode, self.changes, self.output = self.episode, None, Markup(), None
        self.page.panel(TalkPanel).follow(None)
        if episode:
            episode.close()

    def on_begin(self) -> None:
        from kiln_core.worlds import Episode

        page = self.page
        page.artifact()
        page.find_related()
        world, basis, runner = self.world(), self._world_basis(), page.session.runner
        self.on_end()
        self.reload()
        task = self.task

        def begun(episode: Episode, cancel: Cancel) -> None:
            self.episode, self._started_on = episode, basis
            page.panel(TalkPanel).follow(episode, partial(setattr, self, "changes"))
            if cancel.is_set():
                self.on_end()
            elif episode.tools:
                page.values["world tool"] = (self.tool or episode.tools[0]).name
                self.edited("world tool")

        def work(cancel: Cancel) -> Callable[[], None]:
            return partial(begun, Episode(runner, world, task=task, cancel=cancel), cancel)

        page.start("begin", work)

    def on_new_verifier(self) -> None:
        form = self.page.frame.open_form("verifier")
        form.handle({"its world": self.page.key})

    def on_call(self) -> None:
        episode, name = self.episode, self.page.values["world tool"]
        if not (episode and self.arguments) or (arguments := self.arguments.read()) is None:
            return

        def work(cancel: Cancel) -> Callable[[], None]:
            failure = episode.try_call(name, arguments, cancel, self.page.show_printed).failure
            return partial(called, episode.changes().html, failure and failure.line)

        def called(changes: Markup, line: Any) -> None:
            is_own_code = self.page.kind == "world" and not self.is_of_an_old_world
            self.changes, self.page.line = changes, line if line and is_own_code else 0

        self.page.start("run", work)

    def _chosen(self) -> tuple[Any, str | int | None]:
        """Return the verifier as it is now, and the id of the chosen task if it has several."""
        page = self.page
        verifier, task = self.tasks.get(page.values["verifier"], (None, {}))
        verifier = page.artifact() if page.kind == "verifier" else verifier
        return verifier, task.get("id") if verifier and verifier.tasks else None

    def on_solve(self) -> None:
        """Keep the episode as the chosen task's solution, in the form or in a new version."""
        from kiln_core.worlds import solved_by

        page, episode, (verifier, task) = self.page, self.episode, self._chosen()
        if not (episode and verifier) or self.is_of_an_old_world:
            raise KilnError("This episode is out of date. Start again, then keep it.")
        solve = partial(solved_by, verifier, episode, page.values["answer"], task)

        def done(solved: Any) -> None:
            said, found = (
                f"Kept this episode as the solution of {solved.key}.",
                solved.find_task(task),
            )
            if page.is_form and page.kind == "verifier":
                kept = json.loads(page.values["solutions"] or "{}")
                solution = {key: found.get(key) for key in SOLVING}
                kept[str(found["id"]) if solved.tasks else ""] = solution
                page.values["solutions"] = json.dumps(kept)
                said += " It is not saved yet."
            else:
                page.session.define(solved, bool(verifier.path), show=False, if_free=True)
                page.reload()
            page.tell(said, "good")

        page.start("keep", lambda cancel: partial(done, solve()))

    def on_verify(self) -> None:
        page, is_own, (verifier, task) = self.page, self.page.kind == "verifier", self._chosen()
        if not (self.episode and verifier):
            return
        given: dict[str, Any] = {"trace": page.panel(TalkPanel).trace, "task": task}
        verify = partial(self.episode.verify, verifier, page.values["answer"], **given)

        def work(cancel: Cancel) -> Output:
            verdict = verify(cancel=cancel)
            line = verdict.failure.line if verdict.failure and is_own else 0
            needed = [(verifier, remedy) for remedy in verdict.remedies]
            return Output(verdict, verdict.html, needed, line or 0)

        self.produce("verify", work)

    def on_keep(self) -> None:
        if not (self.episode and self.can_be_kept):
            raise KilnError("This episode is out of date. Start again, then keep it.")
        self.page.artifact()
        codes = {verifier.key: verifier.code for verifier in self.verifiers.values()}
        verdicts = self.episode.verdicts  # Those of earlier code would make a test that fails.
        verdicts[:] = [v for v in verdicts if codes.get(v.verifier.key) == v.verifier.code]
        self.page.panel(TestsPanel).add_recorded(partial(testing.from_episode, self.episode))


class CheckPanel(WorldPanel):
    name, label = "check", "Check"

    def on_start(self) -> None:
        from kiln_core.worlds import check_world

        self.page.artifact()
        self.page.find_related()
        check = partial(check_world, self.page.session.runner, self.world())
        verifiers = list(self.verifiers.values())
        self.produce("check", lambda cancel: Output(check(verifiers, cancel), Markup()))

    def on_keep(self, position: str) -> None:
        """Keep a finding as a test, which fails until the fault is mended."""
        if not (check := self.fresh):
            raise KilnError("These findings are out of date. Check again, then keep one.")
        record = partial(testing.from_finding, check.findings[int(position)])
        self.page.panel(TestsPanel).add_recorded(record)
