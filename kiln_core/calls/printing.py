"""Pass on what a nested tool prints, with its name before each line."""

from kiln_sandbox.printed import OnPrint


class NestedPrinter:
    """An `OnPrint` that passes both streams on as "stdout", each line after the tool's name."""

    def __init__(self, name: str, on_print: OnPrint) -> None:
        self._prefix, self._on_print = f"[{name}] ", on_print
        self._is_in_line = False

    def __call__(self, stream: str, text: str) -> None:
        lines = text.removesuffix("\n").replace("\n", f"\n{self._prefix}")
        start, end = "" if self._is_in_line else self._prefix, "\n" if text.endswith("\n") else ""
        self._is_in_line = not end
        self._on_print("stdout", start + lines + end)

    def close(self) -> None:
        """End the last line, so that what is printed next starts its own."""
        if self._is_in_line:
            self("stdout", "\n")
