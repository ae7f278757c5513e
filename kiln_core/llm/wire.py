"""One request and its reply, through the providers' own libraries. Each is imported when used."""

import json
import re
from dataclasses import dataclass
from typing import Any, Protocol

from kiln_core.llm.providers import Endpoint, ModelError, ModelUnavailable

ANTHROPIC_MAX_TOKENS = 16_000  # Its API has no default.
REQUEST_SECONDS = 3600  # The caller's own time limit is what ends a slow request.
_ACCOUNT = re.compile("API key|credit balance")  # Gemini and Anthropic say these with status 400.


@dataclass(frozen=True)
class Question:
    model: str
    system: str
    prompt: str
    schema: dict[str, Any] | None


@dataclass(frozen=True)
class Answer:
    text: str
    input_tokens: int
    output_tokens: int
    problem: str | None = None
    """Why the text is not a whole answer. Its tokens were spent all the same."""


class Refused(ModelError):
    """The provider answered with an error."""

    def __init__(self, status: int, body: Any, retry_after: str | None = None) -> None:
        error = body[0] if isinstance(body, list) and body else body  # Gemini sends a list.
        error = error.get("error", error) if isinstance(error, dict) else error
        details = error if isinstance(error, dict) else {"message": error}
        advice = "\nCheck the model's name, and whether the address should end /v1." * (
            status == 404
        )
        super().__init__(f"HTTP {status}: {details.get('message') or json.dumps(details)}{advice}")
        self.retry_after = retry_after
        # These were turned away unprocessed. An exhausted quota does not pass with waiting.
        self.passing = status in (429, 503, 529) and details.get("code") != "insufficient_quota"
        self.is_of_the_question = status in (400, 413, 422) and not _ACCOUNT.search(str(self))


class Wire(Protocol):
    async def send(self, question: Question) -> Answer: ...

    async def close(self) -> None: ...


def wire_to(endpoint: Endpoint) -> Wire:
    return AnthropicWire(endpoint) if endpoint.provider == "anthropic" else OpenAIWire(endpoint)


class OpenAIWire:
    def __init__(self, endpoint: Endpoint) -> None:
        import openai

        self.client = openai.AsyncOpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key or "none",  # Left empty, it would send OPENAI_API_KEY.
            max_retries=0,
            timeout=openai.Timeout(REQUEST_SECONDS, connect=10),
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self._completions = self.client.chat.completions
        self.headers: dict[str, Any] = {}
        if endpoint.provider != "openai":
            # The library adds headers from OPENAI_ variables, which are for OpenAI alone.
            self.headers = {
                name: openai.omit
                for name in self.client.default_headers
                if name.lower() not in ("accept", "content-type", "user-agent", "authorization")
            } | {"Authorization": f"Bearer {self.client.api_key}"}

    async def send(self, question: Question) -> Answer:
        import openai

        options: dict[str, Any] = {}
        if question.schema is not None:
            strict = _is_strict(question.schema)
            wanted = {"name": "answer", "schema": question.schema, "strict": strict}
            options["response_format"] = {"type": "json_schema", "json_schema": wanted}
        try:
            reply = await self._completions.create(
                model=question.model,
                messages=[
                    {"role": "system", "content": question.system},
                    {"role": "user", "content": question.prompt},
                ],
                extra_headers=self.headers,
                **options,
            )
        except openai.APIStatusError as error:
            raise _refused(error) from None
        except openai.APIConnectionError as error:
            raise _unreachable(error) from None
        if failed := getattr(reply, "error", None):  # OpenRouter may say so under status 200.
            code = failed.get("code") if isinstance(failed, dict) else None
            raise Refused(code if isinstance(code, int) else 200, failed)
        if not getattr(reply, "choices", None):
            raise ModelUnavailable("its reply is not a chat completion. Check the address.")
        choice, usage = reply.choices[0], reply.usage
        problem = None
        if choice.message.refusal:
            problem = f"the model refused: {choice.message.refusal}"
        elif choice.finish_reason in ("length", "content_filter", "error"):
            problem = f"the answer was cut short ({choice.finish_reason})"
        elif choice.message.content is None:
            problem = "the answer holds no text"
        read = (usage and usage.prompt_tokens) or 0
        # Gemini counts a model's thinking only in the total.
        written = (
            max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read) if usage else 0
        )
        return Answer(choice.message.content or "", read, written, problem)

    async def close(self) -> None:
        await self.client.close()


class AnthropicWire:
    def __init__(self, endpoint: Endpoint) -> None:
        import anthropic

        self._client = anthropic.AsyncAnthropic(
            base_url=endpoint.url,
            api_key=endpoint.key,
            max_retries=0,
            timeout=anthropic.Timeout(REQUEST_SECONDS, connect=10),
            http_client=anthropic.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self._messages = self._client.messages

    async def send(self, question: Question) -> Answer:
        import anthropic

        options: dict[str, Any] = {}
        if question.schema is not None:
            try:
                schema = anthropic.transform_schema(question.schema)
            except (ValueError, TypeError) as error:
                raise ModelError(f"it cannot take this schema: {error}") from None
            options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        try:
            reply = await self._messages.create(
                model=question.model,
                system=question.system,
                messages=[{"role": "user", "content": question.prompt}],
                max_tokens=ANTHROPIC_MAX_TOKENS,
                **options,
            )
        except anthropic.APIStatusError as error:
            raise _refused(error) from None
        except anthropic.APIConnectionError as error:
            raise _unreachable(error) from None
        if getattr(reply, "type", None) != "message":
            raise ModelUnavailable("its reply is not a message. Check the address.")
        usage = reply.usage
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        finished = reply.stop_reason in ("end_turn", "stop_sequence")
        return Answer(
            "".join(block.text for block in reply.content if block.type == "text"),
            usage.input_tokens + cached,
            usage.output_tokens,
            None if finished else f"the answer was cut short ({reply.stop_reason})",
        )

    async def close(self) -> None:
        await self._client.close()


def _refused(error: Any) -> Refused:
    return Refused(error.status_code, error.body, error.response.headers.get("retry-after"))


def _unreachable(error: Exception) -> ModelError:
    return ModelUnavailable(f"the connection failed: {str(error.__cause__ or '') or error}")


STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum"),
    *("title", "description", "minimum", "maximum"),
}


def _is_strict(schema: Any) -> bool:
    """Whether OpenAI's strict mode is sure to take a schema. It refuses a request otherwise."""
    if not isinstance(schema, dict) or "type" not in schema or schema.keys() - STRICT_KEYWORDS:
        return False
    if "array" in schema["type"]:
        return _is_strict(schema.get("items"))
    if "object" not in schema["type"]:
        return True
    properties = schema.get("properties", {})
    return (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(properties)
        and all(map(_is_strict, properties.values()))
    )
