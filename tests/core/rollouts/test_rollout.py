import asyncio
import errno
import gc
import itertools
import json
import os
import threading
import weakref

import pytest

from kiln_core import Cancel, KilnError, Runner
from kiln_core.rollouts import OpenAIEndpoint, RolloutReport, rollout, start_queue
from kiln_core.store import databases
from kiln_core.worlds import Episode, ScriptedModel, WorldTask, import_folder
from tests.core.llm.model_server import (
    ModelServer,
    calling,
    completion,
    llama_overflow,
    openai_error,
)
from tests.core.mcp.helpers import eventually
from tests.core.rollouts.samples import (
    ADD_DUNE,
    ALWAYS,
    HEADER,
    NEVER,
    adds_dune,
    capable,
    folder_of,
    lazy,
)
from tests.core.worlds.samples import HAS_DUNE, LIBRARY, library, verifier, write_lines


@pytest.fixture
def server():
    with ModelServer() as server:
        server.answer = adds_dune
        yield server


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def dune():
    return [WorldTask(world=library(), verifier=verifier())]


def test_the_report_keeps_the_agents_failures_apart_from_the_tasks(warm_runner, tmp_path):
    folder = folder_of(tmp_path, HAS_DUNE, NEVER, ALWAYS, HEADER + "return True")
    report = rollout(warm_runner, capable, folder, k=2, name="careful")

    assert [row.scores.get("reward") for row in report.rows] == [1, 1, 0, 0, *[None] * 4]
    assert report.reward == 0.5
    assert report.by_task()["town_library", "town_library_0"].scores["reward"].mean == 1
    assert vars(report.outcomes) == {
        "beyond_solution": [],
        "endings": {"task_complete": 4},
        "faults": {"verifier": 2},
        "retried": 0,
        "tool_calls": 8,
        "tool_errors": {"town_library/lend": 4},
        "passes_untouched": ["town_library/town_library_2"],
        "broken_verifiers": ["town_library/town_library_3"],
        "verifier_errors": {},
        "left_out": 2,
    }
    assert report.row(0).input["verdict"] == {"result": "complete", "said": "Added."}
    for text in (str(report), report._repr_html_()):
        for part in ("careful", "pass^2", "left out of the figures", "BadResult", "Tool use"):
            assert part in text
    assert [len(group.rows) for group in report.by_world()] == [6]
    assert "town_library/town_library_1 → " in str(report.worst())
    assert 'add_book({"title": "Dune"})' in str(report.row(0))
    assert "6 episodes of 3 tasks" in str(report).splitlines()[0]
    assert json.loads(json.dumps(report.to_dict()))["worlds"][0]["mean"] == 0.5

    kept = rollout(warm_runner, lazy, folder, only="town_library/2", keep_untouched=True)
    assert (len(kept), kept.reward) == (1, 1)
    assert "counted all the same: town_library/town_library_2" in str(kept)


def test_pass_at_k_and_a_paired_comparison(warm_runner, tmp_path):
    folder = folder_of(tmp_path, HAS_DUNE, HAS_DUNE, NEVER)
    turns = itertools.cycle([capable, lazy])
    fickle = rollout(warm_runner, lambda: next(turns)(), folder, k=2, workers=1)
    assert (fickle.repeats()["reward"][2].pass_at_k, fickle.repeats()["reward"][2].pass_hat_k) == (
        pytest.approx(2 / 3),
        0,
    )
    out = tmp_path / "steady.jsonl"
    rollout(warm_runner, capable, folder, only=["Town (Library)/1", "town_library/2"], out=out)
    change = RolloutReport.read(out).compare(fickle)
    assert (change.pairs, change.unpaired_in_baseline) == (2, 2)
    assert change.scores["reward"].difference.mean == 0.25


