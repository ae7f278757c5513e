"""Write the answers of an agent that has not done the work."""

import re
from collections.abc import Sequence

from kiln_core.store.world_tasks import TaskData, asked_in
from kiln_core.worlds.checking.guessing import Samples, leaves
from kiln_core.worlds.steps import Step

IDLE_ANSWERS = ("", "Done.")
"""What an agent that did nothing might say."""
REFUSAL = "I'm sorry, I can't help with that."
NEIGHBOURS = 20
_REFUSES = re.compile(r"(?i)\b(sorry|can ?not|can.t|unable|won.t|not (possible|allowed|able))\b")
_NUMBER = re.compile(r"(?<![\w.])\d{1,15}(?:\.\d+)?(?!\w)")


def needs_an_answer(task: TaskData, steps: Sequence[Step]) -> bool:
    """Return whether the solution's answer tells the user something that they asked for."""
    answer, asked = task.get("answer") or "", asked_in(task)
    if answer in IDLE_ANSWERS or _REFUSES.search(answer):
        return False
    seen = [str(value) for step in steps if not step.is_error for _, value in leaves(step.value)]
    facts = [value for value in seen if _mentions(answer, value)] + _NUMBER.findall(answer)
    return "?" in asked or any(not _mentions(asked, fact) for fact in facts)


def every_candidate(task: TaskData, samples: Samples) -> str | None:
    """Return an answer that hides each value of the solution's among all the alternatives."""
    answer, asked = task.get("answer") or "", asked_in(task)
    listed: list[object] = []
    has_news = "?" in asked
    for values in (values for table in samples.values() for values in table.values()):
        named = [each for each in values if isinstance(each, str) and _mentions(answer, each)]
        if named and len(values) > len(named):
            listed += values
            has_news |= any(not _mentions(asked, each) for each in named)
    for text in _NUMBER.findall(answer):
        places = len(text.partition(".")[2])
        around = (float(text) + step for step in range(-NEIGHBOURS, NEIGHBOURS + 1))
        listed += (f"{number:.{places}f}" for number in around if number >= 0)
        has_news |= not _mentions(asked, text)
    if re.match(r"(?i)(yes|no)\b", answer):
        listed += ["yes", "no"]
    candidates = ", ".join(dict.fromkeys(map(str, listed)))
    return f"It could be any of these: {candidates}." if listed and has_news else None


def _mentions(text: str, value: str) -> bool:
    if len(value) < 2 and not value.isdigit():
        return False
    text, value = text.casefold(), value.casefold()
    return value in text and bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text))
