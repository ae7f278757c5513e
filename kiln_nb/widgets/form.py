"""The one widget: it draws a window's page, and hands the window what is typed and clicked."""

from __future__ import annotations

import threading
import time
import weakref
from importlib.resources import files
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from kiln_core.views import markup
from kiln_nb.widgets.page import lock
from kiln_nb.widgets.window import Window

# How often open forms look for changes that cells, other kernels or git have made.
WATCH_SECONDS = 0.4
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

    def __init__(self, window: Window) -> None:
        self.window = window
        self._heard: dict[str, int] = {}
        self._asking: str | None = None
        with lock:
            super().__init__(shown=self._rendered())
            window.on_draw, window.on_cell, window.on_close = self.draw, self._cell, self.close
            _watcher.add(self)
        self.on_msg(lambda _, message, buffers: self.receive(message))

    def receive(self, message: dict[str, Any]) -> None:
        """Apply a view's edits, then its action, and draw the outcome."""
        with lock:
            self._heard[message["view"]] = message["number"]
            self._asking = message["view"] if message["in_notebook"] else None
            for text in message.get("stranded", ()):
                self.window.keep_stranded(text["about"], text["edits"])
            self.window.receive(*(message[part] for part in ("page", "edits", "action", "arg")))
            job = self.window.page.job if message["action"] else None
        if not (job and job.drawn.wait(QUICK_SECONDS)):
            self.draw()

    def _cell(self, text: str) -> bool:
        if self._asking:
            self.send({"view": self._asking, "cell": text})
        return self._asking is not None

    def draw(self) -> None:
        with lock:
            if self.comm is not None:
                self.shown = self._rendered()

    def _rendered(self) -> dict[str, Any]:
        # Half a surrogate pair, which JSON can deliver, would make the whole message unsendable.
        html = self.window.page.html().encode(errors="replace").decode()
        return {"html": html, "heard": dict(self._heard)}

    def close(self) -> None:
        """Stop whatever it is running, and free it. Unsaved text stays on offer in `%kiln`."""
        if getattr(self, "comm", None) is None:
            return
        with lock:
            _watcher.forms.discard(self)
            self.window.page.leave()
            super().close()
            self.layout.close()

    def show(self, static: dict[str, str] | None = None) -> None:
        """Display it, with a static view for wherever there is no kernel."""
        bundle = static or self.window.page.static().bundle()
        if self.comm is None:
            display(bundle, raw=True)
            return
        display(bundle | {"text/html": EITHER_OUTPUT + bundle["text/html"]}, raw=True)
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        display({WIDGET_VIEW: view, "text/plain": ""}, raw=True)

    def _ipython_display_(self) -> None:
        self.show()


class _Watcher:
    """One thread that keeps every open form up to date, and ends when none is open."""

    def __init__(self) -> None:
        self.forms: weakref.WeakSet[Form] = weakref.WeakSet()
        self._is_running = False

    def add(self, form: Form) -> None:
        self.forms.add(form)
        if not self._is_running:
            self._is_running = True
            threading.Thread(target=self._run, name="kiln-forms", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            with lock:
                self._is_running = bool(self.forms)
                if not (held := list(map(weakref.ref, self.forms))):
                    return
            for form in held:  # A click waits for one form at most.
                with lock:
                    _catch_up(form())


def _catch_up(form: Form | None) -> None:
    if form and form.comm is not None and form.window.page.catch_up():
        form.draw()


_watcher = _Watcher()
