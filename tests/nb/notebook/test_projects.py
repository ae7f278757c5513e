import shutil

from kiln_core import CodeScorer, CodeTool


def cell(name, body, flags=""):
    return f"%%kiln_tool {name} --save {flags}\nfrom kiln import tools\ndef run(): return {body}\n"


def tool(name, body="'saved'", **fields):
    usual = {
        "name": name,
        "tool_description": name,
        "parameters_schema": {"type": "object", "properties": {}},
        "code": f"def run(): return {body}",
    }
    return CodeTool(tool_function_name=name, **usual | fields)


def files(project):
    return {file: file.read_bytes() for file in project.folder.rglob("*") if file.is_file()}


def test_the_card_says_which_where_and_what_is_enforced(kernel):
    text = kernel.run("%kiln_project 'my café' --memory-mb 512 --allow-net --trust").text
    for part in ("created", "my café", "memory_mb 512", "the network", "Trusted"):
        assert part in text
    kernel.run("from kiln_nb.session import Session")
    assert kernel.run("print(Session.of(get_ipython()).runner.enforced)").stdout.strip() in text
    again = kernel.run("%kiln_project 'my café/project.kiln'").text
    assert "opened" in again and "Trusted" not in again


def test_saved_names_never_cover_a_builtin_or_a_variable(kernel, project):
    for name in ("sum", "mine", "free", "broken"):
        saved = project.tools.save(tool(name))
    saved.code_path.write_text("def run(:")
    text = kernel.run("mine = project = 1\n%kiln_project demo").text
    assert "in use: mine, sum" in text and "SyntaxError" in text
    assert kernel.run("sum([mine, project]), free()").result == "(2, 'saved')"
    assert kernel.run("total = %kiln_get sum\ntotal()").result == "'saved'"


def test_a_large_project_is_checked_as_it_is_used(kernel, project):
    project.tools.save(tool("sound"))
    project.tools.save(tool("broken")).code_path.write_text("def run(:")
    project.tools.save(tool("merged")).path.write_text("{\n=======\n")
    text = kernel.run(
        "from unittest.mock import patch\n"
        "with patch('kiln_nb.display.project.MOST_COMPILED', 1):\n"
        "    %kiln_project demo"
    ).text
    assert "when it is first used" in text and "merge conflict" in text
    assert "SyntaxError" not in text
    assert kernel.run("sound()").result == "'saved'"
    assert "SyntaxError in tool.py" in kernel.fails("broken()").error


def test_a_saved_name_follows_the_disk(kernel, project):
    project.tools.save(tool("greet"))
    kernel.run("%kiln_project demo")
    newer = project.tools.save(tool("greet", "'newer'"))
    assert kernel.run("greet()").result == "'newer'"
    newer.code_path.write_text("def run(): return 'by hand'")
    assert kernel.run("greet()").result == "'by hand'"
    project.tools.archive("greet")
    assert "archived" in kernel.fails("greet()").error
    assert "archived" in kernel.run("greet").text


def test_another_project_keeps_drafts_but_not_names_or_grants(kernel, project):
    project.tools.save(tool("same", "__import__('os').environ.get('NB_MARK', 'unseen')"))
    kernel.run("import os; os.environ['NB_MARK'] = 'on'\n%kiln_project other")
    kernel.run(cell("same", "1", "--env NB_MARK"))
    kernel.run(cell("only_there", "1"))
    kernel.run("%%kiln_tool sketch\ndef run(): return 'draft'")
    kernel.run("%kiln_project demo")
    shown = kernel.run("same(), sketch(), 'only_there' in dir(), project.name").result
    assert shown == "('unseen', 'draft', False, 'demo')"


def test_the_table_of_versions(kernel, project):
    kernel.run("%kiln_project demo")
    assert "Saved answer" in kernel.run(cell("answer", "1")).text
    assert "unchanged" in kernel.run(cell("answer", "1")).text
    changed = kernel.run(cell("answer", "2"))
    assert "+def run(): return 2" in changed.text and "kiln-added" in changed.html

    before = files(project)
    assert "archived version" in kernel.run(cell("answer", "1")).text
    assert kernel.run("answer()").result == "'1'"
    assert files(project) == before

    kernel.run(cell("answer", "1", "--replace"))
    assert "return 1" in project.tools["answer"].code
    assert len(project.tools.all()) == 2


def test_someone_elses_version_must_be_opened_first(kernel, project):
    project.tools.save(tool("shared", created_by="a teammate"))
    kernel.run("%kiln_project demo")
    assert "--replace" in kernel.fails(cell("shared", "'mine'")).error
    assert kernel.run("shared()").result == "'mine'"
    assert "'saved'" in kernel.run("%kiln_edit shared").new_cell
    kernel.run("%kiln_project demo --allow-net")
    assert "new version" in kernel.run(cell("shared", "'mine'")).text


