"""Read `run`'s signature and docstring. This runs in the sandbox, after the tool's top level."""

import inspect
import re
import typing
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from kiln_core.guest import warm_pydantic  # noqa: F401
from kiln_core.guest.annotations import BadAnnotation, check_convertible, needs_conversion
from kiln_core.guest.defaults import spelled_default

DEFINITIONS = "#/$defs/"
# Pydantic would read "2027" or "20270301" as seconds since 1970.
STARTS_WITH_A_DATE = r"^\d{4}-\d{2}-\d{2}"
_HEADING = r"(?:(?:Keyword |Other )?(?:Args|Arguments|Parameters|Params)|Raises)"
_INDENTED = r"(?:\n*^[ \t]+.*)*"
# What the schema says already, or a model cannot use, in the Google, NumPy and Sphinx styles.
NOT_FOR_A_MODEL = re.compile(
    rf"^{_HEADING}:[ \t]*${_INDENTED}"
    rf"|^{_HEADING}\n-+$(?s:.*?)(?=^.+\n-{{3,}}$|\Z)"
    rf"|^:(?:param|parameter|arg|argument|key|keyword|type|rtype|raises?)\b.*{_INDENTED}",
    re.MULTILINE,
)


def describe(namespace: dict[str, Any], default_expressions: dict[str, str]) -> dict[str, Any]:
    """Return each parameter's schema or problem, with the docstring's description and names.

    `default_expressions` has the source of each default that is not a literal.
    """
    run = namespace["run"]
    if not callable(run):
        return {"callable": False, "replaced_by": type(run).__name__}
    is_function = inspect.isroutine(inspect.unwrap(run)) or isinstance(run, partial)
    if not is_function:  # Its parameters and docstring are its class's, and not the author's.
        return {"callable": True, "replaced_by": type(run).__name__}
    docstring = docstring_parser.parse(run.__doc__ or "")
    documented = {
        name.strip().removeprefix("- ").removeprefix("* ").strip("`"): " ".join(
            (entry.description or "").split()
        )
        for entry in docstring.params
        for name in entry.arg_name.split(",")
    }
    parameters = inspect.signature(run).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    annotations, problems, required, typed = {}, {}, [], []
    seen: dict[str, dict[int, Any]] = {parameter.name: {} for parameter in named}
    for parameter in named:
        default = parameter.default
        is_field = isinstance(default, FieldInfo)
        if default is parameter.empty or (is_field and default.is_required()):
            required.append(parameter.name)
        try:
            annotation = annotations[parameter.name] = _annotation(parameter, namespace)
            # Only pydantic would put a Field's own default in its place.
            has_field_default = is_field and not default.is_required()
            if needs_conversion(annotation, seen[parameter.name]) or has_field_default:
                typed.append(parameter.name)
        except BadAnnotation as problem:
            problems[parameter.name] = str(problem)
        except NameError as error:
            problems[parameter.name] = (
                f"is annotated with `{error.name}`, which this code neither defines nor imports."
            )
        except (AttributeError, SyntaxError, TypeError) as error:
            problems[parameter.name] = f"has an annotation that cannot be read: {error}."
    for each in parameters:
        # Python 3.11 spells Unpack[X] as *X.
        if each.kind is each.VAR_KEYWORD and re.search(r"Unpack\[|^\*", str(each.annotation)):
            problems[each.name] = "unpacks a TypedDict. Write its keys as parameters."
    for name in [name for name in annotations if name not in problems] if typed else ():
        try:
            check_convertible(annotations[name], seen[name])
        except BadAnnotation as problem:
            problems[name] = str(problem)
    converts_already = hasattr(run, "raw_function")
    if typed and not problems and not converts_already:
        try:
            pydantic.validate_call(run)
        except Exception as error:
            problems[typed[0]] = f"needs converting, but pydantic refuses the signature: {error}"
    for parameter in named:  # Pydantic holds a parameter to its annotation, whatever its default.
        if parameter.default is None and not typed and parameter.name in annotations:
            annotations[parameter.name] = _or_none(annotations[parameter.name])
    properties, definitions = _schemas({k: v for k, v in annotations.items() if k not in problems})
    fields = {each.name for each in named if isinstance(each.default, FieldInfo)}
    for name, schema in properties.items():
        if name not in fields:
            schema.pop("default", None)  # Only the signature's own default is ever applied.
        if name in typed and name in default_expressions:
            schema |= spelled_default(default_expressions[name], namespace)
        if documented.get(name) and not _described(annotations[name]):
            schema["description"] = documented[name]
    description = inspect.cleandoc(run.__doc__ or "")
    if documented or not named:  # Entries that could not be read are left for the model to read.
        # Cut from the text, because the parser drops sections and prose that it does not know.
        description = re.sub(r"\n{3,}", "\n\n", NOT_FOR_A_MODEL.sub("", description)).strip()
    return {
        "description": description or inspect.cleandoc(namespace.get("__doc__") or ""),
        "yields": inspect.isgeneratorfunction(run) or inspect.isasyncgenfunction(run),
        "names": [parameter.name for parameter in named],
        "required": required,
        "needs_conversion": bool(typed) and not converts_already,
        "takes_any": any(each.kind is each.VAR_KEYWORD for each in parameters),
        "properties": properties,
        "definitions": definitions,
        "problems": problems,
        "documented": list(documented),
    }


