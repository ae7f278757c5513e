"""Worlds and their verifiers, from a project or an AgentWorldModel folder alike."""

import os
from collections.abc import Sequence
from pathlib import Path

from kiln_core.store import Artifact, NotFound, Project, Verifier, World
from kiln_core.store.names import PROJECT_FILE
from kiln_core.worlds.errors import WorldError
from kiln_core.worlds.folder import ENVS_FILE, AwmFolder


class ProjectWorlds:
    """A project's worlds, behind the same methods that an AwmFolder has.

    The worlds and verifiers among `defined`, such as a notebook's drafts, win over saved ones.
    """

    def __init__(self, project: Project | None, defined: Sequence[Artifact] = ()) -> None:
        self.project = project
        self._worlds = {each.key: each for each in defined if isinstance(each, World)}
        self._verifiers = [each for each in defined if isinstance(each, Verifier)]

    @property
    def scenarios(self) -> list[str]:
        saved = self.project.worlds.keys() if self.project else ()
        return list(dict.fromkeys([*saved, *self._worlds]))

    @property
    def problems(self) -> list[str]:
        kinds = (self.project.worlds, self.project.verifiers) if self.project else ()
        return [str(problem) for kind in kinds for problem in kind.problems]

    def require(self, scenario: str) -> str:
        return self.world(scenario).key

    def world(self, scenario: str) -> World:
        if scenario in self._worlds:
            return self._worlds[scenario]
        if self.project is None:
            raise NotFound.among("world", scenario, list(self._worlds))
        return self.project.worlds[scenario]

    def verifiers(self, scenario: str) -> list[Verifier]:
        project, found = self.project, []
        if project and (scenario not in self._worlds or scenario in project.worlds):
            found = project.verifiers.of(scenario)
        found += [each for each in self._verifiers if each.world == scenario]
        return list({each.key: each for each in found}.values())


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