def test_a_projects_tasks_run_a_world_at_a_time(project, tmp_path):
    import_folder(project, folder_of(tmp_path / "awm"))
    project.worlds.save(library(name="annex"))
    project.verifiers.save(verifier().changed(world="annex"))
    project.verifiers.save(verifier(name="silent").changed(world="annex", task=""))
    with Runner(project, trust=True) as runner:
        report = rollout(runner, capable, k=2)
        assert [row.input["world"] for row in report.rows] == ["annex"] * 4 + ["town_library"] * 2
        assert (report.reward, report.outcomes.faults) == (1, {"data": 2})

        tasks = [
            WorldTask(world=library(name=name), verifier=verifier(name=task))
            for task in "xy"
            for name in "ab"
        ]
        given = rollout(runner, lambda task: capable() if task.scenario == "a" else lazy(), tasks)
    assert [(r.input["world"], r.scores["reward"]) for r in given.rows] == [
        *[("a", 1)] * 2,
        *[("b", 0)] * 2,
    ]


def test_no_more_episodes_run_at_once_than_asked(warm_runner):
    live, most, three = 0, 0, asyncio.Barrier(3)

    class Counting(ScriptedModel):
        async def stream(self, *args, **kwargs):
            nonlocal live, most
            most = max(most, live := live + 1)
            await three.wait()
            await asyncio.sleep(0.05)
            live -= 1
            async for event in super().stream(*args, **kwargs):
                yield event

    assert len(rollout(warm_runner, lambda: Counting(["No."]), dune(), k=9, workers=3)) == 9
    assert most == 3


def test_starts_take_turns_and_one_that_hangs_is_passed(monkeypatch):
    def start():
        with starts.turn("library", Cancel()):
            started.set()

    starts, started = start_queue.StartQueue(at_once=1), threading.Event()
    start()  # A world's first takes no turn.
    with starts.turn("library", Cancel()):
        start()  # This would never return, if it had to wait for the one before.
        started.clear()
        monkeypatch.setattr(start_queue, "LONGEST_GAP_SECONDS", 600)
        (waiting := threading.Thread(target=start, daemon=True)).start()
        assert not started.wait(0.05)
    waiting.join()
    assert started.is_set()


@pytest.mark.parametrize(
    "turns",
    [[ADD_DUNE, "Added."], [ADD_DUNE] * 9, [ADD_DUNE, lambda _: 1 / 0]],
    ids=["finishes", "is stopped", "fails"],
)
def test_a_database_is_freed_as_its_episode_ends(warm_runner, monkeypatch, turns):
    made, start = [], Episode.__init__

    def noting(self, *arguments, **options):
        made.append(weakref.ref(self))
        start(self, *arguments, **options)

    monkeypatch.setattr(Episode, "__init__", noting)
    gc.disable()  # A full collection may be hundreds of episodes away.
    try:
        rollout(warm_runner, ScriptedModel(turns), dune(), k=3, max_tool_iters=3, retries=0)
        # The thread that closed one may not yet have let go of it.
        assert eventually(lambda: [episode() for episode in made] == [None] * 3)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "code",
    [
        HEADER + "return {'result': 'complete' if final_answer else 'others'}",
        HEADER + "return {'result': 'complete' if 'Done.' in locals().values() else 'others'}",
        "def verify_task_completion(**given):\n"
        "    return {'result': 'complete' if given['final_answer'] else 'others'}",
        "def lenient(f):\n"
        "    return lambda **k: {'result': 'complete' if 'Done.' in k.values() else 'others'}\n"
        f"@lenient\n{NEVER}",
    ],
)
def test_a_task_that_passes_on_an_idle_answer_is_left_out(warm_runner, tmp_path, code):
    report = rollout(warm_runner, lazy, folder_of(tmp_path, code, NEVER))
    assert report.outcomes.passes_untouched == ["town_library/town_library_0"]


