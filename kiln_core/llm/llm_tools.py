"""The built-in tools `llm` and `llm_judge`, with Kiln's ids, parameters and results."""

import asyncio
import atexit
import json
import os
import time
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any

from kiln_core.base.background import shared_loop
from kiln_core.base.chat_messages import text_of, without_thinking
from kiln_core.base.errors import KilnError, Misconfigured, NotTrusted, Unavailable
from kiln_core.base.faults import Fault, fault_of_request
from kiln_core.base.json_schema import schema_problem
from kiln_core.calls.engine import Engine
from kiln_core.calls.nested_tools import CallContext, NestedTool
from kiln_core.calls.reply_cache import REUSED
from kiln_core.calls.tool_sources import ToolSource
from kiln_core.llm.client import ModelClient
from kiln_core.llm.exchange import ModelReply, ModelRequest
from kiln_core.llm.json_answers import checked_json, instruction_for
from kiln_core.llm.judge import answer_schema, reason_key, scores_from
from kiln_core.llm.providers import CONCURRENCY_VARIABLE, Endpoint, ModelError, route
from kiln_core.store import CodeScorer, CodeTool
from kiln_core.store.names import score_key
from kiln_core.store.reading import read_record
from kiln_core.store.tool_ids import built_in_tool_id
from kiln_sandbox.remedies import Remedy
from kiln_sandbox.secrets import mask

DEFAULT_CONCURRENCY = 16
RENDER_SECONDS = 5
RENDERER = """\
from kiln_core.guest.prompt_template import render

def run(prompt, values):
    return render(prompt, values)
"""
HELPER = "You are a helpful assistant."
JUDGE = "You judge a model's work on a task. Rate it by the criteria that you are given."
PARAMETERS = {
    "prompt": {"type": "string", "description": "A Jinja2 template, filled from `input`."},
    "model": {"type": "string", "description": "Kiln's name (gpt_4_1) or the provider's."},
    "provider": {"type": "string", "description": "Kiln's name for it, such as openai."},
    "input": {"type": "object", "description": "The template's variables."},
    "system_prompt": {"type": "string", "description": "Replaces the default system prompt."},
}
SETTINGS = {
    "temperature": {"type": "number", "minimum": 0, "description": "Kiln does not take it."},
    "max_tokens": {"type": "integer", "minimum": 1, "description": "Kiln does not take it."},
}
SCHEMA_PARAMETER = {"schema": {"type": "object", "description": "A JSON schema for the answer."}}

ERRORS = {Fault.SETUP: Misconfigured, Fault.SERVICE: Unavailable, Fault.CODE: ModelError}

Answerer = Callable[[dict[str, Any], CallContext], Coroutine[Any, Any, str]]


