"""Worlds and their verifiers, from a project or an AgentWorldModel folder alike."""

import os
from pathlib import Path

from kiln_core.store import Project, Verifier, World
from kiln_core.store.names import PROJECT_FILE
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import ENVS_FILE, AwmFolder


class ProjectWorlds:
    """A project's worlds, behind the same methods that an AwmFolder has."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @property
    def scenarios(self) -> list[str]:
        return list(dict.fromkeys(self.project.worlds.keys()))

    @property
    def problems(self) -> list[str]:
        return list(map(str, [*self.project.worlds.problems, *self.project.verifiers.problems]))

    def require(self, scenario: str) -> str:
        return self.world(scenario).key

    def world(self, scenario: str) -> World:
        return self.project.worlds[scenario]

    def verifiers(self, scenario: str) -> list[Verifier]:
        return self.project.verifiers.of(scenario)


WorldSource = ProjectWorlds | AwmFolder


def open_worlds(place: Project | str | os.PathLike[str]) -> WorldSource:
    if isinstance(place, Project):
        return ProjectWorlds(place)
    path = Path(place).expanduser()
    if path.name == PROJECT_FILE or (path / PROJECT_FILE).exists():
        return ProjectWorlds(Project.open(path))
    try:
        return AwmFolder(path)
    except WorldError:
        raise WorldError(f"{path} has neither a {PROJECT_FILE} nor a {ENVS_FILE}.") from None
