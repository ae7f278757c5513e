"""A verifier's decision on one episode."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kiln_core.base.errors import KilnError
from kiln_core.store import Verifier
from kiln_core.views.blocks import Block, Card, Note, Text
from kiln_core.views.view import View
from kiln_core.worlds.programs import as_authored, verifier_program
from kiln_core.worlds.shown import OUTPUT_CHARS, TRACEBACK_CHARS, badge, brief, returned_block
from kiln_sandbox import Cancel, Failure
from kiln_sandbox.messages import WithFiles
from kiln_sandbox.secrets import mask

if TYPE_CHECKING:
    from kiln_core.calls.engine import Engine

_MEANT_AS_COMPLETE = {"complete", "completed", "success", "pass", "passed"}
_OWN_FRAME = re.compile(r'File "<verifier [^"]*>", line \d+, in (\S+)')


@dataclass(repr=False)
class Verdict(View):
    """`result` is what the verifier returned. A verifier that failed has a `failure` instead."""

    verifier: Verifier
    final_answer: str
    result: Any = None
    failure: Failure | None = None
    stdout: str = ""
    after_steps: int = 0
    """How many calls the episode had made."""
    refusals: tuple[str, ...] = ()
    """What the sandbox refused the verifier, even if it carried on."""
    editable_imports: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        return isinstance(self.result, dict) and self.result.get("result") == "complete"

    def __bool__(self) -> bool:
        return self.complete

    @property
    def reward(self) -> float:
        return float(self.complete)

    @property
    def status(self) -> str:
        """ "success" whenever the verifier returned, whatever it decided; otherwise "error"."""
        return "error" if self.failure else "success"

    @property
    def failed_to_start(self) -> bool:
        """Whether it raised before its function began, and so would on any database."""
        if self.failure is None or self.failure.kind != "exception":
            return False
        return _OWN_FRAME.findall(self.failure.traceback)[:1] in ([], ["<module>"])

    @property
    def label(self) -> str:
        if self.failure:
            return "verifier failed"
        return "complete" if self.complete else "not complete"

    def blocks(self) -> Iterator[Block]:
        body: list[Block] = [Text("", self.stdout, "muted", OUTPUT_CHARS)] if self.stdout else []
        if self.failure:
            body.append(Text("", self.failure.traceback, "bad", TRACEBACK_CHARS))
        elif warning := self.warning:
            body.append(Note(warning, "warning"))
        else:
            body.append(returned_block(self.result))
        if not self.failure:
            body += [Note(refusal, "warning") for refusal in self.refusals]
        yield Card(self.verifier.key, [badge(self.label)], brief(self.verifier.task, 300), body)

    @property
    def warning(self) -> str | None:
        said = self.result.get("result") if isinstance(self.result, dict) else None
        is_refusal = isinstance(said, str) and said.strip().lower() not in _MEANT_AS_COMPLETE
        if self.failure or self.complete or is_refusal:
            return None
        return (
            f"{self.verifier.key} returned {brief(self.result, 60)}, which never counts as done. "
            'Return {"result": "complete"} or {"result": "others"}.'
        )

    def info(self) -> dict[str, Any]:
        """As a reward's `info`."""
        if self.failure is None:
            return {"status": "success", "verification_result": self.result}
        return {
            "status": "error",
            "error": self.failure.message,
            "error_type": self.failure.type,
            "error_kind": self.failure.kind,
            "traceback": self.failure.traceback,
        }

    def __repr__(self) -> str:
        detail = self.failure.traceback if self.failure else self.warning or brief(self.result)
        return mask(f"{self.verifier.key}: {self.label}\n{detail}")


def verify(
    runner: "Engine",
    verifier: Verifier,
    initial: bytes,
    final: bytes,
    final_answer: str | None = "",
    cancel: Cancel | None = None,
    reuse: bool = False,
) -> Verdict:
    """Run a verifier in the sandbox, on its own copies of the two databases."""
    if not isinstance(final_answer, str | None):
        raise KilnError(f"The final answer is text, not {type(final_answer).__name__}.")
    answer = str(final_answer or "")
    arguments = WithFiles({"final_answer": answer}, {"initial.db": initial, "final.db": final})
    program, reuse = verifier_program(verifier), reuse or verifier.reuse
    ran = runner.run(
        verifier, arguments, entry="verify", program=program, reuse=reuse, cancel=cancel
    )
    result = ran.value.get("result") if isinstance(ran.value, dict) else None
    failure = ran.failure and as_authored(ran.failure)
    return Verdict(
        verifier,
        answer,
        result,
        failure,
        ran.stdout + ran.stderr,
        refusals=ran.refusals,
        editable_imports=ran.editable_imports,
    )
