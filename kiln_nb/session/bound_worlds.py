"""What the names of worlds and verifiers are bound to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kiln_core import worlds
from kiln_core.store import Verifier, World
from kiln_core.views.markup import clip
from kiln_nb.session.bound import Bound

if TYPE_CHECKING:
    from collections.abc import Callable

    from kiln_core.worlds import Episode, RolloutResult, Verdict, WorldCheck, WorldTool


class BoundWorld(Bound):
    """A world. `start()` gives an episode, and `check()` looks for bad training data."""

    seed_flag: str | None = None
    """What its cell gave for --seed."""

    def start(self) -> Episode:
        """Start an episode, on its own clone of the seed. It ends when closed, or dropped."""
        runner, world = self.session.runner, self.artifact
        self.last = worlds.Episode(runner, world)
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
        project = self.session.project
        is_saved = project and self.key in project.worlds
        found = {v.key: v for v in project.verifiers.of(self.key)} if project and is_saved else {}
        for bound in self.session.defined.values():
            if bound.kind == "verifier" and bound.artifact.world == self.key:
                found[bound.key] = bound.artifact
        return list(found.values())

    def check(self) -> WorldCheck:
        return worlds.check_world(self.session.runner, self.artifact, self.verifiers)

    def facts(self) -> dict[str, str]:
        from kiln_core.worlds.programs import tools_if_known
        from kiln_core.worlds.seeds import seed_of

        world = self.artifact
        seed = seed_of(world)
        return {
            "Tools": clip(", ".join(tool.name for tool in tools_if_known(world, seed))),
            "Seed": f"{len(seed) / 1024:,.0f} KB" if seed else "none",
            "Verifiers": clip(", ".join(verifier.key for verifier in self.verifiers)),
        }

    def flags(self) -> dict[str, object]:
        defined = self.session.defined.get((self.kind, self.key))
        return {} if self.is_saved else {"--seed": getattr(defined, "seed_flag", None)}


class BoundVerifier(Bound):
    """A verifier. Call it with an episode, or `await` its `rollout` with a model."""

    @property
    def world(self) -> World:
        world = self.session.find(self.artifact.world or "", "world")
        assert isinstance(world, World)
        return world

    def __call__(self, episode: Episode, final_answer: str = "") -> Verdict:
        """Decide whether the episode has done the task, or raise if the verifier fails."""
        if not isinstance(episode, worlds.Episode):
            raise worlds.WorldError(
                f"{self.key} takes an episode, as from {self.artifact.world}.start()."
            )
        verdict = episode.verify(self.artifact, final_answer)
        self.last = episode
        print(verdict.stdout, end="")
        if verdict.failure:
            raise worlds.WorldFailed(f"The verifier {self.key} failed.", verdict.failure)
        return verdict

    async def rollout(self, model: Any, **settings: Any) -> RolloutResult:
        """Give the verifier's task to a Strands model, or to one that `model()` makes.

        The settings are those of AgentWorldModelEnv, such as max_tool_iters and system_prompt.
        """
        factory: Callable[[], Any] = model if callable(model) else lambda: model
        runner = self.session.runner
        env = worlds.AgentWorldModelEnv(model_factory=factory, runner=runner, **settings)
        return await env.rollout(worlds.WorldTask(world=self.world, verifier=self.artifact))

    def facts(self) -> dict[str, str]:
        return {"World": self.artifact.world or "", "Task": clip(self.artifact.task)}

    def flags(self) -> dict[str, object]:
        from kiln_core.worlds.drafts import task_in

        verifier = self.artifact
        task = "" if verifier.task == task_in(verifier.code) else verifier.task
        # A line holds no line break. --from carries the task of a saved one.
        one_line = " ".join(task.split())
        is_carried = self.is_saved and one_line != task
        return {"--world": verifier.world, "--task": not is_carried and one_line}
