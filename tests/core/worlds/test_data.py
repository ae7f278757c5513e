import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiln_core import Project, Runner, World
from kiln_core.guest.worlds import tables
from kiln_core.worlds import (
    AwmFolder,
    Episode,
    WorldError,
    check_world,
    draft_verifier,
    draft_world,
    export_folder,
    import_folder,
    seed_from_sql,
)
from kiln_core.worlds.awm_source import for_awm_runners
from kiln_core.worlds.datafile import ScenarioFile
from tests.core.worlds.samples import (
    BARE,
    HAS_DUNE,
    LIBRARY,
    SEED,
    library,
    task_row,
    verifier,
    write_folder,
    write_lines,
)

FAULTY = f"""{BARE}
def read(sql, *values):
    return sqlite3.connect("x").execute(sql, values).fetchall()

@app.get("/books/{{book_id}}", operation_id="borrower")
def borrower(book_id: int):
    return read("SELECT lent_to FROM books WHERE id = ?", book_id)[0][0].upper()

@app.get("/books/{{id}}/author", operation_id="author")
def author(id: int):
    return read("SELECT author FROM books WHERE id = ?", id)

@app.get("/books/newest", operation_id="newest")
def newest(): ...

@app.get("/weather", operation_id="weather")
def weather(city: str): ...

@app.post("/loans", operation_id="lend")
def lend(): ...

@app.post("/loans", operation_id="renew")
def renew(): ...
"""


def test_the_check_finds_each_kind_of_fault_and_nothing_in_a_good_world(warm_runner):
    verifiers = [
        verifier(),
        verifier("return {'result': 'complete'}", "always"),
        verifier("return {'result': 'complete' if final_answer else 'no'}", "any_answer"),
        verifier("return {}['result']", "crashes"),
        verifier("return True", "wrong_shape"),
    ]
    check = check_world(warm_runner, library(FAULTY), verifiers)
    assert {(finding.kind, finding.subject) for finding in check.findings} == {
        ("passes_untouched", "always"),
        ("passes_untouched", "any_answer"),
        ("verifier_fails", "crashes"),
        ("verifier_fails", "wrong_shape"),
        ("hidden_endpoint", "lend"),
        ("shadowed_endpoint", "newest"),
        ("read_fails", "author"),
    }
    assert "weather" in check.not_tried and "no such column: author" in check.html
    assert check_world(warm_runner, library(), verifiers[:1]).ok
    (finding,) = check_world(warm_runner, library(f"{BARE}1 / 0")).findings
    assert finding.kind == "world_fails" and "ZeroDivisionError" in finding.message


def test_import_takes_what_is_good_names_what_is_not_and_can_be_repeated(project, tmp_path):
    folder = write_folder(tmp_path / "awm", {"Broken": "def (", "No Seed": LIBRARY})
    (folder / "databases" / "broken.db").write_bytes(seed_from_sql(SEED))
    rows = [
        task_row(1),
        "{oops",
        task_row(0),
        task_row(0, "second"),
        task_row(2, "def verify_task(): 0"),
    ]
    write_lines(folder / "gen_verifier.pure_code.jsonl", *rows)
    done = import_folder(project, folder)
    assert (done.worlds, done.verifiers) == (["town_library"], 2)
    for problem, words in zip(
        done.problems, ("line 2", "needs a model", "SyntaxError", "no database"), strict=True
    ):
        assert words in problem
    assert project.verifiers["town_library_0"].code == HAS_DUNE
    assert project.worlds["town_library"].origin.from_disk
    files = sorted(project.folder.rglob("*"))
    assert "3 of them were already" in str(import_folder(project, folder))
    assert sorted(project.folder.rglob("*")) == files


def test_a_missing_database_is_built_from_its_description(tmp_path, warm_runner):
    folder = write_folder(tmp_path)
    (folder / "databases" / "town_library.db").unlink()
    ddl, insert, _ = SEED.split(";")
    named = {"scenario": "Town Library"}
    write_lines(folder / "gen_db.jsonl", named | {"db_schema": {"tables": [{"ddl": ddl}]}})
    filled = {"tables": [{"insert_statements": ["nonsense", insert]}]}
    write_lines(folder / "gen_sample.jsonl", named | {"sample_data": filled})
    with Episode(warm_runner, AwmFolder(folder).world("town_library")) as episode:
        assert episode.call("list_books") == ["Emma", "Kim"]


def test_an_export_comes_back_as_the_same_world(project, tmp_path, warm_runner):
    project.worlds.save(library(description="Books."))
    project.worlds.save(library(name="図書館"))
    project.verifiers.save(verifier())
    assert export_folder(project, tmp_path / "out").verifiers == 1
    with pytest.raises(WorldError, match="not empty"):
        export_folder(project, tmp_path / "out")
    other = Project.open(tmp_path / "other", create=True)
    assert len(import_folder(other, tmp_path / "out").worlds) == 2
    world = other.worlds["library"]
    assert (world.description, world.seed) == ("Books.", library().seed)
    with Episode(warm_runner, world) as episode:
        episode.call("add_book", title="Dune")
        assert episode.verify(other.verifiers["library_0"]).complete


