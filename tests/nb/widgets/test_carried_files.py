from pathlib import Path

CODE = """import datetime, rates
def run(day: datetime.date):
    return open("prices.csv").read() * rates.RATE + str(day.year)
"""


def test_a_form_carries_the_files_that_are_picked_and_converts_types(bench, project):
    for name, text in {"prices.csv": "a", "rates.py": "RATE = 2", ".env": "A=1"}.items():
        Path(name).write_text(text)
    form = bench.open("New tool").fill({"Name": "quote", "Description": "Quote."})
    form.click("Next: write the code").fill({"Code": CODE})
    form.fill({"File or folder": ".env"}).click("Carry it")
    assert "looks like a secret" in form.error("File or folder")
    form.fill({"File or folder": "prices.csv"}).click("Carry it")
    assert "`day` would arrive as plain JSON" in form.text
    form.click("Follow the code", "Save")
    assert list(project.tools["quote"].files) == ["prices.csv", "rates.py"]
    assert bench.run("quote(day='2027-03-01')") == "aa2027"

    Path("prices.csv").write_text("b")
    form.click("Edit").fill({"Code": form.value("Code").replace("year", "month")}).click("Save")
    assert bench.run("quote(day='2027-03-01')") == "aa3"
    form.click("Edit", "Stop carrying prices.csv", "Save")
    assert list(project.tools["quote"].files) == ["rates.py"]


def test_a_file_with_a_comma_in_its_name_is_carried_and_edited(bench, project, tmp_path):
    for name in ("a.txt", "b.txt", "fares, 2027.csv"):
        (tmp_path / name).write_text(name)
    flags = "--save --with a.txt, b.txt --with 'fares, 2027.csv'"
    bench.run(f"%%kiln_tool fare {flags}\ndef run():\n    'Give a fare.'")
    first = project.tools["fare"]
    assert list(first.files) == ["a.txt", "b.txt", "fares, 2027.csv"]
    (tmp_path / "fares, 2027.csv").unlink()  # As in a clone.
    bench.run(bench.session.bound(first).cell())
    assert project.tools["fare"].id == first.id
