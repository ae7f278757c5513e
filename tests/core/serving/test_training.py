"""What a trainer is offered. test_openenv.py has the same through OpenEnv's own server."""

import asyncio
import json
import threading

import aiohttp
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute

from kiln_core import KilnError
from kiln_core.rollouts.simulation import SimulatedUser
from kiln_core.serving.guarded import GuardedServer
from kiln_core.serving.training import ServedTasks, TrainingSession
from kiln_nb.cli import main
from tests.core.serving.desk import desk_project


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return desk_project(tmp_path_factory.mktemp("desk"))


@pytest.fixture
def session(warm_runner, desk):
    session = TrainingSession(ServedTasks(warm_runner, desk, max_steps=4))
    yield session
    session.close()


def test_an_episode_ends_with_its_reward(session):
    assert [tool.name for tool in session.tools()] == ["book", "transfer", "crash", "answer_user"]
    told = session.reset(task="desk/booked#ada", seed=3)
    assert told == {
        "task": "desk/booked#ada",
        "world": "desk",
        "prompt": "Book a seat for Ada.",
        "system_prompt": "Be brief.",
    }
    ticket = session.call("book", {"name": "Ada"})
    assert ticket.reward is None and session.call("answer_user", {"text": "Done."}).reward == 1
    with pytest.raises(KilnError, match="Call reset first"):
        session.call("book", {"name": "Ada"})
    for seed, is_same in ((3, True), (4, False)):
        session.reset(task="desk/booked#ada", seed=seed)
        assert (session.call("book", {"name": "Ada"}) == ticket) is is_same
    assert session.call("transfer", {}).reward == 1


def test_what_the_agent_gets_wrong_is_scored(session):
    session.reset(index=0)
    seen = [session.call(name, {}) for name in ("book", "fly", "answer_user", "book")]
    assert all(each.is_error for each in seen)
    assert [each.reward for each in seen] == [None, None, None, 0]
    session.reset(index=0)
    assert session.call("crash", {}).reward == 0


def test_a_broken_verifier_gives_no_reward_and_no_hint_of_the_solution(session, capsys):
    session.reset(split="test")
    with pytest.raises(KilnError, match="gives no reward") as raised:
        session.call("answer_user", {"text": "Done."})
    assert "SECRET" not in str(raised.value) and "SECRET" in capsys.readouterr().err


def test_choosing_a_task(warm_runner, desk):
    tasks = ServedTasks(warm_runner, desk)
    assert tasks.problems == ["1 of the tasks need a simulated user: --user."]
    ada, bo = tasks.splits["train"]
    assert [tasks.choose(None, None, None, seed) for seed in range(4)] == [ada, bo, ada, bo]
    assert [tasks.choose(None, None, None, None) for _ in range(3)] == [ada, bo, ada]
    for choice, words in {
        ("desk/booked#adam", None, None): "Try desk/booked#ada",
        (None, "dev", None): "There is train, test",
        (None, None, 2): "from 0 to 1",
    }.items():
        with pytest.raises(KilnError, match=words):
            tasks.choose(*choice, None)


def test_the_user_speaks_and_its_instruction_stays_on_the_server(warm_runner, desk):
    with SimulatedUser.of(["A seat.", "Cy."], None, 0).open() as meet:
        tasks = ServedTasks(warm_runner, desk, user=meet)
        session = TrainingSession(tasks)
        told = session.reset(task="desk/booked#cy")
        assert "SECRET" not in json.dumps([told, *map(tasks.public, tasks.by_name)])
        assert told["prompt"] == "A seat."
        assert session.call("answer_user", {"text": "Your name?"}).text == "Cy."
        session.call("book", {"name": "Cy"})
        assert session.call("answer_user", {"text": "Booked."}).reward == 1


def echo_app(ended):
    async def echo(socket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)
        ended.set()

    hello = Route("/hello", lambda request: PlainTextResponse("hi"), methods=["GET", "POST"])
    return Starlette(routes=[hello, WebSocketRoute("/ws", echo)])


def statuses(url, **headers):
    async def ask():
        async with aiohttp.ClientSession(headers=headers) as client:
            async with client.get(f"{url}/hello") as reply:
                status = reply.status
            try:
                async with client.ws_connect(f"{url}/ws"):
                    return status, 101
            except aiohttp.WSServerHandshakeError as error:
                return status, error.status

    return asyncio.run(ask())


def test_only_a_program_with_the_token_gets_in(monkeypatch):
    monkeypatch.setenv("KILN_NB_TOKEN", "a/token?with#marks%20in")
    with GuardedServer(echo_app(threading.Event())) as server:
        assert statuses(server.url) == statuses(server.address, **server.headers) == (200, 101)
        assert statuses(server.address) == statuses(server.url[:-1] + "x") == (401, 403)
        assert statuses(server.url, Origin="http://page.test") == (403, 403)
        assert "token" not in repr(server)
    with GuardedServer(echo_app(threading.Event()), require_token=False) as server:
        assert statuses(server.url) == (200, 101)
        assert statuses(server.url, Host="page.test") == (403, 403)
    with pytest.raises(KilnError, match="needs its token"):
        GuardedServer(echo_app(None), host="127.0.0.2", require_token=False)


def test_a_silent_session_is_ended():
    async def fall_silent(url):
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{url}/ws") as socket:
            return await socket.receive(timeout=30)

    ended = threading.Event()
    with GuardedServer(echo_app(ended), idle_seconds=0.1) as server:
        assert "idle" in asyncio.run(fall_silent(server.url)).extra and ended.wait(30)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--openenv"], "kiln-nb[openenv]"),
        (["--openenv", "--http"], "--http does not go with --openenv"),
        (["--max-sessions", "3"], "--max-sessions goes with --openenv"),
    ],
)
def test_the_command_names_a_mistake(desk, capsys, flags, words):
    assert main(["serve", str(desk.folder), *flags]) != 0
    assert words in capsys.readouterr().err
