"""The one widget: it shows a page, and hands that page what is typed and clicked."""

from __future__ import annotations

import threading
from collections.abc import Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython.display import display

from kiln_core.views import markup
from kiln_nb.widgets.page import Page, lock

if TYPE_CHECKING:
    from kiln_core import Project

# A burst of saves is followed once, and never on the thread of the cell that saves.
FOLLOW_SECONDS = 0.05
# Work that ends this soon is drawn once, with its result, and never as busy.
QUICK_SECONDS = 0.03
# With no kernel, JupyterLab shows an error for a widget whatever else its bundle holds. So the
# static view is an output of its own, and these rules show whichever of the two is worth seeing.
EITHER_OUTPUT = (
    '<style class="kf-static">'
    ".jp-OutputArea-child:has(.kf-static):has(+ * .kf),"
    ".jp-OutputArea-child:has(.kf-static) + :not(:has(.kf)){display:none}</style>"
)
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


class Form(anywidget.AnyWidget):
    """An ipywidget. Display it, or put it in a layout; `close()` frees it."""

    _esm = _static("editor.js") + _static("form.js")
    _css = str(markup.CSS) + "\n" + _static("form.css")
    #: The page's HTML, and the number of the last message heard from each view of it.
    shown = traitlets.Dict().tag(sync=True)

    def __init__(self, page: Page) -> None:
        self.page, self.session = page, page.session
        self._heard: dict[str, int] = {}
        self._asking: str | None = None
        self._followed: Project | None = None
        self._defined = list(self.session.defined.values())
        self._unsubscribe: Callable[[], None] = lambda: None
        self._timer: threading.Timer | None = None
        with lock:
            self._adopt(page)
            super().__init__(shown=self._rendered())
        self.on_msg(lambda _, message, buffers: self.receive(message))
        self.follow_session()
        self.session.shell.events.register("post_run_cell", self.follow_session)

    def go_to(self, page: Page) -> None:
        with lock:
            self.page.leave()
            self._adopt(page)
            self.draw()

    def _adopt(self, page: Page) -> None:
        if page.form not in (None, self) and page.form.page is page:
            page.form.go_to(page.home())  # An unsaved form is taken up somewhere else.
        self.page, page.form = page, self

    def receive(self, message: dict[str, Any]) -> None:
        """Apply a view's edits, then its action. A click on a page that has gone is dropped."""
        with lock:
            self._heard[message["view"]] = message["number"]
            self._asking = message["view"] if message["in_notebook"] else None
            if message["page"] == self.page.id:
                self.page.handle(message["edits"], message["action"], message["arg"])
            job = self.page.job if message["action"] else None
        if not (job and job.drawn.wait(QUICK_SECONDS)):
            self.draw()

    def insert_cell(self, text: str) -> bool:
        """Put a cell below this form, if its host lets us."""
        if self._asking:
            self.send({"view": self._asking, "cell": text})
        return self._asking is not None

    def draw(self) -> None:
        with lock:
            if self.comm is not None:
                self.shown = self._rendered()

    def _rendered(self) -> dict[str, Any]:
        # Half a surrogate pair, which JSON can deliver, would make the whole message unsendable.
        html = self.page.html().encode(errors="replace").decode()
        return {"html": html, "heard": dict(self._heard)}

    def follow_session(self, result: object = None) -> None:
        """Notice another project, or what a cell has defined. IPython gives the cell's `result`."""
        project, defined = self.session.project, list(self.session.defined.values())
        if result is not None and (project, defined) != (self._followed, self._defined):
            self._follow_soon()
        if project is not self._followed:
            self._unsubscribe()
            self._unsubscribe = project.subscribe(self._follow_soon) if project else lambda: None
        self._followed, self._defined = project, defined

    def _follow_soon(self, changed: object = None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(FOLLOW_SECONDS, self._follow)
        self._timer.daemon = True
        self._timer.start()

    def _follow(self) -> None:
        with lock:
            if self.comm is not None:
                with self.page.reporting():
                    self.page.reload()
                self.draw()

    def close(self) -> None:
        """Stop whatever it is running, and free it. Unsaved text stays on offer in `%kiln`."""
        if getattr(self, "comm", None) is None:
            return
        with lock:
            self.session.shell.events.unregister("post_run_cell", self.follow_session)
            self._unsubscribe()
            self.page.leave()
            self.page.form = None
            super().close()
            self.layout.close()

    def show(self, static: dict[str, str] | None = None) -> None:
        """Display it, with a static view for wherever there is no kernel."""
        bundle = static or self.page.static().bundle()
        if self.comm is None:
            display(bundle, raw=True)
            return
        display(bundle | {"text/html": EITHER_OUTPUT + bundle["text/html"]}, raw=True)
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        display({WIDGET_VIEW: view, "text/plain": ""}, raw=True)

    def _ipython_display_(self) -> None:
        self.show()
