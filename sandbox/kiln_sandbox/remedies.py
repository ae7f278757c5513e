"""The way out of a refusal, as data that each interface can offer in its own way."""

from dataclasses import dataclass
from typing import Literal

Action = Literal[
    "net", "read", "write", "env", "use", "scores", "trust", "server", "replace", "merge"
]


@dataclass(frozen=True, slots=True)
class Remedy:
    """Something that the user can do about an error, such as letting code read the path `target`.

    `advice` words it as a flag, for cells and the command line, and is part of the error's text.
    A form takes those words out, and shows a button.
    """

    action: Action
    advice: str
    target: str = ""
