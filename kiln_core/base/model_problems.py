"""Tell what went wrong with a model's reply, from the words that the providers use for it."""

import re
from collections.abc import Collection, Iterator
from enum import StrEnum, auto


class ModelProblem(StrEnum):
    """Why a request got no whole reply."""

    CUT_OFF = auto()
    """The model reached `max_tokens`."""
    CONTEXT_FULL = auto()
    """The model filled its context while it wrote."""
    UNREADABLE = auto()
    """The server could not parse what the model wrote, which is usually a tool call."""
    DECLINED = auto()
    """The model refused to answer."""
    TOO_LONG = auto()
    """The request is longer than the model or the account allows."""
    BAD_REQUEST = auto()
    """The server refused this request for another reason."""
    FILTERED = auto()
    """The service's content filter withheld the reply."""
    BUSY = auto()
    """The request was turned away unprocessed, and can be sent again after a wait."""
    DOWN = auto()
    """The service or the connection failed."""
    NOT_SET_UP = auto()
    """The key, the account, the address, the model's name or a setting is wrong."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_FINISH_REASONS = {
    ModelProblem.UNREADABLE: _any_of("malformed", "unexpected_tool_call", "schema_enforcement"),
    ModelProblem.DECLINED: _any_of("refusal"),
    ModelProblem.FILTERED: _any_of("content_filter", "guardrail", "safety", "sensitive"),
    ModelProblem.CONTEXT_FULL: _any_of("model_length", "context_window"),
    ModelProblem.CUT_OFF: _any_of("length", r"max_\w*tokens", "repetition", "pause_turn"),
    ModelProblem.DOWN: _any_of("abort", "cancel", "error", "insufficient_system_resource"),
}
_ACCOUNT = _any_of(
    "insufficient_quota|billing_hard_limit|usage_limit_(exceeded|reached)",  # OpenAI
    "credit[ _]balance|spend(ing)?[ _]limit|API usage limits",  # OpenAI, Anthropic, xAI
    r"API[ _]key (not valid|expired)|valid API key|PerDay|spending cap|limit: 0\b",  # Gemini
)
_UNUSABLE_MODEL = _any_of(
    "model_not_found|model_decommissioned|invalid_model|not a valid model|model not exist",
    r"model\b.{0,100}\b(does not exist|not found)|unexpected model name|unknown model",
    "does not support tools|tool choice requires|requires --jinja",  # Ollama, vLLM, llama.cpp
)
_UNREADABLE = _any_of(
    "tool_use_failed|output_parse_failed|json_validate_failed",  # Groq
    "error parsing tool call",  # Ollama
    "failed to parse (tool call|input at pos)|output that does not match the",  # llama.cpp
)
_TOO_LONG = _any_of(
    "context_length_exceeded|maximum context length|exceeds the context window",  # OpenAI, vLLM
    "exceed_context_size|exceeds the available context size",  # llama.cpp
    "longer than the (model's context|maximum model) length|max_model_len",  # SGLang, vLLM
    "(prompt|input) is too long|exceed context limit",  # Anthropic, Bedrock
    "exceeds the maximum number of tokens",  # Gemini
    "exceeds (the )?(max )?context length|reduce the length of the messages",  # Ollama, Groq
    "request[ _]too[ _]large",  # More than the account may send in a minute.
)
_FILTERED = _any_of("content_filter|content_policy|content management policy|was flagged")
_OUTPUT_LIMITS = {"max_tokens", "max_completion_tokens"}
_BLAMES_OUTPUT_LIMIT = _any_of(r"max_\w*tokens|(in|for) the (completion|output)|\d output tokens")


def problem_of_finish(reason: str) -> ModelProblem | None:
    """Return the problem that a finish reason names. Any other reason counts as success."""
    return next((each for each, words in _FINISH_REASONS.items() if words.search(reason)), None)


def problem_of_refusal(status: int, body: str, settings: Collection[str] = ()) -> ModelProblem:
    """Return the problem that an HTTP error shows. `settings` names the options that were sent."""
    if _UNREADABLE.search(body):  # First, since such a body quotes whatever the model wrote.
        return ModelProblem.UNREADABLE
    if _ACCOUNT.search(body):
        return ModelProblem.NOT_SET_UP
    if _TOO_LONG.search(body) or status == 413:
        blames_limit = _OUTPUT_LIMITS & set(settings) and _BLAMES_OUTPUT_LIMIT.search(body)
        return ModelProblem.NOT_SET_UP if blames_limit else ModelProblem.TOO_LONG
    if status in (429, 503, 529):
        return ModelProblem.BUSY
    if status in (200, 408, 409, 424, 498, 499) or status >= 500:
        return ModelProblem.DOWN
    if _FILTERED.search(body):
        return ModelProblem.FILTERED
    blames_setting = any(re.search(rf"\b{re.escape(name)}\b", body, re.I) for name in settings)
    if status not in (400, 422) or blames_setting or _UNUSABLE_MODEL.search(body):
        return ModelProblem.NOT_SET_UP
    return ModelProblem.BAD_REQUEST


_EXCEPTION_NAMES = {
    ModelProblem.CUT_OFF: _any_of("MaxTokensReached"),
    ModelProblem.TOO_LONG: _any_of("ContextWindow"),
    ModelProblem.BUSY: _any_of("throttl|RateLimit|TooManyRequests"),
    ModelProblem.NOT_SET_UP: _any_of(
        "authentication|unauthoriz|PermissionDenied|AccessDenied",
        "credential|ExpiredToken|UnrecognizedClient",
    ),
}


def problem_of_exception(error: BaseException, settings: Collection[str] = ()) -> ModelProblem:
    """Return the problem that another library's exception shows, by its status or class name."""
    for each in causes_of(error):
        if isinstance(status := getattr(each, "status_code", None), int):
            return problem_of_refusal(status, f"{each} {getattr(each, 'body', '')}", settings)
    names = names_of(error)
    found = (each for each, words in _EXCEPTION_NAMES.items() if words.search(names))
    return next(found, ModelProblem.DOWN)


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and each one that it was raised from."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def names_of(error: BaseException) -> str:
    """Join the class names of an exception and its causes, and any AWS error codes."""
    names = []
    for each in causes_of(error):
        names.append(type(each).__name__)
        if isinstance(response := getattr(each, "response", None), dict):
            names.append(str(response.get("Error", {}).get("Code", "")))
    return " ".join(names)
