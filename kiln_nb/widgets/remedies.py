"""The buttons that do what a refusal's advice would have a cell do with a flag."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from kiln_nb.display.cards import spell_grants
from kiln_nb.session.grants import check_usable
from kiln_nb.widgets.page import Button, Page
from kiln_sandbox import Grants

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_sandbox.remedies import Remedy


def buttons_for(page: Page, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
    """Return the buttons for a remedy that any page can carry out. A grant goes to `artifact`."""
    target = remedy.target
    match remedy.action:
        case "net" if artifact:
            return [_grant(page, artifact, Grants(net=True), "use the network")]
        case "read" if artifact:
            return [_grant(page, artifact, Grants(read=target), f"read {target}")]
        case "write" if artifact:
            return [_grant(page, artifact, Grants(write=target), f"write {target}")]
        case "env" if artifact:
            return [_grant(page, artifact, Grants(env=target), f"see ${target}")]
        case "server":
            return [Button("Allow this server…", partial(ask_to_allow_server, page, target))]
        case "trust" if page.session.project:
            return [Button("Trust this project…", partial(_ask_to_trust, page))]
    return []


def _grant(page: Page, artifact: Artifact, grants: Grants, doing: str) -> Button:
    def grant() -> None:
        check_usable(grants)
        page.grant(artifact, grants)
        page.tell(f"Granted to {artifact.key}, until the kernel stops: {spell_grants(grants)}.")

    return Button(f"Let {artifact.key} {doing}", grant)


def ask_to_allow_server(page: Page, server_id: str) -> None:
    """Show what a saved server would start or contact, and offer to allow exactly that."""
    from kiln_core.mcp.target import describe

    server = page.session.require_project().servers[server_id]

    def allow() -> None:
        page.session.runner.catalog.servers.allow(server)
        page.reload()
        page.tell(f"Allowed {server.name}, until the kernel stops.")

    doing = "start this, outside the sandbox" if server.type == "local_mcp" else "contact this"
    question = f"Let the project's code use the server {server.name}? That will {doing}:"
    page.tell(f"{question}\n{describe(server)}", "warn", Button("Yes, allow it", allow, True))


def _ask_to_trust(page: Page) -> None:
    project = page.session.require_project()

    def trust() -> None:
        project.trust = True
        page.tell(f"{project.name} is trusted, until the kernel stops.")

    question = (
        f"Trust everything in {project.name}? Its files can then start their servers outside the "
        "sandbox, call models with your keys, and run where code cannot be confined."
    )
    page.tell(question, "warn", Button("Yes, trust it", trust, True))
