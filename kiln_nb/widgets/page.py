"""What every page shares: typed values, errors beside their fields, and work that can be stopped.

A page is plain Python and a template. A button with the action "save" calls `on_save`; one with
"run.start" calls `on_start` of the page's part "run".
"""

from __future__ import annotations

import os
import re
import threading
import traceback
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol
from uuid import uuid4

from kiln_core.base.errors import KilnError
from kiln_core.store.reading import stamp
from kiln_core.views import markup
from kiln_nb.display.card_builder import CardBuilder, Tone
from kiln_nb.session.unsaved import folder_of
from kiln_sandbox import Cancel, Grants, secrets
from kiln_sandbox.outcome import SandboxError

if TYPE_CHECKING:
    from kiln_core.store import Artifact
    from kiln_nb.session import Session
    from kiln_nb.session.unsaved import UnsavedText
    from kiln_sandbox.remedies import Remedy

TEMPLATES = "kiln_nb.widgets/templates/"
KERNEL_ID = uuid4().hex
SHOWN_PRINTED_CHARS = 10_000
#: Held while any page changes or is drawn: messages, jobs and saves arrive on different threads.
lock = threading.RLock()


class FieldError(KilnError):
    """What is wrong with one field of a form."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Button(NamedTuple):
    """A button of a notice, and what a click on it does."""

    label: str
    do: Callable[[], object]
    is_dangerous: bool = False


class Notice(NamedTuple):
    """Words for the whole page, perhaps with buttons that act on them and a diff to read first."""

    text: str
    tone: Tone = "good"
    buttons: Sequence[Button] = ()
    diff: str = ""
    id: str = ""
    """What the notice is about, if its buttons mean the same however its words change."""

    def token(self, button: Button) -> str:
        """Identify a button by all that was shown with it, so that it answers no later question."""
        return str(zlib.crc32(ascii((self.id or (self.text, self.diff), button.label)).encode()))


@dataclass
class PageJob:
    """Slow work that a page is doing on a thread."""

    name: str
    cancel: Cancel = field(default_factory=Cancel)
    drawn: threading.Event = field(default_factory=threading.Event)
    printed: str = ""
    """The end of what its call has printed so far."""
    printed_when_drawn: str = ""


class Frame(Protocol):
    """What shows a page, and leads to the others. Each `open_` method returns the page it opens."""

    session: Session
    page: Page

    def draw(self) -> None: ...
    def show(self, page: Page) -> Page: ...
    def open_home(self) -> Page: ...
    def open_artifact(self, artifact: Artifact, pinned: bool = False) -> Page: ...
    def open_form(self, kind: str, edited: Sequence[Artifact] = (), copy: bool = False) -> Page: ...
    def open_unsaved(self, text: UnsavedText) -> Page: ...
    def open_servers(self, back: Page | None = None) -> Page: ...
    def insert_cell(self, text: str) -> bool: ...
    def close(self) -> None: ...


def _unmasked(new: Any, old: Any) -> Any:
    """Put back the secrets of a field's old text, which the browser was sent only as masks."""
    if isinstance(new, str) and isinstance(old, str) and "***" in new:
        for start, end, name in secrets.find(old):
            new = new.replace(f"***{name}***", old[start:end])
    return new


