"""The ids by which an allowlist names tools, as Kiln spells them."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

ToolKind = Literal["code", "mcp", "model", "built_in", "rag", "task", "other"]

_SPELLINGS: dict[ToolKind, str] = {
    "code": r"kiln_tool::code::(?P<owner>.+)",
    "mcp": r"mcp::(?:local|remote)::(?P<owner>[^:]+)::(?P<name>.+)",
    "model": r"kiln_tool::(?P<name>llm|llm_judge)",
    "built_in": r"kiln_tool::(?P<name>\w+)",
    "rag": r"kiln_tool::rag::(?P<owner>.+)",
    "task": r"kiln_task::(?P<owner>.+)",
}


class ToolId(NamedTuple):
    """The parts of a tool's id. Files and the public interface hold the id as text."""

    kind: ToolKind
    owner: str = ""
    """The id of the code tool, server or RAG configuration that the tool belongs to."""
    name: str = ""
    """The tool's name on its server, or Kiln's name for one of its own tools."""

    @property
    def needs_trust(self) -> bool:
        """Whether calling the tool reaches outside the sandbox."""
        return self.kind in ("mcp", "model")


@lru_cache(maxsize=4096)
def parse_tool_id(text: str) -> ToolId:
    """Split an id into its parts. A plain name, or an id of an unknown kind, is "other"."""
    for kind, spelling in _SPELLINGS.items():
        if parts := re.fullmatch(spelling, text):
            return ToolId(kind, **parts.groupdict())
    return ToolId("other")


def is_tool_id(text: str) -> bool:
    """Tell an id from a tool's name."""
    return "::" in text


def code_tool_id(artifact_id: str) -> str:
    return f"kiln_tool::code::{artifact_id}"


def built_in_tool_id(name: str) -> str:
    return f"kiln_tool::{name}"


def mcp_tool_id(server_type: str, server_id: str, name: str) -> str:
    return f"mcp::{server_type.removesuffix('_mcp')}::{server_id}::{name}"
