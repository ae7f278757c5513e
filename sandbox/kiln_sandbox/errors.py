"""The root of the errors that we word for people, in every package."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_sandbox.remedies import Remedy


class KilnError(Exception):
    """Something that the user can put right. The message names the cause and the way out."""

    remedy: "Remedy | None" = None
    """The way out as data, where a form could offer it. Its advice ends the message."""

    def __init__(self, *arguments: object, remedy: "Remedy | None" = None) -> None:
        if remedy:
            message = str(arguments[0])
            joint = "" if message.endswith("\n") else " "
            self.remedy, arguments = remedy, (message + joint + remedy.advice,)
        super().__init__(*arguments)

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: our own frames would only bury the message.
        return [f"{type(self).__name__}: {self}"]
