"""Works a form with no browser: in a real kernel by its messages, or in this process."""

from bs4 import BeautifulSoup

from kiln_nb.widgets.page import lock
from kiln_nb.widgets.window import Window

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def words(element):
    return " ".join(element.get_text(" ").split())


class Reader:
    """Finds controls by their labels, as a person does."""

    def _show(self, html):
        self.html, self.page = html, BeautifulSoup(html, "html.parser").section
        assert "kiln-nb itself failed" not in html, self.notices[-900:]

    def control(self, label):
        """Looking for one also checks that every control on the page has a label."""
        by_id, found = {each.get("for"): each for each in self.page("label")}, {}
        for each in self.page.select("input, textarea, select"):
            own = by_id.get(each["id"]) or each.find_parent("label")
            assert own or each.get("aria-label"), each
            found.setdefault(each.get("aria-label") or words(own), each)
        assert label in found, f"No control is labelled {label!r} in: {self.text}"
        return found[label]

    def fill(self, values):
        for label, value in values.items():
            control = self.control(label)
            if control.name == "select":
                fitting = [each for each in control("option") if words(each).startswith(value)]
                value = min(fitting, key=words)["value"]
            self._tell({control["name"]: value})
        return self

    def click(self, *labels, wait=True):
        for label in labels:
            buttons = self.page("button")
            found = [b for b in buttons if label in (b.get("aria-label"), words(b))]
            assert found, f"No button is labelled {label!r} in: {self.text}"
            self._tell(action=found[0]["data-action"], arg=found[0]["data-arg"], wait=wait)
        return self

    def value(self, label):
        control = self.control(label)
        if control.name == "textarea":
            return control.text.removeprefix("\n")
        return control.has_attr("checked") if control["type"] == "checkbox" else control["value"]

    def error(self, label):
        control = self.control(label)
        assert control.has_attr("aria-invalid"), f"{label} has no error in: {self.text}"
        return words(self.page.find(id=control["aria-describedby"]))

    def part(self, label):
        found = self.page.find(attrs={"aria-label": label})
        assert found, f"No part is labelled {label!r} in: {self.text}"
        return words(found)

    @property
    def notices(self):
        return words(self.page.select_one(".kf-notices"))

    @property
    def banners(self):
        return words(self.page.select_one(".kf-banners"))

    @property
    def buttons(self):
        return [words(button) for button in self.page("button")]

    @property
    def text(self):
        return words(self.page)


class Driver(Reader):
    """Runs a cell in a kernel, and sends its form the messages that the front end would."""

    def __init__(self, kernel, code):
        self.kernel, self.sent, self.cells = kernel, 0, []
        self.cell = kernel.run(code)
        (view,) = [each[WIDGET_VIEW] for each in self.cell.displays if WIDGET_VIEW in each]
        self.id = view["model_id"]
        self._send({"method": "request_state"})
        self._listen(lambda shown: True)

    def _send(self, data):
        client = self.kernel.client
        client.shell_channel.send(
            client.session.msg("comm_msg", {"comm_id": self.id, "data": data})
        )

    def _listen(self, is_enough):
        while True:
            message = self.kernel.client.get_iopub_msg(timeout=90)
            if message["content"].get("comm_id") != self.id:
                continue
            if message["msg_type"] == "comm_close":
                self.page = None
                return
            data = message["content"]["data"]
            self.cells += [data["content"]["cell"]] if data["method"] == "custom" else []
            if shown := data.get("state", {}).get("shown"):
                self._show(shown["html"])
                if is_enough(shown):
                    return

    def _tell(self, edits=None, action="", arg="", wait=True):
        self.sent += 1
        content = {"view": "test", "number": self.sent, "page": self.page["data-key"]}
        content |= {"edits": edits or {}, "action": action, "arg": arg, "in_notebook": False}
        self._send({"method": "custom", "content": content})
        self._listen(
            lambda shown: (
                shown["heard"].get("test") == self.sent
                and not (wait and self.page.has_attr("data-busy"))
            )
        )
        return self

    def until(self, text):
        """Wait for the kernel to show this of its own accord."""
        self._send({"method": "request_state"})
        self._listen(lambda shown: text in self.text)
        return self


class LocalDriver(Reader):
    """Works a window of a session in this process, starting from the list."""

    def __init__(self, session):
        self.window, self.cells = Window(session), []
        self.window.on_cell = lambda text: not self.cells.append(text)
        self.window.open_home()
        self.look()

    def look(self, wait=True):
        """Draw the page again, as the form's watcher does."""
        while wait and (job := self.window.page.job):
            assert job.drawn.wait(90)
        with lock:
            self.window.page.catch_up()
            self._show(self.window.page.html())
        return self

    def _tell(self, edits=None, action="", arg="", wait=True):
        self.window.receive(self.page["data-key"], edits or {}, action, arg)
        return self.look(wait)
