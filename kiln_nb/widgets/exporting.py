"""Write a file that a form's field names, and ask first if that would replace one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from kiln_core.base.errors import KilnError
from kiln_nb.widgets.page import Button, FieldError, Page
from kiln_sandbox import Cancel


def export(page: Page, field: str, what: str, write: Callable[[Path], object]) -> None:
    """Call `write` on a thread. `what` begins the sentence that says where the file is."""
    path = Path(page.values[field].strip()).expanduser().absolute()

    def work(cancel: Cancel) -> Callable[[], None]:
        try:
            write(path)
        except KilnError as error:
            raise FieldError(field, str(error)) from None
        return partial(page.tell, f"{what} in {path}.")

    start = partial(page.start, "export", work)
    if path.is_file():
        page.tell(f"{path} exists.", "warn", Button("Replace it", start, is_dangerous=True))
    else:
        start()
