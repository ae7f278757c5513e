"""Check an artifact's code without running it."""

import ast
from functools import lru_cache

from kiln_core.store.errors import InvalidArtifact
from kiln_sandbox.loading import source_lines
from kiln_sandbox.program import quietly


def check_code(
    code: str, filename: str, entry_point: str | None, limit: int, first_line: int = 1
) -> None:
    """Refuse code that is too long, does not compile or has no top-level `def entry_point`."""
    try:
        size = len(code.encode())
    except UnicodeEncodeError as error:
        raise InvalidArtifact(f"The code cannot be saved as UTF-8: {error}.", "code") from None
    if size > limit:
        raise InvalidArtifact(
            f"The code has {size:,} bytes; {filename} may have {limit:,}. Move data out of it.",
            "code",
        )
    try:
        functions = _top_level_functions(code)
    except SyntaxError as error:
        line = (error.lineno or 1) + first_line - 1
        lines = source_lines(code)
        text = "".join(lines[line - first_line : line - first_line + 1]).strip()[:200]
        message = f"{type(error).__name__} in {filename}, line {line}: {error.msg}\n    {text}"
        raise InvalidArtifact(message, "code", line) from None
    except (ValueError, RecursionError, MemoryError) as error:
        cause = str(error) or "it is nested too deeply"
        raise InvalidArtifact(f"The code does not compile: {cause}.", "code") from None
    if entry_point and entry_point not in functions:
        found = f" It defines {', '.join(functions[:5])}." if functions else ""
        raise InvalidArtifact(
            f"The code needs a top-level `def {entry_point}(...)` or `async def`.{found}", "code"
        )


@lru_cache(maxsize=4)
def parse(code: str | bytes) -> ast.Module:
    """Parse code. Checks of the same code share one tree, so never edit it."""
    with quietly():
        return ast.parse(code)


# One draft is validated several times on its way to a save.
@lru_cache(maxsize=32)
def _top_level_functions(code: str) -> tuple[str, ...]:
    tree = parse(code)
    with quietly():
        compile(tree, "<artifact>", "exec", dont_inherit=True)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    return tuple(node.name for node in tree.body if isinstance(node, kinds))
