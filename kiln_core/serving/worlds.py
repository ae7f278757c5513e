"""The service for a world, which gives each client an episode of its own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kiln_core.serving.service import Reply, ServedTool, UnknownTool
from kiln_core.store import World
from kiln_core.worlds.episode import Episode
from kiln_sandbox import Cancel

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine


class WorldService:
    """A service for a world. It is started to list its tools, so a broken one fails at once."""

    stateful = True

    def __init__(self, runner: "Engine", world: World) -> None:
        self._runner, self._world = runner, world
        self.name = world.key
        self.instructions = world.description
        with Episode(runner, world) as episode:
            self._tools = [
                ServedTool(tool.name, tool.description, tool.parameters_schema)
                for tool in episode.tools
            ]

    def tools(self) -> Sequence[ServedTool]:
        return self._tools

    def open(self) -> "WorldSession":
        return WorldSession(Episode(self._runner, self._world))


class WorldSession:
    """One client's episode."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    def call(self, name: str, arguments: dict[str, Any], cancel: Cancel) -> Reply:
        """Make a call. `cancel` is ignored, since stopping it would end the client's episode."""
        if name not in self._episode.tools_by_name():
            raise UnknownTool(f"{self._episode.world.key} has no tool named {name!r}.")
        step = self._episode.try_call(name, arguments)
        self._episode.steps.clear()  # A connection may last for days.
        traceback = step.failure.traceback if step.failure else ""
        return Reply(step.output, step.is_error, step.stdout + traceback)

    def close(self) -> None:
        self._episode.close()
