"""Verifiers live in a world's folder, and serve every version of that world."""

from pathlib import Path

from kiln_core.store.catalogue import Place, Version
from kiln_core.store.collection import Collection, Destination
from kiln_core.store.disk import Writer
from kiln_core.store.errors import InvalidArtifact
from kiln_core.store.kinds import Verifier, World


class Worlds(Collection[World]):
    def _before_delete(self, writer: Writer, version: Version) -> None:
        others = [other for other in self._family(version) if other.path != version.path]
        if others:
            heir = min(others, key=lambda other: other.archived).path.with_name("verifiers")
            for file in version.path.parent.glob("verifiers/*/verifier.kiln"):
                writer.move(file.parent, heir / file.parent.name)


class Verifiers(Collection[Verifier]):
    def of(self, world: str | World) -> list[Verifier]:
        """The current verifiers of a world, whichever of its versions they were saved in."""
        key = (self.project.worlds[world] if isinstance(world, str) else world).key
        places = self._places(key)
        found = [(entry, p) for p in places for entry in p.shelf.all() if entry.key is not None]
        current = [version for version in self._settle(found) if not version.archived]
        return sorted(self._load_each(current), key=lambda verifier: verifier.key)

    def _places(self, world: str | None = None) -> list[Place]:
        shelf = self.project.worlds._places()[0].shelf
        return [
            Place(self._shelf(f"{entry.folder}/verifiers"), (entry.key,), entry.key)
            for entry in (shelf.all() if world is None else shelf.find(world))
            if entry.key is not None
        ]

    def _destination(self, draft: Verifier, replace: bool) -> tuple[Verifier, Destination]:
        if not draft.world:
            raise InvalidArtifact(f"Say which world {draft.key} verifies, with world=.", "world")
        world = self.project.worlds._require(draft.world)
        found = self._find(f"{world.entry.key}/{draft.key}")
        family = [version for version in found if version.entry.key == draft.key]
        return self._stamped(draft), Destination(Path(world.entry.folder, "verifiers"), family)
