"""Keep secrets out of a notebook's outputs and widgets, which are saved with it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TextIO
from weakref import WeakKeyDictionary

from kiln_core.base.masking import masked
from kiln_sandbox import secrets

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

STREAMS = ("stdout", "stderr")
# The fields of each Jupyter message that a notebook stores, besides `data`.
SAVED_FIELDS = {
    "stream": ("text",),
    "error": ("evalue", "traceback"),
    "execute_reply": ("evalue", "traceback"),
    "execute_result": ("metadata",),
    "display_data": ("metadata",),
    "update_display_data": ("metadata",),
}
# Masking a chance match in these would only break them.
BASE64_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
WIDGET_MACHINERY = ("_model_", "_view_", "_esm", "_css", "_anywidget_id", "_dom_classes", "msg_id")


class OutputMask:
    """A mask over all that the kernel prints, displays and raises, from the first secret on.

    A call returns its real output, which the author may then print, slice or parse. No wrapper type
    survives that, so the masking happens where messages leave the kernel.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._undo: ExitStack | None = None
        secrets.listeners.append(self._install)
        if secrets.any_remembered():
            self._install()

    def remove(self) -> None:
        secrets.listeners.remove(self._install)
        if self._undo is not None:
            self._undo.close()
        self._finish_streams()
        for name in STREAMS:
            if isinstance(stream := getattr(sys, name), _MaskedStream):
                setattr(sys, name, stream.bare)

    def _install(self) -> None:
        if self._undo is not None:
            return
        from unittest.mock import patch

        undo = self._undo = ExitStack()
        # A terminal's IPython has no kernel: it prints everything, so the streams cover it.
        if session := getattr(getattr(self._shell, "kernel", None), "session", None):
            from ipywidgets import Widget

            undo.enter_context(patch.object(session, "serialize", _masking(session.serialize)))
            undo.enter_context(patch.multiple(Widget, **_masking_state(Widget)))
        # Anew for each cell, because whatever redirects a stream puts back the one that it found.
        events = {"pre_execute": self._cover_streams, "post_execute": self._finish_streams}
        for event, callback in events.items():
            self._shell.events.register(event, callback)
            undo.callback(self._shell.events.unregister, event, callback)
        self._cover_streams()

    def _cover_streams(self) -> None:
        for name in STREAMS:
            if not isinstance(stream := getattr(sys, name), _MaskedStream):
                setattr(sys, name, _MaskedStream(stream))

    def _finish_streams(self) -> None:
        for name in STREAMS:
            if isinstance(stream := getattr(sys, name), _MaskedStream):
                stream.finish()


class _MaskedStream:
    def __init__(self, bare: TextIO) -> None:
        self.bare = bare
        self._mask = secrets.StreamMask()

    def write(self, text: str) -> int:
        self.bare.write(self._mask.feed(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def finish(self) -> None:
        if held := self._mask.finish():
            self.bare.write(held)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bare, name)


def _masking(serialize: Callable[..., Any]) -> Callable[..., Any]:
    def serialize_masked(message: dict[str, Any], *given: Any, **named: Any) -> Any:
        fields, content = SAVED_FIELDS.get(message["header"]["msg_type"]), message.get("content")
        if fields and isinstance(content, dict):
            content = content | {name: masked(content[name]) for name in fields if name in content}
            if "data" in content:
                content["data"] = {
                    kind: value
                    if kind in (*BASE64_TYPES, WIDGET_VIEW)
                    else masked(value, numbers=True)
                    for kind, value in content["data"].items()
                }
            message = message | {"content": content}
        elif isinstance(content, dict) and _is_echo(data := content.get("data")):
            message = message | {"content": content | {"data": _masked_echo(data)}}
        return serialize(message, *given, **named)

    return serialize_masked


def _is_echo(data: Any) -> bool:
    """Tell whether a widget is repeating what the page sent, which skips `get_state`."""
    return isinstance(data, dict) and data.get("method") == "echo_update"


def _masked_echo(data: Any) -> Any:
    return data | {"state": {name: masked(value) for name, value in data["state"].items()}}


def _masking_state(widget_class: Any) -> dict[str, Any]:
    """Return methods that mask a widget's state, and unmask what the page sends back.

    Without the second, editing a text that holds a secret would store its mask in its place.
    """
    get_state, set_state = widget_class.get_state, widget_class.set_state
    hidden: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()

    def get_masked(widget: Any, *given: Any, **named: Any) -> dict[str, Any]:
        def mask(text: str) -> str:
            if text.startswith("IPY_MODEL_") or not (spans := secrets.find(text)):
                return text
            originals = {f"***{name}***": text[start:end] for start, end, name in spans}
            hidden.setdefault(widget, {}).update(originals)
            return secrets.mask(text)

        return {
            name: value if name.startswith(WIDGET_MACHINERY) else masked(value, mask)
            for name, value in get_state(widget, *given, **named).items()
        }

    def set_unmasked(widget: Any, state: dict[str, Any]) -> None:
        def unmask(text: str) -> str:
            for shown, original in hidden[widget].items():
                text = text.replace(shown, original)
            return text

        set_state(widget, masked(state, unmask) if widget in hidden else state)

    return {"get_state": get_masked, "set_state": set_unmasked}
