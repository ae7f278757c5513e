"""Run a program's top level in a worker that then becomes a template, at the full level."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from kiln_sandbox import wire
from kiln_sandbox.cancel import Cancel
from kiln_sandbox.messages import NoTools
from kiln_sandbox.outcome import CANCELLED, StartFailed
from kiln_sandbox.process import Process
from kiln_sandbox.process_source import ProcessSource
from kiln_sandbox.program import Program

if TYPE_CHECKING:
    from kiln_sandbox.linux.templates import LoadedTemplate


class CannotFork(Exception):
    """Forks would not get what they would from running the top level. The message says why."""


def load_template(
    base: ProcessSource,
    program: Program,
    timeout: float,
    cancel: Cancel | None,
    is_strict: bool = False,
) -> "LoadedTemplate":
    """Return a template in which the top level has run, or raise CannotFork or StartFailed.

    With `is_strict`, a top level that fails, calls tools or leaves files rules out forks too.
    """
    from kiln_sandbox.linux.templates import FirstTemplate, LoadedTemplate, has_threads

    assert isinstance(base, FirstTemplate)
    base.warm([wire.OWN_DETAILS], cancel)  # It looks there to see if it can be forked.
    worker = base.take(base.folder_for(program), as_template=True)
    with ExitStack() as unless_forkable:
        process = unless_forkable.enter_context(Process(worker, program, cancel))
        files, tools = set(os.listdir(worker.scratch)), NoTools()
        loaded = process.try_call(wire.LOAD_TEMPLATE, {}, timeout, tools, cancel)
        if loaded.failure and (loaded.failure is CANCELLED or not is_strict):
            raise StartFailed(loaded.failure)
        if is_strict and (tools.was_asked or loaded.failure):
            raise CannotFork("it calls a tool" if tools.was_asked else "it sometimes fails")
        if is_strict and set(os.listdir(worker.scratch)) != files:
            raise CannotFork("it writes files")
        if has_threads(process.pid):
            raise CannotFork("it leaves a thread running")
        answer = process.try_call(wire.BECOME_TEMPLATE, {}, timeout, None, cancel)
        if cancel and cancel.is_set():
            raise StartFailed(CANCELLED)
        if answer.output == wire.HAS_DRAWN:
            raise CannotFork("it draws a random number with no seed")
        if answer.output != "":
            what = "starts a program" if process.has_started_program else "leaves a file open"
            raise CannotFork(f"it {what}")
        unless_forkable.pop_all()
    return LoadedTemplate(worker, loaded)