@pytest.mark.parametrize(
    ("code", "reward", "is_played"),
    [
        (HEADER + "return True", None, True),
        (HEADER + "return {'result': 'Completed'}", None, True),
        (HEADER + "pass", 0, True),
        (HEADER + "assert final_answer; return {'result': 'others'}", 0, True),
        (f"import not_installed\n{NEVER}", None, False),
        (HEADER + "return (", None, False),
        ("def verify_task_completion(before, after): pass", None, False),
        ("def verify(): pass", None, False),
    ],
)
def test_an_unusable_verifier_earns_no_zero(warm_runner, tmp_path, code, reward, is_played):
    asked = []
    model = ScriptedModel([lambda messages: asked.append(messages) or "No."])
    report = rollout(warm_runner, model, folder_of(tmp_path, code), k=2)
    assert (report.reward, len(asked)) == (reward, 2 * is_played)
    assert len(report.outcomes.broken_verifiers) == (reward is None)
    assert "verifying.py" not in str(report)


@pytest.mark.parametrize("file", ["world.db", "world.db-wal"])
def test_running_out_of_files_is_not_the_worlds_fault(warm_runner, monkeypatch, file):
    has_answered, read = [], databases._read_regular

    def crowded(path):
        if has_answered and path.endswith(file):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return read(path)

    monkeypatch.setattr(databases, "_read_regular", crowded)
    model = ScriptedModel([ADD_DUNE, lambda _: has_answered.append(True) or "Added."])
    report = rollout(warm_runner, model, dune(), retries=0)
    assert report.outcomes.faults == {"machinery": 1}
    assert "ulimit -n" in report.row(0).error


def test_an_agent_that_never_stops_is_stopped_and_scored(warm_runner):
    report = rollout(warm_runner, ScriptedModel([("list_books", {})] * 60), dune())
    assert (report.reward, report.outcomes.endings) == (0, {"max_tool_iterations_reached": 1})


def test_a_world_that_does_not_start_is_not_the_agents_failure(warm_runner):
    task = WorldTask(world=library(LIBRARY + "1 / 0", "bad"), verifier=verifier())
    report = rollout(warm_runner, capable, [task])
    assert (report.reward, report.outcomes.faults) == (None, {"world": 1})
    assert "ZeroDivisionError" in report.row(0).error


def test_an_agent_that_kills_its_world_is_counted_once(warm_runner):
    turns = itertools.cycle([[ADD_DUNE, "Added."], [("trouble", {"how": "exit"}), ADD_DUNE]])
    report = rollout(warm_runner, lambda: ScriptedModel(next(turns)), dune(), k=4, workers=1)
    assert [(row.scores["reward"], row.input["tries"]) for row in report.rows] == [
        (0, 1),
        (1, 1),
    ] * 2
    assert report.outcomes.endings == {"world_stopped": 2, "task_complete": 2}


def test_a_verifier_that_raises_on_what_the_agent_left_gives_a_zero(warm_runner):
    query = "sqlite3.connect(final_db_path).execute('SELECT id FROM books WHERE id = 3')"
    task = WorldTask(
        world=library(),
        verifier=verifier(f"return {query}.fetchone()[0] and {{'result': 'complete'}}"),
    )
    turns = itertools.cycle([lazy, capable, lazy, lazy, lazy])
    report = rollout(warm_runner, lambda: next(turns)(), [task], k=5, workers=1)
    assert (report.reward, report.outcomes.verifier_errors) == (0.2, {"library/has_dune": 4})
    assert "Counted as 0" in str(report) and "not subscriptable" in str(report.row(1))


def test_a_full_context_earns_the_verifiers_reward_once(warm_runner, server):
    server.script = [
        calling(("list_books", {})),
        llama_overflow(),
        calling(ADD_DUNE),
        llama_overflow(),
    ]
    report = rollout(warm_runner, OpenAIEndpoint("m", server.url), dune(), k=2, workers=1)
    assert (report.reward, len(server.requests)) == (0.5, 4)
    assert "it ran out of context" in str(report) and "4096 tokens" in str(report)


