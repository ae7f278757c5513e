"""The panel that says what an artifact may touch, and grants it more, as %kiln_grant does."""

from __future__ import annotations

from typing import Any

from kiln_nb.display.cards import spell_grants
from kiln_nb.session.grants import check_usable
from kiln_nb.widgets.artifact_page import ArtifactPage, Panel
from kiln_sandbox import Grants

NO_GRANTS = {"grant net": False, "grant read": "", "grant write": "", "grant env": ""}


class AccessPanel(Panel):
    name = "access"

    def __init__(self, page: ArtifactPage) -> None:
        super().__init__(page)
        page.values |= NO_GRANTS

    def granted(self) -> str:
        """Spell all that the artifact is granted, by the project's flags too."""
        runner, artifact = self.page.session.runner, self.page.shown
        return spell_grants(runner.grants_for(artifact) if artifact else runner.grants)

    def own(self) -> dict[str, Grants]:
        """Return each single grant that the artifact has of its own, by its spelling."""
        shown = self.page.shown
        own = (shown and self.page.session.runner.permissions.granted(shown)) or Grants()
        singles = [
            *([Grants(net=True)] if own.net else []),
            *(Grants(read=path) for path in own.read),
            *(Grants(write=path) for path in own.write),
            *(Grants(env=name) for name in own.env),
        ]
        return {spell_grants(single): single for single in singles}

    def on_grant(self) -> None:
        page, artifact = self.page, self.page.artifact()
        grants = Grants(net=page.values["grant net"])
        for what in ("read", "write", "env"):
            lines = filter(None, map(str.strip, page.values[f"grant {what}"].splitlines()))
            with page.reporting(f"grant {what}"):
                grants |= Grants(**dict[str, Any]({what: list(lines)}))
                check_usable(grants)
            if page.errors:
                return
        page.grant(artifact, grants)
        page.values |= NO_GRANTS

    def on_revoke(self, spelling: str) -> None:
        if single := self.own().get(spelling):
            self.page.session.own_grants.remove(self.page.shown, single)