class ModelSource(ToolSource):
    """The source of `llm` and `llm_judge`, which bounds the calls at once to each endpoint."""

    def __init__(self, runner: Engine) -> None:
        self._runner = runner
        self._loop = shared_loop()
        self._clients: dict[Endpoint, tuple[ModelClient, asyncio.Semaphore]] = {}
        self._tools = [
            self._tool(
                "llm",
                "Ask a language model. Returns its text, or JSON text if `schema` is given.",
                PARAMETERS | SCHEMA_PARAMETER,
                self._llm,
            ),
            self._tool(
                "llm_judge",
                "Have a language model give this scorer's scores. Returns them as JSON text.",
                PARAMETERS,
                self._judge,
            ),
        ]

    def choices(self) -> list[NestedTool]:
        return self._tools

    def identify(self, name: str) -> dict[str, str]:
        provider, _, given = name.partition(":")
        try:
            endpoint, model = route(provider, given)
        except KilnError:
            return {}
        return {f"the model or address behind {name}": f"{model} at {endpoint.address}"}

    def close(self) -> None:
        atexit.unregister(self.close)
        while self._clients:
            self._loop.wait(self._clients.popitem()[1][0].close())

    def _tool(self, name: str, about: str, properties: dict[str, Any], ask: Answerer) -> NestedTool:
        schema = {
            "type": "object",
            "properties": properties | SETTINGS,
            "required": ["prompt", "model", "provider"],
            "additionalProperties": False,
        }
        return NestedTool(
            built_in_tool_id(name),
            name,
            about,
            schema,
            lambda arguments, context: self._loop.submit(ask(arguments, context)),
            is_service=True,
        )

    async def _llm(self, arguments: dict[str, Any], context: CallContext) -> str:
        schema = arguments.get("schema")
        if schema is not None:
            if schema.get("type") != "object":
                raise ModelError('`schema` must describe an object: give it "type": "object".')
            if problem := schema_problem(schema):
                raise ModelError(f"`schema` is not a valid JSON schema: {problem}")
        return await self._ask(arguments, context, HELPER, schema, schema)

    async def _judge(self, arguments: dict[str, Any], context: CallContext) -> str:
        scorer = context.root
        if not isinstance(scorer, CodeScorer):
            raise ModelError("llm_judge works only under a scorer. Use llm with a `schema` here.")
        schema = answer_schema(scorer.score_keys, _instructions(scorer))
        # A verdict without its reason is still a verdict.
        accepted = schema | {"required": list(scorer.score_keys)}
        answer = json.loads(await self._ask(arguments, context, JUDGE, schema, accepted))
        if reason := answer.get(reason_key(scorer.score_keys), "").strip():
            context.add_printed(f"[llm_judge] {mask(reason)}\n")
        return json.dumps(scores_from(answer, scorer.score_keys))

    async def _ask(
        self,
        arguments: dict[str, Any],
        context: CallContext,
        default_system: str,
        schema: dict[str, Any] | None,
        accepted: dict[str, Any] | None,
    ) -> str:
        """Ask for an answer that fits `schema`, and return one that fits `accepted`."""
        endpoint, model = route(arguments["provider"], arguments["model"])
        if context.from_disk and not self._runner.trusted:
            raise NotTrusted(
                f"Code from the project's files asks for a model. That would send its prompt to "
                f"{model!r} at {endpoint.address}, with the key in {endpoint.key_variable}.",
                remedy=Remedy("trust", "To allow it, open the project with --trust (trust=True)."),
            )
        endpoint.require_key()
        context.used.add(f"model:{arguments['provider']}:{arguments['model']}")
        prompt = await asyncio.to_thread(self._render, arguments["prompt"], arguments.get("input"))
        system = arguments.get("system_prompt") or default_system
        if schema is not None:
            system += f"\n\n{instruction_for(schema)}"
        if settings := {name: arguments[name] for name in SETTINGS if name in arguments}:
            context.warnings.append(
                f"This works here, but Kiln would refuse {' and '.join(settings)} in a model call."
            )
        messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        entry = None
        if context.replies:
            where = endpoint.provider, endpoint.url, model
            asked = [*where, messages, schema, sorted(settings.items())]
            entry = context.replies.entry(json.dumps(asked), context.warnings)
            if (kept := await asyncio.to_thread(entry.take)) is not None:
                context.usage[REUSED] += 1
                return kept
        if endpoint not in self._clients:
            slots = asyncio.Semaphore(_concurrency())
            atexit.register(self.close)  # aiohttp complains of a session that is left open.
            self._clients[endpoint] = ModelClient(endpoint), slots
        client, slots = self._clients[endpoint]
        request = ModelRequest(messages, "code", settings=settings, schema=schema)
        async with slots:  # A request keeps its slot while it waits, so a rate limit slows all.
            seconds = max(context.deadline - time.monotonic(), 0.1)
            reply = await client.send(model, request, seconds)
        context.usage.update(reply.usage)
        if reply.problem:
            raise ERRORS[fault_of_request(reply.problem, request.asker)](reply.explanation)
        try:
            answer = client.secrets.hide(_answer_in(reply, accepted))
        except ModelError as error:
            raise ModelError(client.describe_failure(model, str(error))) from None
        if entry and mask(answer) == answer:  # No granted secret is written to disk.
            await asyncio.to_thread(entry.keep, answer)
        return answer

    def _render(self, prompt: str, values: dict[str, Any] | None) -> str:
        """Fill a template. It is untrusted code, so it gets the sandbox and a time limit."""
        result = self._runner.run(self._renderer, {"prompt": prompt, "values": values or {}})
        if result.output is not None:
            return result.output
        cause = str(result.error)
        if result.failure and result.failure.kind == "timeout":
            cause = f"it took over {RENDER_SECONDS} s"
        raise ModelError(
            f"The prompt's template could not be filled: {cause}\n`prompt` is a Jinja2 template; "
            "pass data through `input`, and refer to it as {{ name }}."
        )

    @cached_property
    def _renderer(self) -> CodeTool:
        return CodeTool(
            name="Prompt template",
            tool_function_name="prompt_template",
            tool_description="Fill a prompt template.",
            parameters_schema={"type": "object", "properties": {}},
            timeout_seconds=RENDER_SECONDS,
            reuse=True,  # A template cannot keep state, and compiling one is the slow part.
            code=RENDERER,
        )


def _answer_in(reply: ModelReply, schema: dict[str, Any] | None) -> str:
    message = reply.message or {}
    if schema is not None:
        return checked_json(text_of(message), schema)
    answer = without_thinking(text_of(message))
    if not answer and message.get("content") != "":
        raise ModelError("the answer holds no text")
    return answer


def _concurrency() -> int:
    text = os.environ.get(CONCURRENCY_VARIABLE) or str(DEFAULT_CONCURRENCY)
    if not text.isdecimal() or int(text) < 1:
        raise Misconfigured(f"{CONCURRENCY_VARIABLE} must be a whole number above 0, not {text!r}.")
    return int(text)


def _instructions(scorer: CodeScorer) -> dict[str, str]:
    """Read what a saved scorer's eval says of each score. Kiln shows the judge the same."""
    path = scorer.path and scorer.path.parents[2] / "eval.kiln"
    scores = read_record(path, "eval").get("output_scores", ()) if path and path.exists() else ()
    return {score_key(s["name"]): str(s["instruction"]) for s in scores if s.get("instruction")}
