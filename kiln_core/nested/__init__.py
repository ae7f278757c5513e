"""The caller's side of `kiln.tools`: which tools code may call, and the calling of them."""

from kiln_core.nested.catalog import Catalog
from kiln_core.nested.tools import CallContext, NestedTool

__all__ = ["CallContext", "Catalog", "NestedTool"]
