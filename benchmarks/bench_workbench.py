"""The workbench, in real JupyterLab in Chromium, on loopback.

Times are taken inside the page, from the click or command to the frame after the one in which the
change is in the document, so they include the kernel, the messages and the drawing. The project
holds 1,000 saved tools, and `%kiln_project` has opened it. The first `%kiln` of a kernel also
imports ipywidgets and loads its front end. Each Run has a new argument.
The project then grows to 10,000 tools, by copying folders. The scorer is an exact match,
on made-up rows in a JSON Lines file.
"""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from kiln_core import CodeTool, Project
from tests.nb.widgets.lab import PANEL, Notebook, running_lab

TOOLS = 1000
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
LARGE = '%%kiln_tool large\ndef run(text: str):\n "Repeat it."\n return text * 10_000_000'
SCORER = (
    "%%kiln_scorer exact\n"
    "def score(output, reference_data): return output == reference_data['answer']"
)
TIMER = """async () => {{
    const all = (selector) => [...document.querySelectorAll(selector)];
    const type = (control, text) => {{
        control.value = text;
        control.dispatchEvent(new Event("input", {{bubbles: true}}));
    }};
    const before = all(".kf");
    const done = new Promise((resolve) => {{
        const observer = new MutationObserver(() => {{
            if ({until}) observer.disconnect(), requestAnimationFrame(() => setTimeout(resolve));
        }});
        observer.observe(document.body, {{subtree: true, childList: true, characterData: true}});
    }});
    const started = performance.now();
    {act};
    await done;
    return (performance.now() - started) / 1000;
}}"""


def timed(notebook: Notebook, act: str, until: str) -> float:
    notebook.page.wait_for_timeout(100)
    return float(notebook.page.evaluate(TIMER.format(act=act, until=until)))


def cell_times(notebook: Notebook, source: str, count: int) -> list[float]:
    notebook.clear()
    notebook.add(source)
    notebook.page.evaluate(f"{PANEL}.content.activeCellIndex = 1")
    act = "jupyterapp.commands.execute('notebook:run-cell')"
    until = "all('.kf').some((form) => !before.includes(form) && form.firstChild)"
    return [timed(notebook, act, until) for _ in range(count)]


def search_time(notebook: Notebook) -> float:
    return statistics.median(
        timed(
            notebook,
            f"type(all('.kf [name=search]')[0], 'tool_{number}')",
            f"all('.kf-entry button')[0].textContent === 'tool_{number}'",
        )
        for number in range(990, 1000)
    )


def larger(notebook: Notebook, project: Project) -> Iterator[Figure]:
    notebook.run(LARGE)
    cell_times(notebook, "large", 1)
    act = "type(all('.kf textarea')[0], 'a'); all('.kf-primary')[0].click()"
    seconds = timed(notebook, act, "all('.kf [aria-label=Result]').length")
    yield Figure("Run, with a result of 10 MB", seconds)

    notebook.run(SCORER)
    cell_times(notebook, "exact", 1)
    timed(notebook, "all('.kf [data-arg=dataset]')[0].click()", "all('.kf [name=dataset]').length")
    for count in (1, 10_000, 100_000):
        rows = (json.dumps({"output": str(n % 3), "answer": "1"}) for n in range(count))
        (project.folder.parent / "rows.jsonl").write_text("\n".join(rows))
        act = "type(all('.kf [name=dataset]')[0], 'rows.jsonl'); all('.kf-primary')[0].click()"
        until = f"all('.kf [aria-label=Report]')[0]?.textContent.includes('{count:,} row')"
        seconds = timed(notebook, act, until)
        if count > 1:  # The first imports what scoring needs.
            yield Figure(f"scoring {count:,} rows from the form, to the report", seconds)

    model = project.tools["tool_0"]
    for number in range(TOOLS, 10 * TOOLS):
        (folder := model.folder.with_name(str(number))).mkdir()
        own = {"id": str(number), "name": f"Tool {number}", "tool_function_name": f"tool_{number}"}
        (folder / model.path.name).write_text(json.dumps(json.loads(model.path.read_text()) | own))
        (folder / "tool.py").write_text(f"{model.code}# {number}\n")
    notebook.run("%kiln_project many")
    yield Figure("`%kiln` with 10,000 tools", cell_times(notebook, "%kiln", 1)[0])
    yield Figure("search among them", search_time(notebook))


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        project = Project.open(lab.root / "many", create=True)
        for number in range(TOOLS):
            tool = CodeTool(
                name=f"Tool {number}",
                tool_function_name=f"tool_{number}",
                tool_description=f"Echo a text, for the {number}th time.",
                parameters_schema=SCHEMA,
                code=f"def run(text):\n    return text  # {number}\n",
            )
            project.tools.save(tool)
        notebook = lab.notebook()
        notebook.run("%kiln_project many")

        first, *later = cell_times(notebook, "%kiln", 6)
        yield Figure("`%kiln` with 1,000 tools, first in a kernel", first, target="1 s")
        yield Figure("`%kiln` with 1,000 tools, again", statistics.median(later), target="1 s")
        yield Figure("search among them, from a key to the list", search_time(notebook))

        pages = cell_times(notebook, "tool_1", 6)
        yield Figure("a bound name, from running its cell to its page", statistics.median(pages))
        runs = [
            timed(
                notebook,
                f"type(all('.kf textarea')[0], 'run {number}.'); all('.kf-primary')[0].click()",
                f"all('.kf [aria-label=Result]')[0]?.textContent.includes('run {number}.')",
            )
            for number in range(31)
        ]
        yield Figure("Run, from the click to the result", statistics.median(runs), target="100 ms")
        yield Figure("the same, the first call in a kernel", runs[0])
        yield from larger(notebook, project)
