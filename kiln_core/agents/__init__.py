"""Hand a tool to an agent: as a typed function, or as a provider's tool definition."""

from kiln_core.agents.function import as_function
from kiln_core.agents.provider_formats import as_anthropic, as_openai

__all__ = ["as_anthropic", "as_function", "as_openai"]
