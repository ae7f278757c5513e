"""Verifiers live in a world's folder, and serve every version of that world."""

import json
from pathlib import Path

from kiln_core.store.artifact import Artifact
from kiln_core.store.collection import Collection, Destination
from kiln_core.store.disk import Writer
from kiln_core.store.errors import InvalidArtifact
from kiln_core.store.kinds import Verifier, World
from kiln_core.store.lookup import OpenProject, Place, Version


class Worlds(Collection[World]):
    def _before_delete(self, writer: Writer, version: Version) -> None:
        others = [other for other in self._family(version) if other.path != version.path]
        if others:
            _move_verifiers(writer, version, min(others, key=lambda other: other.archived))

    def _before_rename(self, writer: Writer, family: list[Version]) -> None:
        for version in family[1:]:
            _move_verifiers(writer, version, family[0])


def _move_verifiers(writer: Writer, source: Version, heir: Version) -> None:
    for file in list(source.path.parent.glob("verifiers/*/verifier.kiln")):
        writer.move(file.parent, heir.path.with_name("verifiers") / file.parent.name)


class Verifiers(Collection[Verifier]):
    def __init__(self, project: OpenProject, worlds: Worlds) -> None:
        super().__init__(project, Verifier)
        self._worlds = worlds

    def of(self, world: str | World) -> list[Verifier]:
        """Return the current verifiers of a world, whichever of its versions they were saved in."""
        key = (self._worlds[world] if isinstance(world, str) else world).key
        return self._load_each([v for v in self.listing(key) if not v.archived])

    def added_to(self, artifacts: list[Artifact]) -> list[Artifact]:
        """Return these artifacts, followed by the verifiers of each world among them."""
        theirs = [v for each in artifacts if isinstance(each, World) for v in self.of(each)]
        return list({(each.kind, each.id): each for each in (*artifacts, *theirs)}.values())

    def _possibly_alike(self, draft: Verifier, versions: list[Version]) -> list[Version]:
        # Each kept solution makes a version, and each version has all the tasks to load.
        tasks = json.loads(json.dumps(draft.tasks)) if versions else []
        return [each for each in versions if each.entry.notes.get("tasks", []) == tasks]

    def _places(self, within: str | None = None) -> list[Place]:
        index = self._worlds._only_place.index
        worlds = (
            index.all() if within is None else [e for e in index.find(within) if e.key == within]
        )
        return [
            Place(self._index(f"{entry.folder}/verifiers"), (entry.key,), entry.key)
            for entry in worlds
            if entry.key is not None
        ]

    def _destination(self, draft: Verifier, replace: bool) -> tuple[Verifier, Destination]:
        if not draft.world:
            raise InvalidArtifact(f"Say which world {draft.key} verifies, with world=.", "world")
        world = self._worlds._require(draft.world)
        draft = draft.own_copy(world=world.key)
        family = self._keyed(draft.key, world.key)
        return self._stamped(draft), Destination(Path(world.entry.folder, "verifiers"), family)
