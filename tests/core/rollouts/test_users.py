import json
import pickle

import pytest

from kiln_core import KilnError, Verifier, World
from kiln_core.rollouts import OpenAIEndpoint, rollout
from kiln_core.rollouts.simulation import SimulatedUser
from kiln_core.worlds import ScriptedModel, seed_from_sql, tasks_of
from tests.core.llm.model_server import calling, openai_error

DESK = World(
    name="desk",
    system_prompt="Ask before you book.",
    ends=["transfer"],
    seed=seed_from_sql("CREATE TABLE seats (name TEXT);"),
    code="""
import sqlite3
from fastapi import FastAPI

app = FastAPI()

@app.post("/seats", operation_id="book")
def book(name: str):
    with sqlite3.connect("desk.db") as db:
        db.execute("INSERT INTO seats VALUES (?)", [name])
    return "ticket-77"

@app.post("/transfer", operation_id="transfer")
def transfer(why: str):
    return "transferred"
""",
)
PRIVATE = "You are Ada, and secretly afraid of flying."
BOOKED = Verifier(
    name="booked",
    world="desk",
    tasks=[{"id": "ada", "user": PRIVATE, "solution": [("book", {"name": "Ada"})]}],
    code="""
def verify_task_completion(final_db_path, trace):
    seats = sqlite3.connect(final_db_path).execute("SELECT * FROM seats").fetchall()
    was_asked = any(each["content"] == "Your name?" for each in trace)
    return (seats == [("Ada",)]) * (1 if was_asked else 0.5)
""",
)
TASKS = tasks_of(DESK, BOOKED)
BOOK = ("book", {"name": "Ada"})
AGENT = ScriptedModel(["Your name?", BOOK, "Booked.", "Bye."])


@pytest.fixture
def play(warm_runner):
    def play(agent=AGENT, tasks=TASKS, **options):
        return rollout(warm_runner, agent, tasks, progress=False, **options)

    return play


def only(report):
    (row,) = report.rows
    return row.input


def spoken(trace):
    return [(each["role"], each["content"]) for each in trace if each["content"]]


def test_each_model_sees_only_its_own_side(play, model, tmp_path):
    model.script = [
        *("A seat, please.", "<think>Hm.</think>Your name?", "Ada."),
        *(calling(BOOK), "Booked.", "Thanks! ###STOP###"),
    ]
    report = play("openai:agent", user=OpenAIEndpoint("person", model.url))
    sent = {request.body["model"]: request.body for request in model.requests}
    assert PRIVATE in sent["person"]["messages"][0]["content"] and "tools" not in sent["person"]
    assert spoken(sent["person"]["messages"])[2:] == [
        *(("assistant", "A seat, please."), ("user", "Your name?")),
        *(("assistant", "Ada."), ("user", "Booked.")),
    ]
    assert spoken(sent["agent"]["messages"])[:2] == [
        ("system", "Ask before you book."),
        ("user", "A seat, please."),
    ]
    assert "afraid" not in json.dumps(sent["agent"])
    row = only(report)
    assert (row["ended"], row["output"]) == ("user_stopped", "Booked.")
    assert row["user_last_words"] == "Thanks! ###STOP###"
    assert report.usage["user_total_tokens"] == report.usage["total_tokens"] == 30
    written = report.to_trajectories(tmp_path / "train.jsonl").read_text()
    assert "ticket-77" in written and "afraid" not in written and "STOP" not in written


def by_function(instruction, messages):
    assert instruction == PRIVATE and "ticket" not in str(messages)
    return {0: "A seat.", 2: "Ada."}.get(len(messages))