class Page:
    """One screen of the workbench. It needs no browser: `handle` takes input, and `html` draws."""

    template: ClassVar[str]
    #: The actions that need not wait for a job to end.
    always_allowed = ("stop", "tab", "home", "close")

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.id = f"kf-{uuid4().hex[:12]}"
        self.values: dict[str, Any] = defaultdict(str)
        self.errors: dict[str, str] = {}
        #: What came of the last action. The next one clears them.
        self.notices: list[Notice] = []
        #: The objects, by name, that take the actions written "name.action".
        self.parts: dict[str, Any] = {}
        self.job: PageJob | None = None
        self.tab = ""
        #: The field that takes the keyboard when this changes, or when the page opens.
        self.focus = ""
        self._seen: object = None

    @property
    def session(self) -> Session:
        return self.frame.session

    @property
    def is_shown(self) -> bool:
        return self.frame.page is self

    def html(self) -> str:
        """Draw the page. If that fails, the bare frame still says why, and offers the way back."""
        with self.reporting():
            return str(markup.render_file(TEMPLATES + self.template, page=self, bare=False))
        return str(markup.render_file(TEMPLATES + "page.html", page=self, bare=True))

    def static(self) -> CardBuilder:
        """Return what a notebook shows in the page's place when there is no kernel."""
        return CardBuilder("kiln-nb", notes=["Run this cell to use the form."])

    def marks(self) -> dict[str, str]:
        """Return what the browser needs to hand a later kernel the text that this one missed."""
        project = folder_of(self.session.project)
        return {"kernel": KERNEL_ID, "project": str(zlib.crc32(os.fsencode(project)))}

    def banners(self) -> Iterator[Notice]:
        """Yield the notices that stand for as long as what they say is true."""
        yield from ()

    def offers(self) -> Iterator[Notice]:
        """Yield every notice whose buttons may be clicked now."""
        yield from self.notices
        yield from self.banners()

    # Staying true

    def watched(self) -> Iterator[Path]:
        """Yield the files and folders whose changes the page has to follow."""
        if project := self.session.project:
            yield project.folder  # Every save by kiln-nb passes through it, in any kernel.

    def sources(self) -> object:
        """Return a value that is quick to get, and differs whenever the page may be out of date."""
        session = self.session
        stamps = [stamp(str(path)) for path in self.watched()]
        return session.runner, list(session.defined.values()), stamps

    def catch_up(self) -> bool:
        """Follow whatever has changed outside the page. Return whether to draw it again."""
        has_printed = self.job is not None and self.job.printed != self.job.printed_when_drawn
        if self.job:
            self.job.printed_when_drawn = self.job.printed
        with self.reporting():
            if (sources := self.sources()) == self._seen:
                return has_printed
            self._seen = sources
            self.reload()
        return True

    def reload(self) -> None:
        """Read again what the page shows of the project and the notebook."""

    # Input

    def handle(self, edits: dict[str, Any], action: str = "", arg: str = "") -> None:
        """Take what was typed, and then do the action, on the project as it is now."""
        self.values |= {name: _unmasked(new, self.values[name]) for name, new in edits.items()}
        for name in edits:
            self.errors.pop(name, None)
            with self.reporting():
                self.edited(name)
        if action and (not self.job or action in self.always_allowed):
            earlier = list(self.notices)
            self.catch_up()
            if self.is_shown:
                with self.reporting():
                    act = self._action(action, arg)
                    if action != "tab":
                        self.errors = {}
                        self.notices = [each for each in self.notices if each not in earlier]
                    act()
        self.settle()

    def _action(self, action: str, arg: str) -> Callable[[], object]:
        if action == "choose":
            buttons = {n.token(button): button.do for n in self.offers() for button in n.buttons}
            return buttons.get(arg, self._too_late)
        part, _, name = action.rpartition(".")
        method = getattr(self.parts[part] if part else self, f"on_{name}")
        return lambda: method(arg) if arg else method()

    def _too_late(self) -> None:
        self.tell("Nothing was done, since things have changed since that was asked.", "warn")

    def edited(self, name: str) -> None:
        """React to a new value in one field."""

    def settle(self) -> None:
        """React to the end of a message or a job, which may have changed the page's values."""

    def take_over(self, before: Page) -> None:
        """Carry on with what was typed and found on another page of the same artifact."""

    def leave(self) -> None:
        """Stop whatever the page is running, since it is no longer shown."""
        self.on_stop()

    def start(self, name: str, work: Callable[[Cancel], Callable[[], object] | None]) -> None:
        """Do slow work on a thread. What it returns is called afterwards, under the lock."""
        job = self.job = PageJob(name)

        def run() -> None:
            finish = None
            with self.reporting():
                finish = work(job.cancel)
            with lock:
                self.job = None
                with self.reporting():
                    if finish:
                        finish()
                self.settle()
                self.frame.draw()
            job.drawn.set()

        threading.Thread(target=run, name="kiln-form", daemon=True).start()

    def show_printed(self, stream: str, text: str) -> None:
        """Show more of what the job's call is printing."""
        if job := self.job:
            job.printed = (job.printed + text)[-SHOWN_PRINTED_CHARS:]

    # Errors and notices

    @contextmanager
    def reporting(self, field: str | None = None) -> Iterator[None]:
        """Show any error in the form: raised from a widget, it would reach only a hidden log."""
        try:
            yield
        except (KilnError, SandboxError, OSError) as error:
            with lock:
                self.report(error, field or getattr(error, "field", None))
        except Exception:
            with lock:
                self.tell(f"kiln-nb itself failed.\n{traceback.format_exc()}", "bad")

    def report(self, error: Exception, field: str | None) -> None:
        """Show an error: with buttons if it has a remedy, or else beside its field."""
        remedy = getattr(error, "remedy", None)
        if remedy and (buttons := self.buttons_for(remedy)):
            self.tell(str(error).replace(remedy.advice, "").strip(), "warn", *buttons)
        elif field and self.bring_up(field):
            message = str(error).removeprefix(f"{field}: ")  # It is shown beside that field.
            self.errors[field] = re.sub("^(the|it) ", lambda word: word[0].title(), message)
        else:
            self.tell(str(error), "bad")

    def buttons_for(self, remedy: Remedy, artifact: Artifact | None = None) -> list[Button]:
        """Return the buttons that carry out a remedy for an artifact, if this page can."""
        return []

    def grant(self, artifact: Artifact, grants: Grants) -> None:
        """Grant an artifact more, until the kernel stops."""
        self.session.own_grants.add(artifact, grants)

    def bring_up(self, field: str) -> bool:
        """Go to where a field is, to show its error. Return whether the page has that field."""
        return field in self.values

    def tell(self, text: str, tone: Tone = "good", *buttons: Button, diff: str = "") -> None:
        """Add a notice, which stays until the next action."""
        if all(notice.text != text for notice in self.notices):
            self.notices.append(Notice(text, tone, buttons, diff))

    def on_home(self) -> None:
        self.frame.open_home()

    def on_tab(self, tab: str) -> None:
        self.tab = tab

    def on_stop(self) -> None:
        if self.job:
            self.job.cancel.set()

    def on_dismiss(self) -> None:
        """Do nothing, since any action clears the notices."""

    def on_close(self) -> None:
        self.frame.close()