def test_two_current_versions_refuse_every_use(kernel, project):
    first = project.tools.save(tool("twin"))
    copy = shutil.copytree(first.folder, first.folder.with_name("7 - twin")) / "code_tool.kiln"
    copy.write_text(copy.read_text().replace(first.id, "7"))
    assert "2 current versions" in kernel.run("%kiln_project demo").text
    for use in ("twin()", cell("twin", "3")):
        assert "project.tools.archive(" in kernel.fails(use).error
    kernel.run("project.tools.archive('7')")
    kernel.run(cell("twin", "3"))


def test_saving_an_unedited_cell_writes_nothing(kernel, project):
    old = project.tools.save(tool("helper"))
    project.tools.save(tool("helper", "'newer'"))
    rich = tool("rich").changed(
        name="Rich tool",
        description="For people.",
        tool_description="For 'models'.\nTwo lines.",
        parameters_schema={"type": "object", "properties": {"day": {"format": "date"}}},
        code="import datetime\r\ndef run(day: datetime.date = None):\r\n    return day",
        timeout_seconds=7,
        tool_allowlist=["mcp::local::1::gone", old.tool_id, "kiln_tool::add_numbers"],
        reuse=True,
    )
    project.tools.save(rich)
    scorer = CodeScorer(
        name="Is Short",
        scores={"Is Short": "pass_fail", "Tone": "five_star"},
        task="My task",
        eval="My eval",
        reference_keys=["by hand"],
        timeout_seconds=9,
        tool_allowlist=["kiln_tool::add_numbers"],
        code="def score(output): return {'is_short': 1, 'tone': 3}",
    )
    project.scorers.save(scorer)
    before = files(project)
    kernel.run("%kiln_project demo")
    for name in ("rich", "is_short"):
        text = kernel.run(f"%kiln_edit {name}").new_cell.replace("\r\n", "\n")
        assert "unchanged" in kernel.run(text).text
    assert "--uses add " in text
    assert files(project) == before


def test_an_edit_runs_nothing_and_keeps_the_cells_grants(kernel, project):
    project.tools.save(tool("fragile", code="raise SystemExit\ndef run(): ..."))
    kernel.run("%kiln_project demo")
    assert "raise SystemExit" in kernel.run("%kiln_edit fragile").new_cell
    kernel.run(cell("online", "1", "--allow-net"))
    assert "--allow-net" in kernel.run("%kiln_edit online").new_cell
    assert "Did you mean online" in kernel.fails("%kiln_edit onlin").error


def test_one_command_updates_the_callers(kernel):
    kernel.run("%kiln_project demo")
    kernel.run(cell("inner", "'old'"))
    kernel.run(cell("outer", "tools.inner()", "--uses inner"))
    assert "old version: outer" in kernel.run(cell("inner", "'new'")).text
    stale = kernel.run("outer()")
    assert stale.result == "'old'" and "%kiln_update" in stale.stderr
    assert "Updated 1 caller" in kernel.run("%kiln_update inner").text
    fresh = kernel.run("outer()")
    assert (fresh.result, fresh.stderr) == ("'new'", "")
    assert "inner() → new" in kernel.run("outer.last").result


def test_a_scorer_from_draft_to_dataset(kernel, project):
    code = "def score(output, reference_data):\n    return output == reference_data['answer']"
    assert "exact (pass_fail)" in kernel.run(f"%%kiln_scorer exact\n{code}").text
    scored = kernel.run("exact('42', {'answer': '42'})")
    assert scored.result == "{'exact': 1.0}" and "Kiln" in scored.stderr
    assert "line 3" in kernel.fails("exact(output='42', reference_data={'a': 1})").error
    rows = "[{'output': '1', 'answer': '1'}, {'output': '2', 'answer': '1'}]"
    assert kernel.run(f"exact.score_rows({rows}).scores['exact'].mean").result == "0.5"

    kernel.run("%kiln_project demo")
    kernel.run(f"%%kiln_scorer exact --save\n{code}")
    assert project.scorers["exact"].reference_keys == ["answer"]
    kernel.forget()
    assert kernel.run("%kiln_project demo\nexact('1', {'answer': '2'})").result == "{'exact': 0.0}"


def test_a_scorer_takes_the_scores_of_its_eval(kernel, project):
    code = "def score(output): return {'right': 1.0, 'tone': 4}"
    kernel.run("%kiln_project demo")
    kernel.run(f"%%kiln_scorer first --save --scores right,tone:five_star --eval Quality\n{code}")
    kernel.run(f"%%kiln_scorer second --save --eval Quality\n{code}")
    assert project.scorers["second"].score_keys == {"right": "pass_fail", "tone": "five_star"}
    assert "five_star" in kernel.fails(f"%%kiln_scorer third --scores a:stars\n{code}").error
    assert "output or trace" in kernel.fails("%%kiln_scorer third\ndef score(answer): ...").error