@pytest.mark.parametrize(
    "user",
    [
        ["A seat.", "Ada."],
        ScriptedModel(["A seat.", "Ada."]),
        by_function,
        lambda task: {"ada": ScriptedModel(["A seat.", "Ada.", "###STOP###", "More."])}[task.id],
        lambda: ["A seat.", "Ada."],
    ],
)
def test_the_user_is_a_script_or_a_function(play, user):
    report = play(user=user, k=2)
    assert report.reward == 1 and report.outcomes.endings == {"user_stopped": 2}
    assert spoken(next(iter(report.rows)).input["trace"])[1:] == [
        *(("user", "A seat."), ("assistant", "Your name?"), ("user", "Ada.")),
        *(("tool", '"ticket-77"'), ("assistant", "Booked.")),
    ]


def test_an_async_user_is_refused_before_the_run(play):
    async def user(instruction, messages):
        return "A seat."

    with pytest.raises(KilnError, match="cannot be async"):
        play(user=user)


def test_what_ends_a_conversation(play):
    talkative = ["A seat."] * 9
    cut = only(play(user=talkative, max_turns=2))
    assert (cut["ended"], cut["output"]) == ("max_turns_reached", "Booked.")
    assert only(play(user=talkative, max_messages=4))["ended"] == "max_messages_reached"
    assert only(play(user=talkative[:3], max_tool_iters=2))["ended"] == "user_stopped"

    # A call that fails transfers nobody.
    agent = ScriptedModel([("transfer", {}), "Wait.", BOOK, ("transfer", {"why": "x"}), BOOK])
    report = play(agent, user=talkative)
    assert (only(report)["ended"], only(report)["output"]) == ("ending_tool_called", "Wait.")
    assert report.reward == 0.5


@pytest.mark.parametrize(
    "failure", [openai_error(500, "Down."), openai_error(400, "Too long."), "", "###STOP###"]
)
def test_a_failure_of_the_users_model_earns_no_zero_and_is_resumed(play, model, tmp_path, failure):
    model.script = [failure] if failure == "###STOP###" else ["A seat.", failure]
    options = {"user": "openai:person", "retries": 0, "out": tmp_path / "run.jsonl"}
    report = play(**options)
    assert report.reward is None and report.outcomes.faults == {"user": 1}
    model.script = ["A seat.", "Ada.", "###STOP###"]
    assert play(**options).reward == 1


def test_a_resume_needs_the_same_user(play, tmp_path):
    play(user=["A seat."], out=tmp_path / "run.jsonl")
    with pytest.raises(KilnError, match="the simulated user"):
        play(user=["Two seats."], out=tmp_path / "run.jsonl")


def test_plain_questions(play, model, tmp_path):
    (tmp_path / "people.csv").write_text(f'persona,answer\n"{PRIVATE}",Booked.\n')
    model.script = ["A seat.", "###STOP###"]
    report = play(tasks=tmp_path / "people.csv", user="openai:p", columns={"user": "persona"})
    assert PRIVATE in model.requests[0].body["messages"][0]["content"]
    assert spoken(only(report)["trace"]) == [("user", "A seat."), ("assistant", "Your name?")]
    assert "afraid" not in report.to_trajectories(tmp_path / "train.jsonl").read_text()

    followed = play(ScriptedModel(["Four.", "Yes."]), ["2 + 2?"], user=["Sure?"])
    assert [text for _, text in spoken(only(followed)["trace"])] == [
        *("2 + 2?", "Four.", "Sure?", "Yes.")
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Give user="),
        ({"user": "Hello there"}, "provider:name"),
        ({"user": []}, "one or more texts"),
        ({"user": 7}, "a list of texts"),
        ({"user": ["Hi."], "max_turns": 0}, "max_turns must be"),
        ({"max_turns": 3}, "max_turns goes with user="),
    ],
)
def test_mistakes_are_named_before_the_run(play, options, words):
    with pytest.raises(KilnError, match=words):
        play(**options)


def test_a_user_travels_to_a_worker_without_its_key(model):
    user = SimulatedUser.of("openai:person", None, 0)
    assert pickle.loads(pickle.dumps(user)) == user and "OPENAI_API_KEY" in user.model.variables
