"""What a notebook has granted to single artifacts."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from kiln_core import Grants, Runner
from kiln_core.base.errors import KilnError
from kiln_core.store import Artifact

Key = tuple[str, str]  # An artifact's kind and key.


def without(grants: Grants, taken: Grants) -> Grants:
    """Return the grants that are left when some are taken away."""
    return Grants(
        grants.net and not taken.net,
        set(grants.read) - set(taken.read),
        set(grants.write) - set(taken.write),
        set(grants.env) - set(taken.env),
    )


def check_usable(grants: Grants) -> None:
    """Refuse a path or a variable that is not there: once granted, it would fail every call."""
    for path in (*grants.read, *grants.write):
        if not os.path.exists(path):
            raise KilnError(f"Nothing was granted: there is no file or folder {path}.")
    for name in grants.env:
        if name not in os.environ:
            raise KilnError(f"Nothing was granted: the variable {name} is not set in this kernel.")


class OwnGrants:
    """The grants of single artifacts. A cell replaces its own flags, and not %kiln_grant's."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._by_cell: dict[Key, Grants] = defaultdict(Grants)
        self._by_line: dict[Key, Grants] = defaultdict(Grants)

    def of_cell(self, artifact: Artifact) -> Grants:
        """Return its cell's grants, unless other code has since taken its name on disk."""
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

    def remove(self, artifact: Artifact, grants: Grants) -> None:
        """Take back some of an artifact's own grants, whether its cell or a form gave them."""
        key = artifact.kind, artifact.key
        self._by_line[key] = without(self._by_line[key], grants)
        self.set_for_cell(*key, without(self._by_cell[key], grants))

    def revoke(self, artifact: Artifact) -> None:
        self._by_line.pop((artifact.kind, artifact.key), None)
        self.set_for_cell(artifact.kind, artifact.key, Grants())

    def moved_to(self, runner: Runner, drafts: Iterable[Artifact]) -> "OwnGrants":
        """Give another runner the grants of these drafts alone, and return its OwnGrants."""
        moved = OwnGrants(runner)
        for draft in drafts:
            key = draft.kind, draft.key
            moved._by_line[key] = self._by_line[key]
            moved.set_for_cell(*key, self._by_cell[key])
        return moved
