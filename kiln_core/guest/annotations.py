"""Tell annotations that JSON delivers from those that need converting. Runs in the sandbox."""

import sys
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


class BadAnnotation(Exception):
    """A parameter cannot be given from JSON. The message completes "The parameter `x` ..."."""


def needs_conversion(annotation: Any, seen: dict[int, Any]) -> bool:
    """Return whether some part of the annotation is no JSON value. `seen` gets its named types."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if any(annotation is plain for plain in PLAIN) or id(origin) in seen:
        return False
    parts: abc.Iterable[Any]
    if origin in WRAPPERS:
        parts = arguments[:1]
    elif origin in (typing.Union, types.UnionType, *LISTS):
        parts = arguments
    elif typing_objects.is_literal(origin):
        parts = map(type, arguments)
    elif origin in DICTS:
        if arguments and not _is_text(arguments[0]):
            return True
        parts = arguments[1:]
    elif extensions.is_typeddict(origin):
        seen[id(origin)] = origin
        fields = extensions.get_type_hints(origin, include_extras=True)
        _introduce_to_pydantic(origin, fields)
        parts = [*fields.values(), *arguments]
    elif typing_objects.is_typealiastype(origin):
        seen[id(origin)] = origin
        parts = [origin.__value__, *arguments]
    elif typing_objects.is_newtype(origin):
        parts = [origin.__supertype__]
    elif isinstance(origin, typing.TypeVar | typing.ForwardRef | str):
        parts = []
    else:
        return True
    return sum(needs_conversion(part, seen) for part in parts) > 0  # Every part must be seen.


def check_convertible(annotation: Any, seen: dict[int, Any]) -> None:
    """Raise BadAnnotation unless pydantic can make this type from JSON in a call."""
    if sys.version_info < (3, 12) and any(map(typing.is_typeddict, seen.values())):
        raise BadAnnotation(
            "has a typing.TypedDict, which pydantic cannot convert before Python 3.12. Import "
            "TypedDict from typing_extensions."
        )
    try:
        pydantic.TypeAdapter(annotation).json_schema()
    except pydantic.PydanticUserError as error:
        reason = error.message.split(". ")[0].removesuffix(".")
        raise BadAnnotation(
            f"asks for {_spell(annotation)}, which cannot be made from JSON ({reason}). Write a "
            "JSON type, a dataclass or a pydantic model, and convert it in run."
        ) from None


def _introduce_to_pydantic(typed_dict: Any, fields: dict[str, Any]) -> None:
    """Give pydantic a twin of a typing.TypedDict, which it refuses before Python 3.12."""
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
