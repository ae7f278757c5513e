from typing import Any, Protocol, type_check_only

from kiln_sandbox.surface import ToolCallError as ToolCallError
from kiln_sandbox.surface import ToolNotAllowed as ToolNotAllowed
from kiln_sandbox.surface import ToolTimeout as ToolTimeout

@type_check_only
class _Tool(Protocol):
    async def __call__(self, /, **arguments: Any) -> str: ...

async def list_tools() -> list[dict[str, Any]]: ...
def __getattr__(name: str) -> _Tool: ...
