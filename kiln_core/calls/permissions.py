"""What the person running a project has allowed. None of it is ever read from or saved to disk."""

from typing import TYPE_CHECKING

from kiln_sandbox.policy import Grants

if TYPE_CHECKING:
    from kiln_core.store import Artifact


def _content(artifact: "Artifact") -> tuple[str, str]:
    """Return what a grant or trust is given to: the code, and the files that it carries."""
    return artifact.code, artifact.carried.digest


class Permissions:
    """A grant belongs to code that its giver has seen, and not to whatever file takes its name."""

    def __init__(self) -> None:
        self._grants: dict[tuple[str, str], tuple[Grants, set[tuple[str, str]]]] = {}
        self._typed: set[tuple[str, tuple[str, str], tuple[str, ...]]] = set()

    def note(self, artifact: "Artifact") -> None:
        """Remember code that was typed here, to know it again when it is loaded from its file."""
        if not artifact.origin.from_disk:
            self._typed.add((artifact.kind, _content(artifact), tuple(artifact.tool_allowlist)))
            if granted := self._grants.get((artifact.kind, artifact.key)):
                granted[1].add(_content(artifact))

    def is_from_disk(self, artifact: "Artifact") -> bool:
        return artifact.origin.from_disk and (
            (artifact.kind, _content(artifact), tuple(artifact.tool_allowlist)) not in self._typed
        )

    def grant_typed(self, kind: str, key: str, grants: Grants) -> None:
        """Grant to whatever is typed here under this name."""
        _, seen = self._grants.get((kind, key), (None, set()))
        self._grants[kind, key] = grants, seen

    def grant(self, artifact: "Artifact", grants: Grants) -> None:
        self.grant_typed(artifact.kind, artifact.key, grants)
        self._grants[artifact.kind, artifact.key][1].add(_content(artifact))
        self.note(artifact)

    def given_to(self, kind: str) -> list[Grants]:
        """List the grants that single artifacts of this kind have."""
        return [grants for (each, _), (grants, _) in self._grants.items() if each == kind]

    def granted(self, artifact: "Artifact") -> Grants | None:
        if self._grants and (found := self._grants.get((artifact.kind, artifact.key))):
            grants, seen = found
            if not artifact.origin.from_disk or _content(artifact) in seen:
                return grants
        return None
