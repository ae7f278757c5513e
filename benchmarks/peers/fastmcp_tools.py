"""Ten small tools on a FastMCP server: `fastmcp_tools.py [PORT]`."""

import sys

from fastmcp import FastMCP

server = FastMCP("bench")
for number in range(10):

    @server.tool(name=f"add_{number}")
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b


if len(sys.argv) > 1:
    server.run("http", port=int(sys.argv[1]), show_banner=False, log_level="error")
else:
    server.run(show_banner=False, log_level="error")