def _annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise BadAnnotation("is positional-only, but arguments arrive by name. Remove the `/`.")
    written = Any if parameter.annotation is parameter.empty else parameter.annotation
    holder = SimpleNamespace(__annotations__={"it": written})
    annotation = typing.get_type_hints(holder, namespace, include_extras=True)["it"]

    notes = list(getattr(annotation, "__metadata__", ()))
    if notes:
        annotation = annotation.__origin__
    if isinstance(parameter.default, FieldInfo):
        notes.append(parameter.default)
    if any(isinstance(note, FieldInfo) and note.validation_alias for note in notes):
        raise BadAnnotation("has an alias, but arguments arrive by their own names. Remove it.")
    notes = [pydantic.Field(description=note) if isinstance(note, str) else note for note in notes]
    return Annotated[annotation, *notes] if notes else annotation


def _or_none(annotation: Any) -> Any:
    notes = getattr(annotation, "__metadata__", ())
    bare = annotation.__origin__ if notes else annotation
    optional = bare if bare is Any else typing.Optional[bare]  # noqa: UP045 (some have no `|`)
    return Annotated[optional, *notes] if notes else optional


def _described(annotation: Any) -> bool:
    return any(getattr(note, "description", "") for note in getattr(annotation, "__metadata__", ()))


class _Untitled(GenerateJsonSchema):
    """A schema generator that leaves out titles, which repeat the names and cost a model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        generated = super().generate_inner(schema)
        generated.pop("discriminator", None)  # It names definitions, which are written out in full.
        if "format" in generated:  # A date or an id in a default is most often from the clock.
            generated.pop("default", None)
        if schema["type"] in ("date", "datetime"):
            generated["pattern"] = STARTS_WITH_A_DATE
        elif schema["type"] in ("function-before", "function-wrap"):  # It may read other forms.
            _allow_any_date(generated)
        return generated


def _allow_any_date(node: Any) -> None:
    if isinstance(node, dict) and node.get("pattern") == STARTS_WITH_A_DATE:
        del node["pattern"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _allow_any_date(child)


def _schemas(annotations: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each parameter's schema in full, and the definitions of recursive types."""
    arguments = TypedDict("arguments", annotations)  # type: ignore[misc]
    adapter = pydantic.TypeAdapter(pydantic.with_config({"regex_engine": "python-re"})(arguments))
    whole = adapter.json_schema(schema_generator=_Untitled)
    definitions = whole.get("$defs", {})
    recursive: dict[str, Any] = {}

    def expand(node: Any, inside: frozenset[str]) -> Any:
        if isinstance(node, list):
            return [expand(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {key: expand(value, inside) for key, value in node.items()}
        if isinstance(node.get("title"), str) and node.keys() & {"properties", "enum"}:
            del expanded["title"]
        name = str(node.get("$ref")).removeprefix(DEFINITIONS)
        if name in inside and name not in recursive:
            recursive[name] = {}
            recursive[name] = expand(definitions[name], frozenset({name}))
        if name in inside or name not in definitions:
            return expanded
        del expanded["$ref"]
        return expand(definitions[name], inside | {name}) | expanded

    properties = {name: expand(node, frozenset()) for name, node in whole["properties"].items()}
    return properties, recursive


def _warm_up(words: Annotated[list[str], "Words."], limit: typing.Literal[1] | None = None) -> None:
    """Pydantic loads most of itself on first use: do that once, before processes are forked.

    Args:
        limit: So does the docstring parser.
    """


describe({"run": _warm_up}, {})
