"""Turn typed code into an artifact, and save it. Cells, forms and scripts all use this.

Names load on first use, so that importing one part stays quick.
"""

from kiln_core.base.lazy import exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_core.authoring.drafts import Draft as Draft
    from kiln_core.authoring.drafts import check_names as check_names
    from kiln_core.authoring.drafts import draft_scorer as draft_scorer
    from kiln_core.authoring.drafts import draft_tool as draft_tool
    from kiln_core.authoring.parsing import CodeError as CodeError
    from kiln_core.authoring.saving import callers_of as callers_of
    from kiln_core.authoring.saving import save as save
    from kiln_core.authoring.saving import update_callers as update_callers
    from kiln_core.authoring.schemas import Description as Description
    from kiln_core.authoring.schemas import describe as describe
    from kiln_core.authoring.signatures import mismatch as mismatch
    from kiln_core.authoring.signatures import signature_of as signature_of
    from kiln_core.authoring.stale_files import update_files as update_files

__all__, __getattr__ = exports(
    __name__,
    {
        ".drafts": "Draft check_names draft_scorer draft_tool",
        ".saving": "callers_of save update_callers",
        ".schemas": "Description describe",
        ".signatures": "mismatch signature_of",
        ".parsing": "CodeError",
        ".stale_files": "update_files",
    },
)
