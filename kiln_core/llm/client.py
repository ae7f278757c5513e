"""One endpoint's traffic: a bounded number of requests at once, and rate limits waited out."""

import asyncio
import json
import os
import random
import re
import time
from collections import Counter

from kiln_core.base.credentials import Secrets, mask_library_logs
from kiln_core.base.json_schema import argument_problem
from kiln_core.llm.providers import Endpoint, ModelError, ModelUnavailable
from kiln_core.llm.wire import Answer, Question, Refused, wire_to

CONCURRENCY_VARIABLE = "KILN_NB_MODEL_CONCURRENCY"
DEFAULT_CONCURRENCY = 16
FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 20
SHOWN_CHARS = 1000
THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)  # Local models leave it in the text.
FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


class ModelClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._secrets = Secrets()
        self._secrets.add(endpoint.key_variable, endpoint.key)
        self._secrets.add_from_url(endpoint.url)
        self._slots = asyncio.Semaphore(_concurrency())
        self._wire = wire_to(endpoint)
        mask_library_logs()

    async def ask(self, question: Question, usage: Counter[str], deadline: float) -> str:
        """The answer's text, or JSON text that fits the question's schema."""
        try:
            async with self._slots:
                answer = await self._send(question, deadline)
            usage.update(
                input_tokens=answer.input_tokens,
                output_tokens=answer.output_tokens,
                total_tokens=answer.input_tokens + answer.output_tokens,
            )
            if answer.problem:
                raise ModelError(answer.problem)
            return self._secrets.hide(_checked(answer.text, question))
        except Exception as error:  # The libraries pass a malformed reply on unchecked.
            cause = str(error) if isinstance(error, ModelError) else repr(error)
            message = f"{question.model} at {self._endpoint.address} failed: {cause}"
            is_outage = isinstance(error, ModelUnavailable) or (
                isinstance(error, Refused) and not error.is_of_the_question
            )
            kind = ModelUnavailable if is_outage else ModelError
            raise kind(self._secrets.hide(message)[:SHOWN_CHARS]) from None

    async def close(self) -> None:
        await self._wire.close()

    async def _send(self, question: Question, deadline: float) -> Answer:
        """A request keeps its slot while it waits, so a rate limit slows all of them down."""
        attempt, backoff = 1, FIRST_WAIT_SECONDS
        while True:
            try:
                return await self._wire.send(question)
            except Refused as refusal:
                if not refusal.passing:
                    raise
                asked = re.fullmatch(r"\d+(\.\d+)?", refusal.retry_after or "")
                wait = max(float(asked[0]) if asked else 0, backoff * random.uniform(0.5, 1))
                if time.monotonic() + wait >= deadline:
                    raise ModelUnavailable(
                        f"{refusal} (tried {attempt} times; waiting {wait:.0f} s more would pass "
                        "the caller's time limit, so raise its --timeout)"
                    ) from None
            await asyncio.sleep(wait)
            attempt, backoff = attempt + 1, min(2 * backoff, LONGEST_WAIT_SECONDS)


def _checked(text: str, question: Question) -> str:
    if question.schema is None:
        return text
    text = THINKING.sub("", text)
    fenced = FENCED.fullmatch(text)
    try:
        value = json.loads(fenced[1] if fenced else text)
    except ValueError:
        raise ModelError(f"the answer is not JSON: {text}") from None
    if problem := argument_problem(question.schema, value):
        raise ModelError(f"the answer does not fit the schema: {problem}")
    return json.dumps(value, ensure_ascii=False)


def _concurrency() -> int:
    text = os.environ.get(CONCURRENCY_VARIABLE) or str(DEFAULT_CONCURRENCY)
    if not text.isdecimal() or int(text) < 1:
        raise ModelUnavailable(
            f"{CONCURRENCY_VARIABLE} must be a whole number above 0, not {text!r}."
        )
    return int(text)
