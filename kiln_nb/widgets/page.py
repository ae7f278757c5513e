"""What every page shares: typed values, errors beside their fields, and work that can be stopped.

A page is plain Python and a template. A button with the action "save" calls `on_save`; one with
"run.start" calls `on_start` of the page's part `run`.
"""

from __future__ import annotations

import re
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from uuid import uuid4

from kiln_core.base.errors import KilnError
from kiln_core.views import markup
from kiln_nb.display.view import Tone, View
from kiln_sandbox import Cancel
from kiln_sandbox.outcome import SandboxError

if TYPE_CHECKING:
    from kiln_nb.session import Session
    from kiln_nb.widgets.form import Form

TEMPLATES = "kiln_nb.widgets/templates/"
#: Held while any page changes or is drawn: messages, jobs and saves arrive on different threads.
lock = threading.RLock()


class FieldError(KilnError):
    """What is wrong with one field of a form."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Notice(NamedTuple):
    """A sentence for the whole page, perhaps with a button that acts on it."""

    text: str
    tone: Tone
    button: str = ""
    action: str = ""


class Job(NamedTuple):
    name: str
    cancel: Cancel
    drawn: threading.Event


class Page:
    template: ClassVar[str]
    #: The actions that need not wait for a job to end.
    always_allowed = ("stop", "tab", "home", "close")

    def __init__(self, session: Session) -> None:
        self.session = session
        self.form: Form | None = None
        self.id = f"kf-{uuid4().hex[:8]}"
        self.values: dict[str, Any] = defaultdict(str)
        self.errors: dict[str, str] = {}
        self.notices: list[Notice] = []
        self.job: Job | None = None
        self.tab = ""
        #: The field that takes the keyboard when this changes, or when the page opens.
        self.focus = ""
        #: The line of code to mark as failed, or 0.
        self.line = 0

    def html(self) -> str:
        """If drawing fails, the bare frame still says why, and offers the way back."""
        with self.reporting():
            return str(markup.render_file(TEMPLATES + self.template, page=self))
        return str(markup.render_file(TEMPLATES + "page.html", page=self))

    def static(self) -> View:
        """What a notebook shows in its place when there is no kernel."""
        return View("kiln-nb", notes=["Run this cell to use the form."])

    def reload(self) -> None:
        """Catch up with the project, which has changed."""

    def edited(self, name: str) -> None:
        """React to a new value in one field."""

    def leave(self) -> None:
        self.on_stop()

    def shows(self, field: str) -> bool:
        """Whether an error of this field has a place on the page, which is then brought up."""
        return field in self.values

    def handle(self, edits: dict[str, Any], action: str = "", arg: str = "") -> None:
        self.values.update(edits)
        for name in edits:
            self.errors.pop(name, None)
            with self.reporting():
                self.edited(name)
        if not action or (self.job and action not in self.always_allowed):
            return
        if action != "tab":
            self.errors, self.notices = {}, []
        part, _, name = action.rpartition(".")
        with self.reporting():
            getattr(getattr(self, part) if part else self, f"on_{name}")(*[arg] if arg else [])

    def start(self, name: str, work: Callable[[Cancel], Callable[[], object] | None]) -> None:
        """Do slow work on a thread. What it returns is called afterwards, under the lock."""
        job = self.job = Job(name, Cancel(), threading.Event())

        def run() -> None:
            finish = None
            with self.reporting():
                finish = work(job.cancel)
            with lock:
                self.job = None
                with self.reporting():
                    if finish:
                        finish()
                self.draw()
            job.drawn.set()

        threading.Thread(target=run, name="kiln-form", daemon=True).start()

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
        if field and self.shows(field):
            message = str(error).removeprefix(f"{field}: ")  # It is shown beside that field.
            self.errors[field] = re.sub("^(the|it) ", lambda word: word[0].title(), message)
        else:
            self.tell(str(error), "bad")

    def tell(self, text: str, tone: Tone = "good", button: str = "", action: str = "") -> None:
        if (notice := Notice(text, tone, button, action)) not in self.notices:
            self.notices.append(notice)

    def draw(self) -> None:
        if self.form and self.form.page is self:
            self.form.draw()

    def go_to(self, page: Page) -> None:
        if self.form and self.form.page is self:
            self.form.go_to(page)

    def home(self) -> Page:
        from kiln_nb.widgets.browser import Browser

        return Browser(self.session)

    def on_home(self) -> None:
        self.go_to(self.home())

    def on_tab(self, tab: str) -> None:
        self.tab = tab

    def on_stop(self) -> None:
        if self.job:
            self.job.cancel.set()

    def on_dismiss(self) -> None:
        """Any action clears the notices, so there is nothing more to do."""

    def on_close(self) -> None:
        if self.form:
            self.form.close()
