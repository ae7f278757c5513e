"""Answer the requests of tests that run in the sandbox, and collect their results."""

from __future__ import annotations

import json
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Any

from kiln_core.base.errors import KilnError
from kiln_core.testing.plugin.fixture_host import FixtureHost
from kiln_core.testing.plugin.stubs import Arguments, from_plain
from kiln_core.testing.run.results import TestRun
from kiln_sandbox.secrets import mask

MOST_CASES = 100_000
MOST_CHARS = 100_000_000


class FixtureRequests:
    """The handler of sandboxed tests' requests, which arrive as a tool's nested calls do."""

    def __init__(self, host: FixtureHost, run: TestRun) -> None:
        self._host, self._run = host, run
        self._threads = ThreadPoolExecutor(32, "kiln-test-host")
        self._numbers = count()
        self._heard = 0
        self._stubs: dict[int, tuple[Future[str], queue.SimpleQueue[Arguments]]] = {}
        self._conversations: set[queue.SimpleQueue[Arguments]] = set()

    def list_tools(self) -> list[Arguments]:
        return []

    def call(self, name: str, arguments: Arguments, positional: bool) -> str | Future[str]:
        if name == "ask":
            return self._ask(**arguments)
        if name == "reply":
            return self._reply(**arguments)
        self._heard += len(str(arguments))
        if len(self._run.cases) >= MOST_CASES or self._heard > MOST_CHARS:
            raise KilnError(
                f"One artifact may have {MOST_CASES:,} tests, and they may report "
                f"{MOST_CHARS:,} characters. Choose fewer with -k, or stop early with -x."
            )
        self._run.hear(name, arguments)
        return "null"

    def _ask(self, topic: str, details: Arguments) -> str | Future[str]:
        if topic == "check":
            return json.dumps(self._answer(topic, details, None))
        if topic != "run":
            return self._threads.submit(lambda: json.dumps(self._answer(topic, details, None)))
        if len(self._conversations) >= 16:
            return json.dumps({"error": "At most 16 kiln_run calls can run at once."})
        news = queue.SimpleQueue[Arguments]()
        self._conversations.add(news)

        def stubs(name: str, arguments: Arguments) -> Future[str]:
            number, reply = next(self._numbers), Future[str]()
            self._stubs[number] = reply, news
            news.put({"stub": [name, arguments], "number": number})
            return reply

        self._threads.submit(lambda: news.put(self._answer(topic, details, stubs)))
        return self._threads.submit(self._next, news)

    def _reply(self, number: int, text: str = "", error: list[Any] | None = None) -> Future[str]:
        reply, news = self._stubs.pop(number)
        if reply.set_running_or_notify_cancel():
            if error:
                reply.set_exception(from_plain(error))
            else:
                reply.set_result(str(text))
        return self._threads.submit(self._next, news)

    def _next(self, news: queue.SimpleQueue[Arguments]) -> str:
        if "stub" not in (item := news.get()):
            self._conversations.discard(news)
        return json.dumps(item)

    def _answer(
        self, topic: str, details: Arguments, stubs: Callable[..., Any] | None
    ) -> Arguments:
        try:
            return {"value": self._host(topic, details, stubs)}
        except Exception as error:
            return {"error": mask(str(error))}

    def close(self) -> None:
        self._host.close()
        for news in list(self._conversations):
            news.put({})
        self._threads.shutdown(cancel_futures=True)
