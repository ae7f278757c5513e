import json

from kiln_nb.cli import main
from tests.core.testing.helpers import saved, tool


def test_status_text_json_and_junit(project, capsys, tmp_path):
    folder = str(project.folder)
    assert main(["test", folder]) == 1
    assert "no tests ran" in capsys.readouterr().out
    saved(project, tool("good", "def run(): pass"), test_tool="def test_yes(): pass")
    failing = "def test_no():\n print('\\x1b[2J')\n assert 1 == 2"
    saved(project, tool("bad", "def run(): pass"), test_tool=failing)

    assert main(["test", folder, "--junit", str(tmp_path / "r.xml")]) == 1
    printed = capsys.readouterr().out
    assert "FAILED test_no" in printed
    assert "1 failed, 1 passed" in printed
    assert "\x1b" not in printed
    assert '<failure message="assert 1 == 2"' in (tmp_path / "r.xml").read_text()

    for narrowing in (["-k", "yes"], ["--only", "good"]):
        assert main(["test", folder, "--json", *narrowing]) == 0
        assert json.loads(capsys.readouterr().out)["summary"] == "1 passed"
    assert main(["test", folder, "--only", "god"]) == 1
    assert "good" in capsys.readouterr().err
    assert main(["test", folder, "--no-such"]) == 2
    assert capsys.readouterr().err.count("unrecognized arguments: --no-such") == 1
