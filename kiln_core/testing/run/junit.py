"""Write test results as JUnit XML. This runs outside the sandbox, which may not write the file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from kiln_core.testing.run.results import Case, TestRun

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "xfailed": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_junit(
    runs: Iterable[TestRun], path: str | os.PathLike[str], broken: Iterable[str] = ()
) -> None:
    """Write a suite for each artifact, and one for what is `broken` and so could not be tested."""
    root = Element("testsuites", name="kiln-nb")
    for run in runs:
        unfinished = [Case("", "pytest", "error", detail=run.problem)] if run.problem else []
        name = ".".join((run.artifact.kind, *run.artifact.scope, run.artifact.key))
        _add_suite(root, name, run.cases + unfinished, run.seconds)
    if unloaded := [Case("", "load", "error", detail=problem) for problem in broken]:
        _add_suite(root, "project", unloaded, 0.0)
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    xml = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    file.write_text(f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n', "utf-8")


def _add_suite(root: Element, name: str, cases: list[Case], seconds: float) -> None:
    tags = [_TAGS.get(case.outcome) for case in cases]
    suite = SubElement(root, "testsuite", name=name, tests=str(len(cases)), time=f"{seconds:.3f}")
    for attribute, counted in ("failures", "failure"), ("errors", "error"), ("skipped", "skipped"):
        suite.set(attribute, str(tags.count(counted)))
    for case, tag in zip(cases, tags, strict=True):
        group = f"{name}.{case.file.removesuffix('.py')}".rstrip(".")
        test = SubElement(suite, "testcase", classname=group, name=case.name)
        test.set("time", f"{case.seconds:.3f}")
        if tag:
            lines = case.detail.splitlines() or [""]
            message = next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])
            SubElement(test, tag, message=message).text = case.detail
        if case.printed:
            SubElement(test, "system-out").text = case.printed
