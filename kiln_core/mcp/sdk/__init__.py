"""The client for whichever version of the `mcp` package is installed, and its HTTP library.

Version 1 is here because kiln-ai 1.2 cannot run on version 2, and may share the environment.
"""

from importlib.metadata import version
from typing import TYPE_CHECKING

from kiln_core.base.errors import KilnError

_installed = tuple(map(int, version("mcp").split(".")[:2]))
IS_VERSION_2 = _installed >= (2, 3)

if TYPE_CHECKING or IS_VERSION_2:
    from kiln_core.mcp.sdk.v2 import ClientV2 as Client
    from kiln_core.mcp.sdk.v2 import http, open_streams
elif (1, 30) <= _installed < (2, 0):
    from kiln_core.mcp.sdk.v1 import ClientV1 as Client
    from kiln_core.mcp.sdk.v1 import http, open_streams
else:
    raise KilnError(
        f"mcp {version('mcp')} is too old to call or serve MCP tools here. "
        f"Run: pip install -U 'mcp<{3 if _installed >= (2, 0) else 2}'"
    )

__all__ = ["IS_VERSION_2", "Client", "http", "open_streams"]
