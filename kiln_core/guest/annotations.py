"""Which annotations JSON can deliver, and what to write in place of the others.

Runs in the sandbox. Arguments reach `run` as plain JSON values, so an annotation that promises
anything else would give a tool that reads well and fails on its first call.
"""

import dataclasses
import datetime
import decimal
import enum
import types
import typing
from collections import abc
from typing import Any

import pydantic
import typing_extensions as extensions
from typing_inspection import typing_objects

PLAIN = (Any, object, None, type(None), bool, int, float, str, pydantic.JsonValue)
LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Iterable)
DICTS = (dict, abc.Mapping, abc.MutableMapping)
WRAPPERS = (typing.Annotated, extensions.Required, extensions.NotRequired, extensions.ReadOnly)


class Undeliverable(Exception):
    """The message completes "The parameter `x` ..."."""


def check(annotation: Any, seen: set[int]) -> None:
    """Raise Undeliverable unless every part of the annotation is a JSON value."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if any(annotation is plain for plain in PLAIN) or id(origin) in seen:
        return
    parts: abc.Iterable[Any]
    if origin in WRAPPERS:
        parts = arguments[:1]
    elif origin in (typing.Union, types.UnionType, *LISTS):
        parts = arguments
    elif typing_objects.is_literal(origin):
        parts = map(type, arguments)
    elif origin in DICTS:
        if arguments and not _is_text(arguments[0]):
            raise Undeliverable(
                f"has keys of type {_spell(arguments[0])}, but the keys of a JSON object are "
                "always text. Write dict[str, ...] and convert the keys in run."
            )
        parts = arguments[1:]
    elif extensions.is_typeddict(origin):
        seen.add(id(origin))
        fields = extensions.get_type_hints(origin, include_extras=True)
        _introduce_to_pydantic(origin, fields)
        parts = [*fields.values(), *arguments]
    elif typing_objects.is_typealiastype(origin):
        seen.add(id(origin))
        parts = [origin.__value__, *arguments]
    elif typing_objects.is_newtype(origin):
        parts = [origin.__supertype__]
    elif isinstance(origin, typing.TypeVar | typing.ForwardRef | str):
        parts = []
    else:
        raise Undeliverable(
            f"asks for {_spell(annotation)}, but arguments reach run as plain JSON values. "
            + _advice(origin, arguments)
        )
    for part in parts:
        check(part, seen)


def _introduce_to_pydantic(typed_dict: Any, fields: dict[str, Any]) -> None:
    """Before Python 3.12 pydantic refuses typing's own TypedDict, so hand it a twin."""
    if not typing.is_typeddict(typed_dict):
        return
    marked = {
        name: field
        if name in typed_dict.__required_keys__ or typing.get_origin(field) is extensions.Required
        else extensions.NotRequired[field]
        for name, field in fields.items()
    }
    twin = extensions.TypedDict(typed_dict.__name__, marked)  # type: ignore[misc]
    twin.__doc__ = typed_dict.__doc__
    typed_dict.__get_pydantic_core_schema__ = lambda _, handler: handler.generate_schema(twin)


def _is_text(key: Any) -> bool:
    origin, arguments = typing.get_origin(key), typing.get_args(key)
    if origin is typing.Annotated:
        return _is_text(arguments[0])
    if typing_objects.is_literal(origin):
        return all(type(value) is str for value in arguments)
    return key in (str, Any) or getattr(key, "__supertype__", None) is str


def _spell(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return repr(annotation).replace("typing.", "")


def _advice(origin: Any, arguments: tuple[Any, ...]) -> str:
    kind, name = origin if isinstance(origin, type) else type(origin), _spell(origin)
    if issubclass(kind, enum.Enum):
        choices = ", ".join(repr(member.value) for member in kind)
        return f"Write Literal[{choices}], and call {name}(value) in run."
    if issubclass(kind, datetime.date | datetime.time):
        return f"Write str, and call {name}.fromisoformat(value) in run."
    if issubclass(kind, pydantic.BaseModel):
        return f"Write a TypedDict (or dict), and call {name}.model_validate(value) in run."
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return f"Write a TypedDict (or dict), and call {name}(**value) in run."
    if issubclass(kind, bytes | bytearray):
        return "Write str, and encode it, or decode it from Base64, in run."
    if issubclass(kind, decimal.Decimal):
        return "Write str, and call Decimal(value) in run."
    if issubclass(kind, abc.Collection) and not issubclass(kind, abc.Mapping | str):
        items = " | ".join(dict.fromkeys(_spell(item) for item in arguments if item is not ...))
        return f"Write {f'list[{items}]' if items else 'list'}, and convert it in run."
    return "Write str, int, float, bool, list, dict or a TypedDict, and convert it in run."