def test_a_failing_model_makes_a_quiet_run_whose_counts_agree(warm_runner, server, capfd, caplog):
    server.script = [openai_error(500, "Down.")] * 3
    server.answer = lambda _: "Done."
    report = rollout(warm_runner, OpenAIEndpoint("m", server.url), dune(), k=4, workers=1)
    assert capfd.readouterr() == ("", "") and not caplog.records
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert "the model answered 3 75% 0.000" in lines
    assert "the model's service failed (not counted) 1 25% –" in lines
    assert "No tool was called at all" in str(report)


def test_an_endpoint_is_retried_and_its_key_is_kept_out(warm_runner, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-service")
    monkeypatch.setenv("DESK_KEY", "desk-key-31415")
    model = OpenAIEndpoint("small", server.url, "DESK_KEY", {"temperature": 0.5, "top_k": 3})
    server.script = [openai_error(500, "Down, desk-key-31415.")] * 4
    out = tmp_path / "out.jsonl"
    report = rollout(warm_runner, model, dune(), k=3, workers=1, out=out)

    assert [row.scores for row in report.rows] == [{}, {"reward": 1}, {"reward": 1}]
    assert (len(server.requests), report.outcomes.retried) == (8, 1)
    assert (report.reward, report.scores["reward"].machinery_errors) == (1, 1)
    assert report.usage == {"input_tokens": 28, "output_tokens": 12, "total_tokens": 40}
    request = server.requests[0]
    assert request.headers["authorization"] == "Bearer desk-key-31415"
    assert [request.body[name] for name in ("model", "temperature", "top_k")] == ["small", 0.5, 3]
    assert "31415" not in out.read_text() and "***DESK_KEY***" in out.read_text()

    server.requests.clear()
    assert rollout(warm_runner, model, dune(), k=3, out=out).failed == 0
    assert len(server.requests) == 2  # Only the episode that the service had failed.

    rollout(warm_runner, OpenAIEndpoint("small", server.url), dune())
    assert "sk-for" not in str(server.requests[-1].headers)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"error": {"message": "Upstream is down."}}, "Upstream is down"),
        ({"choices": []}, "not a chat completion"),
        ((200, "<html>Sign in</html>", {"content_type": "text/html"}), "Sign in"),
        (completion("I wi", "abort"), "cut short"),
        (completion("I wi", "error"), "cut short"),
        ({"choices": [{"message": {"role": "assistant", "content": ""}}]}, "reply is empty"),
    ],
)
def test_a_failure_with_status_200_is_not_the_agents(warm_runner, server, reply, said):
    server.script = [reply] * 3
    model = OpenAIEndpoint("m", server.url)
    report = rollout(warm_runner, model, dune(), k=2, workers=1, retries=1)
    assert [row.scores for row in report.rows] == [{}, {"reward": 1}]
    assert report.outcomes.faults == {"model": 1} and said in report.row(0).error


@pytest.mark.parametrize("arguments", ['{"title": "Du', '["Dune"]'])
def test_malformed_arguments_are_refused_and_recorded_as_written(warm_runner, server, arguments):
    reply = completion(None, "tool_calls")
    function = {"name": "add_book", "arguments": arguments}
    reply["choices"][0]["message"]["tool_calls"] = [{"id": "c", "function": function}]
    server.script = [reply]
    report = rollout(warm_runner, OpenAIEndpoint("m", server.url), dune())
    _, _, call, result, _ = next(iter(report.rows)).input["trace"]
    assert call["tool_calls"][0]["function"] == function
    assert "not a JSON object" in result["content"]
    assert (report.reward, report.outcomes.tool_errors.total()) == (0, 1)


