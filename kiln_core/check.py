"""Find what is wrong with a project by reading its files. No artifact's code runs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from kiln_core.authoring.consequences import listed
from kiln_core.authoring.parsing import parse
from kiln_core.authoring.provenance import libraries_of
from kiln_core.authoring.signatures import uncallable
from kiln_core.authoring.stale_files import changed_files
from kiln_core.calls.unmet import missing_grants, missing_packages
from kiln_core.scoring.needs import needs_of
from kiln_core.store import (
    Ambiguous,
    Artifact,
    CodeScorer,
    CodeTool,
    Collection,
    InvalidArtifact,
    LoadError,
    Project,
)
from kiln_core.store.code_checks import check_code
from kiln_core.store.lookup import Version
from kiln_core.store.names import is_from_later_kiln
from kiln_core.store.reading import MAX_RECORD_BYTES, read_bytes, read_code, read_json
from kiln_core.store.score_types import not_in_kiln
from kiln_core.store.tool_ids import parse_tool_id
from kiln_core.testing.plugin.call_files import required_modules
from kiln_core.testing.run.bundle import is_test_file, own_files
from kiln_sandbox import Grants, installation
from kiln_sandbox.sandbox import NO_GRANTS

Category = Literal[
    "broken", "duplicated", "missing", "ungranted", "ambiguous", "stale", "unsupported", "untested"
]
CATEGORIES: tuple[Category, ...] = get_args(Category)

_MAX_TEST_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Finding:
    category: Category
    path: Path
    message: str
    name: str = ""

    @property
    def is_error(self) -> bool:
        """Whether something cannot be used. The other findings are warnings."""
        return self.category in ("broken", "duplicated", "missing")


@dataclass(frozen=True)
class ProjectCheck:
    findings: list[Finding]
    counts: dict[str, int]
    """How many current artifacts of each kind load."""


def check(project: Project, grants: Grants = NO_GRANTS) -> ProjectCheck:
    """Look at every artifact, task, eval, stored run and server file of a project.

    `grants` are those with which it would be run.
    """
    findings = [*_unusable(project), *_refused_by_kiln(project.path), *_default_judges(project)]
    findings += _uncompilable(project.folder / "conftest.py")
    findings += _shared_names(project)
    unloadable = {finding.path.parent.name.partition(" ")[0] for finding in findings}
    counts, in_use = {}, []
    for collection in project.collections:
        versions = collection.all()
        current = [artifact for artifact in versions if not artifact.is_archived]
        counts[collection.kind] = len(current)
        findings += _halves(collection)
        for artifact in current:
            findings += [*_references(project, artifact, unloadable), *_tests(artifact)]
            findings += [*_signature(artifact), *_scores(artifact), *_files(project, artifact)]
            findings += _needs(project, artifact, grants)
        in_use += current
        if collection in (project.tools, project.scorers):  # Kiln reads no worlds.
            for artifact in versions:
                findings += _pair_refused_by_kiln(artifact)
    if lacking := missing_packages(in_use):
        findings.append(Finding("missing", project.path, lacking))
    ordered = sorted(set(findings), key=lambda f: (CATEGORIES.index(f.category), f.path, f.message))
    return ProjectCheck(ordered, counts)


def _unusable(project: Project) -> Iterator[Finding]:
    problems = [problem for collection in project.collections for problem in collection.problems]
    for problem in *problems, *project.servers.problems:
        category: Category = "duplicated" if problem.duplicate else "broken"
        yield Finding(category, problem.path, problem.cause, problem.name)
    errors: list[LoadError] = []
    for task in project.tasks:
        task.runs(problems=errors)
    yield from (Finding("broken", error.path, error.cause) for error in errors)


def _shared_names(project: Project) -> Iterator[Finding]:
    """Find names that fit several artifacts. A verifier is always reached through its world."""
    sharing: dict[str, dict[tuple[str, str], Version]] = defaultdict(dict)
    for collection in project.tools, project.scorers, project.worlds:
        for version in collection.listing():
            if not version.archived:
                sharing[version.key][collection.kind, version.place.group] = version
    for key, found in sharing.items():
        if len(found) > 1:
            names = (f"the {kind} {v.full_name} ({v.id})" for (kind, _), v in found.items())
            text = (
                f"the name {key} fits {' and '.join(names)}, so it cannot be used alone. "
                "Rename one, or use the longer name or the id."
            )
            yield Finding("ambiguous", max(v.path for v in found.values()), text, key)


def _signature(artifact: Artifact) -> Iterator[Finding]:
    """Find an entry point that does not take what it will be given, as after a hand edit."""
    assert artifact.code_path
    problem = None
    if isinstance(artifact, CodeTool):
        problem = uncallable(artifact.code, artifact.parameters_schema)
    elif isinstance(artifact, CodeScorer):
        problem = needs_of(artifact.code).problem
    if problem:
        yield Finding("broken", artifact.code_path, problem, artifact.key)


def _scores(artifact: Artifact) -> Iterator[Finding]:
    if isinstance(artifact, CodeScorer) and (lacking := not_in_kiln(artifact.scores)):
        assert artifact.code_path
        text = f"the Kiln app has no numbers or labels ({listed(lacking)}), so it cannot run this."
        yield Finding("unsupported", artifact.code_path, text, artifact.key)


def _files(project: Project, artifact: Artifact) -> Iterator[Finding]:
    assert artifact.code_path
    if artifact.files and artifact.kind in ("tool", "scorer"):
        text = "it carries files, which the Kiln app does not give it, so it may fail there."
        yield Finding("unsupported", artifact.code_path, text, artifact.key)
    try:
        changed = changed_files(project, artifact)
    except LoadError as error:
        yield Finding("broken", error.path, error.cause, artifact.key)
        return
    if changed:
        text = f"it carries an older {listed(changed)}. Save it anew with %kiln_update."
        yield Finding("stale", artifact.code_path, text, artifact.key)


def _needs(project: Project, artifact: Artifact, grants: Grants) -> Iterator[Finding]:
    assert artifact.path and artifact.code_path
    if lacking := missing_grants(artifact, grants, project):
        yield Finding("ungranted", artifact.path, lacking, artifact.key)
    if missing_packages([artifact]) or not (libraries := libraries_of(artifact)):
        return
    # Code that Kiln saved, or that was edited by hand, imports what is not on record.
    installed = installation.current()
    absent = {
        m for m in libraries if not (installed.can_warm(m) or installed.editable.places_of(m))
    }
    for module in sorted(absent and absent & required_modules(parse(artifact.code))):
        text = f"it imports {module}, which it does not carry and which is not installed."
        yield Finding("missing", artifact.code_path, text, artifact.key)


def _halves(collection: Collection[Any]) -> Iterator[Finding]:
    """Find code that no listing shows, because its .kiln file is gone."""
    model = collection.model
    for parent in collection.folders():
        for code in parent.glob(f"*/{model.code_file}"):
            if not (record := code.with_name(f"{model.stem}.kiln")).exists():
                yield Finding("broken", record, f"the file is missing, so {code.name} is unused.")


def _references(project: Project, artifact: Artifact, unloadable: set[str]) -> Iterator[Finding]:
    """Find broken or stale allowlist entries. `unloadable` has the ids of broken folders."""
    assert artifact.path
    for id in artifact.tool_allowlist:
        try:
            found = _reference(project, id, unloadable)
        except (LoadError, Ambiguous):
            found = "broken", f"it uses {id}, which cannot be loaded."
        if found:
            yield Finding(found[0], artifact.path, found[1], artifact.key)


def _reference(project: Project, id: str, unloadable: set[str]) -> tuple[Category, str] | None:
    if is_from_later_kiln(id):
        return "unsupported", f"it uses {id}, a kind of tool that kiln-nb cannot call."
    kind, owner, _ = parse_tool_id(id)
    if kind == "mcp":
        server = project.servers.by_id(owner)
        if server is None:
            return "broken", f"it uses {id}, whose server is not in the project."
        if server.is_archived:
            return "stale", f"it uses the server {server.name}, which is archived."
    elif kind == "code":
        tool = project.tools.by_id(owner)
        if tool is None:
            if owner in unloadable:
                return "broken", f"it uses {id}, which cannot be loaded."
            return "broken", f"it uses {id}, which is not in the project."
        if tool.is_archived and (current := project.tools.current(tool)):
            return "stale", (
                f"it uses version {tool.id} of {tool.key}, and {current.id} is current. "
                f"Update it with %kiln_update {tool.key}."
            )
        if tool.is_archived:
            return "stale", f"it uses {tool.key}, which is archived."
    return None


def _tests(artifact: Artifact) -> Iterator[Finding]:
    assert artifact.code_path
    own = list(own_files(artifact))
    if not any(is_test_file(file.name) for file in own):
        advice = f"it has no tests. Write some with %%kiln_test {artifact.key} --save."
        yield Finding("untested", artifact.code_path, advice, artifact.key)
    for file in own:
        if is_test_file(file.name) or file.name == "conftest.py":
            yield from _uncompilable(file, artifact.key)


def _uncompilable(file: Path, name: str = "") -> Iterator[Finding]:
    if file.exists():
        try:
            check_code(read_code(file, _MAX_TEST_BYTES), file.name, None, _MAX_TEST_BYTES)
        except LoadError as error:
            yield Finding("broken", file, error.cause, name)
        except InvalidArtifact as error:
            yield Finding("broken", file, str(error), name)


def _default_judges(project: Project) -> Iterator[Finding]:
    archived = {scorer.id: scorer for scorer in project.scorers.listing() if scorer.archived}
    for task in project.tasks:
        assert task.path
        yield from _refused_by_kiln(task.path)
        for eval in task.evals:
            assert eval.path
            yield from _refused_by_kiln(eval.path)
            if scorer := archived.get(eval.current_config_id or ""):
                text = f"its default judge is an archived version of {scorer.key}, {scorer.id}."
                yield Finding("stale", eval.path, text, eval.name)


def _pair_refused_by_kiln(artifact: Artifact) -> Iterator[Finding]:
    assert artifact.path and artifact.code_path
    yield from _refused_by_kiln(artifact.path, artifact.key)
    if artifact.code_path.exists():
        yield from _refused_by_kiln(artifact.code_path, artifact.key)
    stored = read_json(artifact.path)
    if stored["name"] != artifact.name:
        text = f'Kiln cannot open it. Write its "name" decomposed, as {json.dumps(artifact.name)}.'
        yield Finding("broken", artifact.path, text, artifact.key)
    if stored.get("id") is None:
        text = f'it has no "id", so Kiln invents a new one each time. Add "id": "{artifact.id}".'
        yield Finding("broken", artifact.path, text, artifact.key)


def _refused_by_kiln(path: Path, name: str = "") -> Iterator[Finding]:
    """Find a file that is not plain UTF-8. We read it, but in Kiln it hides all those beside it."""
    try:
        start = read_bytes(path, MAX_RECORD_BYTES)[:4]
    except LoadError as error:
        yield Finding("broken", path, error.cause, name)
        return
    if json.detect_encoding(start) != "utf-8":
        text = "Kiln cannot open it. Save it again as UTF-8 without a byte order mark (BOM)."
        yield Finding("broken", path, text, name)