@pytest.mark.parametrize("code", [LIBRARY, FAULTY, f"from __future__ import annotations\n{FAULTY}"])
def test_exported_source_is_adapted_once_and_still_runs(code, warm_runner):
    adapted = for_awm_runners(code)
    assert for_awm_runners(adapted) == adapted
    assert adapted.count("create_engine(") == adapted.count("\n    uvicorn.run(app") == 1
    with Episode(warm_runner, library(adapted)) as episode:
        call = ("list_books", {}) if code == LIBRARY else ("borrower", {"book_id": 2})
        assert episode.try_call(*call).value in (["Emma", "Kim"], "ADA")


@given(
    junk=st.lists(st.binary(max_size=20).map(lambda data: b"\xff" + data.replace(b"\0", b""))),
    code=st.text(min_size=1),
    ending=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf"]),
)
def test_no_line_hides_another(tmp_path_factory, junk, code, ending, start):
    rows = [{"scenario": name, "full_code": code} for name in ("A b", "c")]
    first, last = (json.dumps(row, ensure_ascii=False).encode() for row in rows)
    path = tmp_path_factory.getbasetemp() / "lines.jsonl"
    path.write_bytes(start + ending.join([first, *junk, last]))
    file = ScenarioFile(path, "scenario", "full_code")
    assert [file.rows(name)[0][1] for name in ("a_B", "c")] == rows
    assert len(file.problems) >= len(junk) and bool(file.problems) == bool(junk)


@given(*[st.dictionaries(st.integers(0, 6), st.none() | st.integers(0, 2))] * 2)
def test_changes_lead_from_one_state_to_the_other(before, after):
    def database(rows):
        connection = sqlite3.connect(":memory:")
        connection.execute('CREATE TABLE "a ""b" (id PRIMARY KEY, v)')
        connection.executemany('INSERT INTO "a ""b" VALUES (?, ?)', rows.items())
        return connection.serialize()

    found = tables.changes(database(before), database(after)).get('a "b')
    assert bool(found) == (before != after)
    for row in found["removed"] if found else ():
        del before[row["id"]]
    for row in [*found["added"], *(pair["after"] for pair in found["changed"])] if found else ():
        before[row["id"]] = row["v"]
    assert before == after


@pytest.mark.parametrize(
    "sql, changed",
    [
        ("UPDATE long SET text = substr(text, 1, 19999) || 'y'", {"long"}),  # An overflow page.
        ("UPDATE many SET n = 0 WHERE n = 1500", {"many"}),
        ("DELETE FROM keyed", {"keyed"}),
        ("ALTER TABLE many ADD COLUMN more DEFAULT 1", {"many"}),
        ("ALTER TABLE keyed RENAME TO other", {"keyed", "other"}),
        ("DROP TABLE long; VACUUM", {"long"}),
    ],
)
def test_changes_are_found_on_whichever_page_they_lie(sql, changed):
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE long AS SELECT ? AS text", ["x" * 20_000])
    connection.execute("CREATE VIRTUAL TABLE dbstat USING fts5(name, pageno, pgsize)")
    connection.execute("CREATE TABLE many (n)")
    connection.executemany("INSERT INTO many VALUES (?)", zip(range(3000)))
    connection.executescript(
        "CREATE TABLE keyed (id PRIMARY KEY) WITHOUT ROWID; INSERT INTO keyed VALUES (1)"
    )
    before = connection.serialize()
    connection.executescript(sql)
    assert tables.changes(before, connection.serialize()).keys() == changed


def test_seed_sql_names_the_failing_line_and_reaches_no_file(tmp_path):
    with pytest.raises(WorldError, match=r"line 4: no such table: b\.\n    INSERT INTO b"):
        seed_from_sql(
            "CREATE TABLE a (x);\nINSERT INTO a VALUES (';\n');\nINSERT INTO b VALUES (1)"
        )
    for sql in (f"ATTACH '{tmp_path}/x' AS x", f"CREATE TABLE a (x); VACUUM INTO '{tmp_path}/x'"):
        with pytest.raises(WorldError, match="cannot reach other files"):
            seed_from_sql(sql)
    assert not list(tmp_path.iterdir())


def test_sql_that_is_not_repeatable_makes_no_new_version(project):
    def save(sql):
        draft = draft_world(Runner(project), "w", BARE, seed=sql, probe=False)
        return project.worlds.save_version(draft.artifact).status

    sql = "CREATE TABLE a AS SELECT random()"
    assert [save(sql), save(sql), save(f"{sql} + 1")] == ["created", "unchanged", "updated"]


def test_a_draft_verifier_takes_its_docstring_and_only_the_arguments_on_offer(runner):
    code = HAS_DUNE.replace(":\n", ':\n    """Add it."""\n', 1)
    draft = draft_verifier(runner, "v", code, world="w", outside={"sqlite3": sqlite3})
    assert (draft.artifact.task, draft.warnings) == ("Add it.", [])
    with pytest.raises(ValueError, match="final_answer"):
        draft_verifier(
            runner, "v", "def verify_task_completion(initial_db_path, answer): 0", world="w"
        )


def test_a_world_ten_times_the_size_of_a_real_one_is_accepted():
    assert len(World(name="w", code=BARE + "# padding\n" * 200_000).code) > 1_840_000
