"""The MCP server class for whichever version of the `mcp` package is installed."""

from typing import TYPE_CHECKING

from kiln_core.mcp.sdk import IS_VERSION_2

if TYPE_CHECKING or IS_VERSION_2:
    from kiln_core.serving.sdk.v2 import ServerV2 as Server
else:
    from kiln_core.serving.sdk.v1 import ServerV1 as Server

__all__ = ["Server"]
