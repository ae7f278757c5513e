"""What a notebook has granted to single artifacts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kiln_core import Grants, Runner
from kiln_core.store import Artifact

Key = tuple[str, str]  # An artifact's kind and key.


class OwnGrants:
    """A cell's flags and %kiln_grant are kept apart, so a cell replaces only its own."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._by_cell: dict[Key, Grants] = defaultdict(Grants)
        self._by_line: dict[Key, Grants] = defaultdict(Grants)

    def of_cell(self, artifact: Artifact) -> Grants:
        """Its cell's grants, unless other code has since taken its name on disk."""
        still_granted = self._runner.permissions.granted(artifact)
        return self._by_cell[artifact.kind, artifact.key] if still_granted else Grants()

    def set_for_cell(self, kind: str, name: str, grants: Grants) -> None:
        self._by_cell[kind, name] = grants
        self._runner.permissions.grant_typed(kind, name, grants | self._by_line[kind, name])

    @contextmanager
    def on_trial(self, kind: str, name: str, grants: Grants) -> Iterator[None]:
        before = self._by_cell[kind, name]
        self.set_for_cell(kind, name, grants)
        try:
            yield
        except BaseException:
            self.set_for_cell(kind, name, before)
            raise

    def add(self, artifact: Artifact, grants: Grants) -> None:
        key = artifact.kind, artifact.key
        if self._runner.permissions.granted(artifact) is None:
            self.revoke(artifact)  # What was granted to other code of this name is not passed on.
        self._by_line[key] |= grants
        self._runner.grant(artifact, self._by_cell[key] | self._by_line[key])

    def revoke(self, artifact: Artifact) -> None:
        self._by_line.pop((artifact.kind, artifact.key), None)
        self.set_for_cell(artifact.kind, artifact.key, Grants())

    def moved_to(self, runner: Runner, drafts: Iterable[Artifact]) -> "OwnGrants":
        """The grants of these drafts alone, given in another runner."""
        moved = OwnGrants(runner)
        for draft in drafts:
            key = draft.kind, draft.key
            moved._by_line[key] = self._by_line[key]
            moved.set_for_cell(*key, self._by_cell[key])
        return moved
