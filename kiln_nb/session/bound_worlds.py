"""What the names of worlds and verifiers are bound to."""

from __future__ import annotations

from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from kiln_core import worlds
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact, Verifier, World
from kiln_core.store.world_tasks import SOLVING
from kiln_core.views.markup import clip
from kiln_nb.session.bound import Bound, SessionState

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from kiln_core.worlds import Episode, RolloutResult, Verdict, WorldCheck, WorldTask, WorldTool
    from kiln_core.worlds.sources import ProjectWorlds


class _DefiningSession(SessionState, Protocol):
    """A session in which a verifier's name can be given a new version."""

    def define(self, artifact: Artifact, save: bool) -> Any: ...


class _BoundInWorld(Bound):
    """The name of a world or a verifier, whose cell may have taken values from variables."""

    session: _DefiningSession
    variable_flags: Mapping[str, str | None] = MappingProxyType({})

    def flags(self) -> dict[str, object]:
        defined = self.session.defined.get((self.kind, self.key))
        return {} if self.is_saved else dict(getattr(defined, "variable_flags", {}))


def notebook_worlds(session: SessionState, *more: Artifact) -> ProjectWorlds:
    """Return the worlds and verifiers that the notebook's names mean, drafts included."""
    from kiln_core.worlds.sources import ProjectWorlds

    defined = [
        each.artifact for each in session.defined.values() if isinstance(each, _BoundInWorld)
    ]
    return ProjectWorlds(session.project, [*defined, *more])


def _unsolved(task: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in task.items() if key not in SOLVING}


class BoundWorld(_BoundInWorld):
    """A world. `start()` gives an episode, and `check()` looks for bad training data."""

    def start(self, *, now: object = None, random_seed: int | None = None) -> Episode:
        """Start an episode, on its own clone of the seed. It ends when closed, or dropped."""
        runner, world = self.session.runner, self.artifact
        self.last = worlds.Episode(runner, world, now=now, random_seed=random_seed)
        episode: Episode = self.last
        return episode

    @property
    def tools(self) -> list[WorldTool]:
        """The tools that an agent is offered. Reading this starts the world."""
        with worlds.Episode(self.session.runner, self.artifact) as episode:
            return list(episode.tools)

    @property
    def verifiers(self) -> list[Verifier]:
        """The verifiers of this world, both saved and defined in cells."""
        return notebook_worlds(self.session, self.artifact).verifiers(self.key)

    @property
    def tasks(self) -> list[WorldTask]:
        """The tasks of all its verifiers, as `rollout` takes them."""
        world = self.artifact
        return [task for each in self.verifiers for task in worlds.tasks_of(world, each)]

    def check(self) -> WorldCheck:
        """Try its endpoints, and audit every task of its verifiers."""
        return worlds.check_world(self.session.runner, self.artifact, self.verifiers, progress=True)

    def facts(self) -> dict[str, str]:
        from kiln_core.worlds.programs import tools_if_known
        from kiln_core.worlds.seeds import seed_of

        world = self.artifact
        seed = seed_of(world)
        return {
            "Tools": clip(", ".join(tool.name for tool in tools_if_known(world, seed))),
            "Seed": f"{len(seed) / 1024:,.0f} KB" if seed else "none",
            "Clock": f"{world.now} UTC" if world.now else "",
            "System prompt": clip(world.system_prompt or "", 200),
            "Ends at": ", ".join(world.ends),
            "Verifiers": clip(", ".join(verifier.key for verifier in self.verifiers)),
        }

    def flags(self) -> dict[str, object]:
        world = self.artifact
        return super().flags() | {"--now": world.now, "--ends": ",".join(world.ends)}


