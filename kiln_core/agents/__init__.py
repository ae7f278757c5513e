"""Hand a tool to an agent: as a typed function, or as a provider's tool definition."""

from kiln_core.agents.definitions import as_anthropic, as_openai
from kiln_core.agents.function import as_function

__all__ = ["as_anthropic", "as_function", "as_openai"]
