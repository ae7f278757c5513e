"""Stand in for what needs a person: showing a figure, and stopping at a breakpoint."""

import sys

MOST_FIGURES = 16
figures: list[str] = []
"""The pictures that the running call has shown, as PNG files in Base64."""


def add(figure: str) -> None:
    if len(figures) < MOST_FIGURES:
        figures.append(figure)
    else:
        print(f"A figure was left out: a call may show {MOST_FIGURES}.", file=sys.stderr)


def pass_breakpoint(*args: object, **options: object) -> None:
    caller = sys._getframe(1)
    print(
        f"breakpoint() on line {caller.f_lineno} was passed over: the sandbox has no debugger. "
        "To stop there, run a tool or scorer with NAME.debug(...), or use %%kiln_test NAME --pdb.",
        file=sys.stderr,
    )
