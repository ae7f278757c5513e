"""Send requests to a model. This is the only place where one is sent again."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from kiln_core.base.model_problems import ModelProblem, problem_of_refusal
from kiln_core.llm import anthropic_protocol, openai_protocol
from kiln_core.llm.exchange import ModelReply, ModelRequest
from kiln_core.llm.providers import Endpoint
from kiln_core.llm.transport import HttpAnswer, JsonPoster, NoAnswer

RETRIES = 2
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20
SHOWN_CHARS = 1000
BLAMES_SCHEMA = re.compile("response_format|json_schema|output_config|structured output", re.I)


async def with_retries(
    send: Callable[[], Awaitable[ModelReply]], seconds: float, retries: int = RETRIES
) -> ModelReply:
    """Send until there is a reply that sending again would not mend, or `seconds` have passed.

    A busy service is waited for. One that fails gets `retries` more tries. The reply's usage
    includes that of the failed tries.
    """
    deadline, backoff = time.monotonic() + seconds, FIRST_WAIT_SECONDS
    spent: Counter[str] = Counter()
    tries = 0
    while True:
        reply, tries = await send(), tries + 1
        spent.update(reply.usage)
        if reply.problem is ModelProblem.BUSY:
            wait = max(reply.retry_after or 0, backoff * random.uniform(0.5, 1))
        elif reply.problem is ModelProblem.DOWN and retries:
            retries -= 1
            asked = reply.retry_after
            wait = backoff * random.uniform(0.5, 1) if asked is None else asked
        else:
            break
        if time.monotonic() + wait >= deadline:
            reply.explanation += f" (waiting {wait:.0f} s more would pass the time limit)"
            break
        await asyncio.sleep(wait)
        backoff = min(2 * backoff, LONGEST_WAIT_SECONDS)
    reply.usage = dict(spent)
    if tries > 1:
        reply.details["tries"] = tries
    return reply


class ModelClient:
    """A client that holds the connections to one endpoint. Use it on one event loop."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._protocol = anthropic_protocol if endpoint.provider == "anthropic" else openai_protocol
        base, mark, query = endpoint.url.partition("?")
        url = base.rstrip("/") + self._protocol.PATH + mark + query
        self._refuses_schemas: set[str] = set()
        self.secrets = endpoint.secrets()
        self._http = JsonPoster(url, dict(endpoint.headers) | self._protocol.headers(endpoint))

    async def close(self) -> None:
        await self._http.close()

    async def send(
        self, model: str, request: ModelRequest, seconds: float, retries: int = RETRIES
    ) -> ModelReply:
        """Get a model's reply. A schema that the server refuses is left to the prompt."""
        if model in self._refuses_schemas:
            request = replace(request, schema=None)
        body = json.dumps(self._protocol.write(self._endpoint, model, request)).encode()

        async def send_once() -> ModelReply:
            reply = await self._post(body, request, seconds)
            if request.schema and reply.problem and _blames_schema(reply):
                reply.problem = ModelProblem.BAD_REQUEST
            return reply

        reply = await with_retries(send_once, seconds, retries)
        if request.schema and reply.problem and _blames_schema(reply):
            reply = await self.send(model, replace(request, schema=None), seconds, retries)
            if not reply.problem and self._endpoint.provider not in ("openai", "anthropic"):
                self._refuses_schemas.add(model)  # Those two refuse only certain schemas.
            return reply
        if reply.problem:
            reply.explanation = self.describe_failure(model, reply.explanation)
        return reply

    def describe_failure(self, model: str, cause: str) -> str:
        """Say which model failed and why, with no secret in the text."""
        message = f"{model} at {self._endpoint.address} failed: {cause}"
        return self.secrets.hide(message)[:SHOWN_CHARS]

    async def _post(self, body: bytes, request: ModelRequest, seconds: float) -> ModelReply:
        try:
            response = await self._http.post(body, seconds)
        except NoAnswer as error:
            return _failed(ModelProblem.DOWN, str(error))
        try:
            answer = json.loads(response.text)
        except (ValueError, RecursionError):
            answer = response.text
        error_body = _error_in(answer)
        if error_body is not None or response.status != 200:
            return _refusal(response, error_body or answer, request)
        try:
            reply: ModelReply = self._protocol.read(answer)
        except (LookupError, TypeError, AttributeError, ValueError):
            cause = f"its reply is not a chat completion. Check the address. It sent: {answer}"
            return _failed(ModelProblem.DOWN, cause)
        return reply


def _failed(problem: ModelProblem, explanation: str) -> ModelReply:
    return ModelReply(problem=problem, explanation=explanation)


def _blames_schema(reply: ModelReply) -> bool:
    return reply.message is None and bool(BLAMES_SCHEMA.search(reply.explanation))


def _error_in(answer: Any) -> Any:
    match answer:
        case [{"error": error}, *_] | {"error": error} if error:  # Gemini sends a list.
            return error
        case {"choices": [{"error": error}]} if error:  # OpenRouter, once a model has begun.
            return error
    return None


def _refusal(response: HttpAnswer, error: Any, request: ModelRequest) -> ModelReply:
    details = error if isinstance(error, dict) else {"message": error}
    status = response.status
    if status == 200 and isinstance(details.get("code"), int):
        status = details["code"]
    said = str(details.get("message") or json.dumps(details))
    match details:
        case {"metadata": {"raw": raw}}:  # OpenRouter's own message is "Provider returned error".
            said += f": {raw}"
    if status == 404:
        said += "\nCheck the model's name, and whether the address should end /v1."
    problem = problem_of_refusal(status, response.text, request.suspect_settings)
    if problem is ModelProblem.NOT_SET_UP and status in (400, 422) and request.suspect_settings:
        said += f"\nThe settings were {json.dumps(dict(request.settings))}."
    reply = _failed(problem, f"HTTP {status}: {said}")
    if written := details.get("failed_generation"):  # Groq
        reply.message = {"role": "assistant", "content": str(written)}
    if re.fullmatch(r"\d+(\.\d+)?", asked := response.retry_after):
        reply.retry_after = float(asked)
    return reply
