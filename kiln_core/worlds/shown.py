"""How the results of worlds show themselves, in a notebook and as text."""

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from markupsafe import Markup


class Shown:
    """`html` fills the macro of views.html that `view` names. `str()` says the same."""

    view: ClassVar[str]

    @property
    def html(self) -> "Markup":
        from kiln_core.views import markup

        source = '{% import "kiln_core.worlds/views.html" as views %}{{ views[view](shown) }}'
        return markup.render(source, view=self.view, shown=self)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from kiln_core.views import markup

        return {"text/plain": str(self), "text/html": markup.fragment(self.html)}


def brief(value: object, limit: int = 200) -> str:
    """Any value on one masked line."""
    from kiln_core.views import markup

    text = value if isinstance(value, str) else markup.pretty(value, None)
    return " ".join(markup.clip(text, 20 * limit).split())[:limit]


def spelled_call(name: str, arguments: object) -> str:
    given = arguments.items() if isinstance(arguments, dict) else [("input", arguments)]
    from kiln_core.views import markup

    inside = ", ".join(f"{key}={markup.pretty(value, None)}" for key, value in given)
    return markup.clip(f"{name}({inside})")
