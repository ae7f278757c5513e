"""What must hold before the MCP SDK is used."""

from functools import cache
from importlib.metadata import version

from kiln_core.errors import KilnError


@cache
def require_sdk() -> None:
    """kiln-ai 1.2 holds an environment to mcp 1.x, where all of kiln-nb but MCP still works."""
    installed = version("mcp")
    if int(installed.partition(".")[0]) < 2:
        raise KilnError(
            f"Calling and serving MCP servers needs mcp 2, and this environment has {installed}. "
            "Run: pip install -U mcp. If kiln-ai 1.2 is installed here, use an environment "
            "without it instead, because it cannot be imported beside mcp 2."
        )