def test_trajectories_have_the_tools_that_the_model_was_sent(warm_runner, server, tmp_path):
    model, out = OpenAIEndpoint("m", server.url), tmp_path / "out.jsonl"
    rollout(warm_runner, model, dune(), k=2, out=out)
    for report in (rollout(warm_runner, model, dune(), k=2), RolloutReport.read(out)):
        assert not [name for name in report.to_pandas() if "packed" in name]
        assert "packed" not in str(report.row(0))
        lines = lines_of(report.to_trajectories(tmp_path / "train.jsonl"))
        assert [line["tools"] for line in lines] == [server.requests[0].body["tools"]] * 2
        assert str(report.compare(out)) == str(report.compare(RolloutReport.read(out)))


def test_a_refused_key_ends_the_run_early(warm_runner, server):
    server.answer = lambda _: openai_error(401, "Wrong key.")
    report = rollout(warm_runner, OpenAIEndpoint("m", server.url), dune(), k=500, workers=2)
    assert report.rows.interrupted and "Wrong key" in report.gave_up
    assert report.reward is None and len(server.requests) < 20


def test_a_stopped_run_resumes_and_exports_trajectories(warm_runner, tmp_path):
    folder, out = folder_of(tmp_path, HAS_DUNE, ALWAYS), tmp_path / "out.jsonl"
    cancel, made = Cancel(), itertools.count()

    def stopping():
        if next(made) < 3:  # The first is made only to be asked its settings.
            return capable()
        threading.Timer(0.2, cancel.set).start()
        return ScriptedModel([("trouble", {"how": "hang"})])

    first = rollout(warm_runner, stopping, folder, k=4, workers=1, out=out, cancel=cancel)
    assert (first.rows.interrupted, len(first), first.failed) == (True, 2, 0)
    with pytest.raises(KilnError, match="the agent changed"):
        rollout(warm_runner, lazy, folder, k=4, out=out)
    report = rollout(warm_runner, lazy, folder, k=4, out=out, resume_anyway=True)
    assert (report.rows.resumed, report.reward) == (2, 0.5)
    assert "Resumed: 2 episodes" in str(report) and "Resumed" not in str(first)

    lines = lines_of(report.to_trajectories(tmp_path / "train.jsonl"))
    assert [(line["attempt"], line["reward"]) for line in lines] == [(0, 1), (1, 1), (2, 0), (3, 0)]
    roles = [message["role"] for message in lines[0]["messages"]]
    assert roles == ["system", "user", *["assistant", "tool"] * 2, "assistant"]
    assert lines[0]["messages"][4]["tool_calls"][0]["function"]["name"] == ADD_DUNE[0]

    with pytest.raises(KilnError, match="the options of the run changed"):
        rollout(warm_runner, lazy, folder, k=4, out=out, name="other")
    with pytest.raises(KilnError, match="tasks and k as before"):
        rollout(warm_runner, lazy, folder, k=5, out=out)
    write_lines(
        folder / "gen_envs.jsonl", {"scenario": "town_library", "full_code": LIBRARY + "# new"}
    )
    with pytest.raises(KilnError, match="row 0 has changed"):
        rollout(warm_runner, lazy, folder, k=4, out=out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be"),
        ({"only": "town_library/7"}, "no task for 'town_library/7'"),
        ({"only": "town_libary"}, "town_library"),
        ({"tasks": []}, "the list of questions or tasks is empty"),
        ({"tasks": [library()]}, "WorldTask"),
        ({"model": "gpt-4.1"}, "provider:name"),
        ({"tools": ["add"]}, "tools does not apply"),
        ({"model": lambda: None}, "Strands"),
        ({"model": OpenAIEndpoint("m", "http://127.0.0.1:1", "UNSET_KEY")}, "UNSET_KEY"),
        ({"max_steps": 3}, "no setting max_steps"),
        ({"out": "out.csv"}, "JSON Lines"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(warm_runner, tmp_path, options, message):
    with pytest.raises(KilnError, match=message):
        rollout(warm_runner, **{"model": lazy, "tasks": folder_of(tmp_path)} | options)