class BoundVerifier(_BoundInWorld):
    """A verifier. Call it with an episode, or `await` its `rollout` with a model."""

    @property
    def artifact(self) -> Any:
        own = super().artifact
        return own if self._own is None else self._with_kept_solutions(own)

    def _with_kept_solutions(self, verifier: Verifier) -> Verifier:
        """Return the current version of a saved verifier, if it has since only gained solutions."""
        project = self.session.project
        if verifier.path and project:
            with suppress(KilnError):
                listing = project.verifiers.listing(verifier.world)
                if any(each.id == verifier.id and not each.archived for each in listing):
                    return verifier
                current = project.verifiers[f"{verifier.world}/{verifier.key}"]
                solving = dict.fromkeys((*SOLVING, "tasks"), "")
                parts = [v.behaviour() | solving for v in (current, verifier)]
                asked = [[_unsolved(task) for task in v.tasks] for v in (current, verifier)]
                if parts[0] == parts[1] and asked[0] == asked[1]:
                    return current.own_copy(origin=verifier.origin)
        return verifier

    @property
    def world(self) -> World:
        world = self.session.find(self.artifact.world or "", "world")
        assert isinstance(world, World)
        return world

    @property
    def tasks(self) -> list[WorldTask]:
        """Its tasks, as `rollout` takes them."""
        return worlds.tasks_of(self.world, self.artifact)

    def start(
        self, task: str | int | None = None, *, now: object = None, random_seed: int | None = None
    ) -> Episode:
        """Start an episode for the task with this id, after its setup. One task needs no id."""
        runner, data = self.session.runner, self.artifact.find_task(task)
        episode = worlds.Episode(runner, self.world, task=data, now=now, random_seed=random_seed)
        self.last = episode
        return episode

    def check(self) -> WorldCheck:
        """Run the world check with this verifier alone."""
        return worlds.check_world(self.session.runner, self.world, [self.artifact], progress=True)

    def keep_solution(
        self, episode: Episode, answer: str | None = None, task: str | int | None = None
    ) -> None:
        """Make an episode the solution of its task. A saved verifier gets a new version.

        The answer is by default the last that the episode was verified with.
        """
        solved = worlds.solved_by(self.artifact, episode, answer, task)
        self.session.define(solved, self.is_saved)

    def confirm_solutions(self, *ids: str | int) -> None:
        """Play these tasks' solutions, or all, and from now on expect of them what they do today.

        A saved verifier gets a new version.
        """
        confirmed = worlds.confirm_solutions(self.session.runner, self.world, self.artifact, *ids)
        self.session.define(confirmed, self.is_saved)

    def __call__(
        self, episode: Episode, final_answer: str = "", task: str | int | None = None
    ) -> Verdict:
        """Decide whether the episode has done the task, or raise if the verifier fails."""
        if not isinstance(episode, worlds.Episode):
            raise worlds.WorldError(
                f"{self.key} takes an episode, as from {self.artifact.world}.start()."
            )
        verdict = episode.verify(self.artifact, final_answer, task=task)
        self.last = episode
        print(verdict.stdout, end="")
        if verdict.failure:
            raise worlds.WorldFailed(f"The verifier {self.key} failed.", verdict.failure)
        return verdict

    async def rollout(
        self, model: Any, task: str | int | None = None, **settings: Any
    ) -> RolloutResult:
        """Give the verifier's task to a Strands model, or to one that `model()` makes.

        The settings are those of AgentWorldModelEnv, such as max_tool_iters and system_prompt.
        """
        factory: Callable[[], Any] = model if callable(model) else lambda: model
        runner = self.session.runner
        env = worlds.AgentWorldModelEnv(model_factory=factory, runner=runner, **settings)
        data = self.artifact.find_task(task)
        return await env.rollout(
            worlds.WorldTask(world=self.world, verifier=self.artifact, data=data)
        )

    def facts(self) -> dict[str, str]:
        verifier = self.artifact
        facts = {"World": verifier.world or "", "Task": clip(verifier.task)}
        if tasks := verifier.tasks:
            solved = sum("solution" in task for task in tasks)
            facts["Tasks"] = f"{len(tasks):,}, of which {solved:,} have a solution"
        elif verifier.solution is not None:
            facts["Solution"] = clip(", ".join(name for name, _ in verifier.solution) or "no calls")
        return facts

    def flags(self) -> dict[str, object]:
        from kiln_core.worlds.drafts import task_in

        verifier = self.artifact
        task = "" if verifier.task == task_in(verifier.code) else verifier.task
        # A line holds no line break. --from carries the task of a saved one.
        one_line = " ".join(task.split())
        is_carried = self.is_saved and one_line != task
        flags = {"--world": verifier.world, "--task": not is_carried and one_line}
        return flags | super().flags() | {"--answer": not self.is_saved and verifier.answer}
