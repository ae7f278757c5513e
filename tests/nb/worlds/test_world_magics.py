import asyncio
import json
import subprocess
import sys

from mcp import Client

from tests.core.worlds.samples import (
    HAS_DUNE,
    LIBRARY,
    SEED,
    library,
    task_row,
    write_folder,
    write_lines,
)


def test_a_world_from_its_cell_to_a_rollout_a_test_and_back_into_a_cell(kernel, tmp_path):
    kernel.run(f"%kiln_project demo\nsql = {SEED!r}")
    world_cell = f"%%kiln_world library --seed sql --save\n{LIBRARY}"
    assert "list_books, add_book" in kernel.run(world_cell).text
    assert "unchanged" in kernel.run(world_cell).text
    kernel.run(f'%%kiln_verifier has_dune --task "Add Dune." --save\n{HAS_DUNE}')
    cell = kernel.run(
        "episode = library.start()\n"
        "episode.call('lend', book_id=1, member='Bo')\n"
        "episode.call('add_book', title='Dune')\n"
        "assert has_dune(episode, 'Done.')\n"
        "episode"
    )
    assert cell.stdout == "lent 1\n" and "1 added, 1 changed" in cell.html
    raised = kernel.fails("episode.call('add_book', title='raise')").error
    line = LIBRARY.split("\n").index('        raise KeyError("no such shelf")') + 2
    assert f"line {line}, in add_book" in raised and "kiln_core" not in raised
    kernel.run("%kiln_to_test episode --save")
    assert "1 passed" in kernel.run("%kiln_test library").text
    assert "nothing found" in kernel.run("library.check()").html
    rollout = kernel.run(
        "from kiln_core.worlds import ScriptedModel\n"
        "await has_dune.rollout(ScriptedModel([('add_book', {'title': 'Dune'}), '<b>Added']))"
    )
    assert "reward 1" in rollout.html and "&lt;b&gt;Added" in rollout.html
    for name in ("library", "has_dune"):
        assert "unchanged" in kernel.run(kernel.run(f"%kiln_edit {name}").new_cell).text
    (tmp_path / "more.sql").write_text(f"{SEED}INSERT INTO books (title) VALUES ('Ulysses');")
    assert "new version" in kernel.run(world_cell.replace("sql", "more.sql", 1)).text
    assert "Ulysses" in kernel.run("library.start().call('list_books')").result
    assert kernel.run("[each.key for each in library.verifiers]").result == "['has_dune']"
    broken = kernel.fails("%%kiln_world broken\nx = 1\n\n1 / 0").error
    assert "line 4" in broken and "1 / 0" in broken


def test_mistakes_say_what_to_do(kernel):
    assert "no variable or file" in kernel.fails("%%kiln_world w --seed nope\napp = 1").text
    assert "--world" in kernel.fails(f"%%kiln_verifier v\n{HAS_DUNE}").text
    assert "Line 3" in kernel.fails("%%kiln_world w\nimport uvicorn\nuvicorn.run(1)").text
    kernel.run("limit = 3")
    assert "only in the notebook" in kernel.fails("%%kiln_world w\napp = limit").text


def test_an_import_binds_the_names(kernel, tmp_path):
    write_folder(tmp_path / "awm")
    assert "Imported 1 world" in kernel.run("%kiln_project demo\n%kiln_worlds import awm").html
    assert kernel.run("town_library_0.artifact.task").result == "'Add Dune.'"


def test_a_served_world_gives_each_connection_an_episode(project):
    project.worlds.save(library())
    words = ["-m", "kiln_nb", "serve", str(project.folder), "--world", "library", "--trust"]

    async def visit(url):
        async with Client(url) as client:
            await client.call_tool("add_book", {"title": "Dune"})
            return json.loads((await client.call_tool("list_books", {})).content[0].text)

    command = [sys.executable, *words, "--http", "--no-token", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["mcpServers"]["library"]["url"]
            for _ in range(2):
                assert asyncio.run(visit(url)) == ["Emma", "Kim", "Dune"]
        finally:
            server.terminate()


def test_the_command_line_imports_exports_and_checks(tmp_path):
    def world(*words):
        command = [sys.executable, "-m", "kiln_nb", "world", *words, "--json"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)

    folder = write_folder(tmp_path / "awm")
    always = task_row(1, HAS_DUNE.replace("(0, 1)", "(0, 0)"))
    write_lines(folder / "gen_verifier.pure_code.jsonl", task_row(0), always)
    assert world("import", "demo", "nowhere")[0] == 1 and not (tmp_path / "demo").exists()
    assert world("import", "demo", "awm")[0] == 0
    assert world("export", "demo", "out")[1]["verifiers"] == 2
    status, checked = world("check", "out", "--trust")
    assert status == 1
    assert [found["subject"] for found in checked["worlds"][0]["findings"]] == ["town_library_1"]


def test_a_rollout_runs_drafts_and_takes_the_notebooks_names(kernel):
    def reward(tasks=""):
        model = "ScriptedModel([('add_book', {'title': 'Dune'}), 'Added.'])"
        cell = kernel.run(f"print(kiln_nb.rollout({model}, {tasks} progress=False).reward)")
        return cell.stdout.strip()

    kernel.run(f"import kiln_nb\nfrom kiln_core.worlds import ScriptedModel\nsql = {SEED!r}")
    world = f"%%kiln_world library --seed sql SAVE\n{LIBRARY}"
    verifier = f'%%kiln_verifier has_dune --task "Add Dune." SAVE\n{HAS_DUNE}'
    for flag in ("", "--save"):
        kernel.run("%kiln_project demo" if flag else "pass")
        kernel.run(world.replace("SAVE", flag))
        kernel.run(verifier.replace("SAVE", flag))
        assert reward() == "1.0"
    kernel.run(verifier.replace("SAVE", "").replace("Dune", "Ulysses"))
    assert [reward(tasks) for tasks in ("", "library,", "[has_dune],")] == ["0.0"] * 3
