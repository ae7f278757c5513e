"""Turn what an author's code returns into text. Nothing else does this."""

from __future__ import annotations

import sys
from _collections_abc import ItemsView, KeysView, Mapping, ValuesView
from _json import encode_basestring, make_encoder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPELT_AS_TEXT = (
    ("decimal", "Decimal"),
    ("uuid", "UUID"),
    ("pathlib", "PurePath"),
    ("datetime", "timedelta"),
)
_ADVICE = {
    "bytes": "Decode it, or use base64.b64encode(value).decode().",
    "Figure": "Show a Matplotlib figure with plt.show(). A model can be sent only text.",
    "Series": "Return its .to_list() or .to_dict().",
    "generator": "Return list(...) of it.",
    "coroutine": "Is an `await` missing?",
}


class BadResult(Exception):
    """The returned value cannot be sent as text."""


def _refuse(value: object) -> Any:
    raise TypeError(f"{_type_name(value)} is not JSON")


def dumps(value: object) -> str:
    """Do `json.dumps(value, ensure_ascii=False)`, as Kiln does, without importing `json`."""
    encode = make_encoder({}, _refuse, encode_basestring, None, ": ", ", ", False, False, True)
    return "".join(encode(value, 0))


def to_text(value: object) -> tuple[str, bool, list[str]]:
    """Return a result's text, whether that is JSON, and where plain JSON would have refused it."""
    if isinstance(value, str):
        return value, False, []
    try:
        if not isinstance(value, tuple):
            try:
                return dumps(value), True, []
            except TypeError:
                pass
        converted = ["$: tuple"] if isinstance(value, tuple) else []
        value = _plain(value, "$", converted)
        if isinstance(value, str):
            return value, False, converted
        return dumps(value), True, converted
    except (RecursionError, ValueError) as error:
        raise BadResult(f"The result cannot be written as JSON: {error}") from None


def _type_name(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    is_library = package in ("numpy", "pandas", "polars", "datetime", "decimal")
    return f"{package}.{kind.__name__}" if is_library else kind.__name__


def _is(value: object, module: str, name: str) -> bool:
    """Do isinstance() without importing, since no value has a type whose module is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _plain(value: Any, path: str, converted: list[str]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}[{index}]", converted) for index, item in enumerate(value)]
    if isinstance(value, dict):
        keys = [_plain(key, f"{path} (a key)", converted) for key in value]
        if any(isinstance(key, list | dict) for key in keys):
            raise BadResult(f"The keys of the dict at {path} must be strings or numbers.")
        items = zip(keys, value.values(), strict=True)
        plain = {key: _plain(item, f"{path}.{key}", converted) for key, item in items}
        if len(plain) < len(value):
            raise BadResult(f"Two keys of the dict at {path} are the same once written as JSON.")
        return plain
    if len(converted) < 20:
        converted.append(f"{path}: {_type_name(value)}")
    return _plain(_simpler(value, path), path, [])


def _records(frame: Any, path: str) -> Any:
    """Return a pandas frame's rows. An index that is more than row numbers becomes columns."""
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        is_a_column = set(frame.index.names) <= set(frame.columns)
        frame = frame.reset_index(drop=is_a_column)
    if frame.columns.nlevels > 1 or not frame.columns.is_unique:
        raise BadResult(f"Each column of the DataFrame at {path} needs one name of its own.")
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _simpler(value: Any, path: str) -> Any:
    if _is(value, "numpy", "generic") or _is(value, "numpy", "ndarray"):
        # tolist() turns nanosecond times into bare integers.
        return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    if _is(value, "pandas", "DataFrame"):
        return _records(value, path)
    if _is(value, "polars", "DataFrame"):
        return value.fill_nan(None).to_dicts()
    if _type_name(value) in ("pandas.NAType", "pandas.NaTType"):
        return None
    if _is(value, "datetime", "date") or _is(value, "datetime", "time"):
        return value.isoformat()
    if _is(value, "pydantic.main", "BaseModel"):
        return value.model_dump(mode="json")
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if _is(value, "enum", "Enum"):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: (0, item) if type(item) is int else (1, str(item)))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, KeysView | ValuesView | ItemsView | range) or _is(
        value, "collections", "deque"
    ):
        return list(value)
    if any(_is(value, *kind) for kind in _SPELT_AS_TEXT):
        return str(value)
    where = "is" if path == "$" else f"holds, at {path},"
    advice = _ADVICE.get(type(value).__name__, "Return a string, number, list or dict instead.")
    raise BadResult(f"The result {where} a {_type_name(value)} value, which is not JSON. {advice}")
