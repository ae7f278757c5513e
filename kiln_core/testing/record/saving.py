"""Write tests beside a saved artifact, losing none that are there."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from copy import copy
from itertools import count
from pathlib import Path

from kiln_core.authoring.parsing import parse, undefined_names
from kiln_core.base.errors import KilnError
from kiln_core.runner import Runner
from kiln_core.store import Artifact
from kiln_core.store.reading import read_code
from kiln_core.testing.run.bundle import is_test_file

RECORDED_FILE = "test_recorded.py"
MOST_BYTES = 16 * 2**20


def saved_version(runner: Runner, artifact: Artifact) -> Artifact:
    """Return the saved version that behaves as this artifact does, or raise if there is none."""
    if runner.project is None:
        raise KilnError("No project is open to save tests in. Run `%kiln_project FOLDER` first.")
    if artifact.path:
        return artifact
    collection, key = runner.project.collection(artifact.kind), artifact.key
    saved: Artifact | None = collection.get("/".join((*artifact.scope, key)))
    if saved is None:
        raise KilnError(
            f"{key} is a draft, and tests are saved beside it. Run its cell with --save."
        )
    if runner.catalog.pin(artifact).behaviour() != saved.behaviour():
        raise KilnError(
            f"The draft of {key} differs from its saved version, so these tests would be saved "
            "beside code that they did not test. Run its cell with --save first."
        )
    return saved


def check_save(
    runner: Runner, artifact: Artifact, code: str, file: str | None = None, replace: bool = False
) -> tuple[Artifact, str]:
    """Raise what `save_tests` would, or else return the saved version and the file's name."""
    saved = saved_version(runner, artifact)
    name = _file_name(file or f"test_{saved.kind}.py")
    tests = set(_tests_in(_parse(code, name)))
    if unknown := sorted(undefined_names(code).keys() - {"__file__"}):
        raise KilnError(
            f"Nothing was saved: {name} has to stand alone, and it uses {', '.join(unknown)} "
            "from outside. Import or define what it needs in the cell."
        )
    if not replace:
        try:
            lost = [
                test for test in _tests_in(_parse(_read(saved, name), name)) if test not in tests
            ]
        except KilnError as error:
            raise KilnError(f"{error} --replace (replace=True) overwrites that file.") from None
        if lost:
            raise KilnError(
                f"Nothing was saved: that would remove {', '.join(lost)} from {name}. Use "
                "--replace (replace=True) to do so, or --file NAME to save beside it."
            )
    return saved, name


def save_tests(
    runner: Runner, artifact: Artifact, code: str, file: str | None = None, replace: bool = False
) -> Path:
    """Write `code` as test_tool.py (or test_scorer.py, and so on), or as `file`."""
    return _write(runner, *check_save(runner, artifact, code, file, replace), code)


def append_test(runner: Runner, artifact: Artifact, code: str, file: str | None = None) -> Path:
    """Add a test to a saved file, under a free name, unless the same test is there already.

    The default file is one that no cell writes, so that running a notebook again keeps the test.
    """
    saved, name = saved_version(runner, artifact), _file_name(file or RECORDED_FILE)
    return _write(runner, saved, name, appended(_read(saved, name), code, name))


def appended(old: str, code: str, name: str = "the test file") -> str:
    """Return a file's text with a test added at its end, and that test's imports among its own."""
    present = _parse(old, name).body
    *imports, test = _parse(code, "the new test").body or [ast.Pass()]
    if not isinstance(test, ast.FunctionDef | ast.AsyncFunctionDef):
        raise KilnError("A test to append is one function, after any imports.")
    test = copy(test)  # It may be renamed, and the tree is shared.
    taken = {getattr(node, "name", "") for node in present}
    dumps, wanted = set(map(ast.dump, present)), test.name
    for number in count(2):
        if ast.dump(test) in dumps:
            return old
        if test.name not in taken:
            break
        test.name = f"{wanted}_{number}"
    start = min(node.lineno for node in (test, *test.decorator_list))
    function = code.split("\n", start - 1)[-1].replace(f"def {wanted}(", f"def {test.name}(", 1)
    needed = "".join(f"{ast.unparse(n)}\n" for n in imports if ast.dump(n) not in dumps)
    lines = re.findall(r".*\n", old.replace("\r\n", "\n").rstrip() + "\n") if old.strip() else []
    last = max((n.end_lineno or 0 for n in _opening(present)), default=0)
    gap = "\n\n" if needed and not last else ""
    head = "".join([*lines[:last], needed, gap, *lines[last:]])
    text = f"{head.rstrip()}\n\n\n{function}".lstrip("\n")
    return text.replace("\n", "\r\n") if "\r\n" in old else text


def _opening(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a file's docstring and first imports."""
    for node in statements:
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr):
            return
        yield node


def _tests_in(node: ast.AST, within: str = "") -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield from _tests_in(child, f"{within}{child.name}::")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            if child.name.startswith("test"):
                yield within + child.name
        elif not isinstance(child, ast.expr):
            yield from _tests_in(child, within)


def _file_name(given: str) -> str:
    stem = given.removesuffix(".py")
    if not re.fullmatch(r"[\w-]{1,100}", stem):
        raise KilnError(f"{given!r} cannot name a test file. Try one such as test_edges.py.")
    return f"{stem}.py" if is_test_file(f"{stem}.py") else f"test_{stem}.py"


def _parse(code: str, name: str) -> ast.Module:
    try:
        return parse(code)
    except (SyntaxError, ValueError) as error:
        raise KilnError(f"Nothing was saved: {name} is not valid Python: {error}.") from None


def _read(saved: Artifact, name: str) -> str:
    assert saved.folder is not None
    path = saved.folder / name
    return read_code(path, MOST_BYTES) if path.exists() else ""


def _write(runner: Runner, saved: Artifact, name: str, text: str) -> Path:
    assert runner.project is not None
    return runner.project.collection(saved.kind).save_file(saved, name, text)
