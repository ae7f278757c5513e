"""Tell from its source that code can neither leave anything in its process, nor see what was left.

Such code starts clean in a new namespace, and needs no new process. The argument has three steps:

1. Code reaches an object that it did not make only by a name: a module's, a built-in's or an
   attribute's. Each must be listed here, whatever object it is asked of.
2. No listed name leads to a shared container, or to a function that takes an attribute's name or
   changes anything but the containers that it is given. The tests walk all that they lead to.
3. The code has no way to set an attribute, or to have a function of its own run later.
"""

import ast
import builtins
import itertools
import math
import string
import symtable
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from kiln_sandbox import eval_helpers
from kiln_sandbox.program import quietly


def _public(*holders: object) -> set[str]:
    return {name for holder in holders for name in dir(holder) if not name.startswith("_")}


_NAMED_MEMBERS = {
    "ast": "literal_eval",
    "base64": "b64decode b64encode urlsafe_b64decode urlsafe_b64encode",
    "bisect": "bisect bisect_left bisect_right insort",
    "collections": """Counter OrderedDict defaultdict deque elements most_common subtract total
        move_to_end appendleft extendleft popleft rotate""",
    "copy": "copy deepcopy",
    "datetime": """date datetime time timedelta timezone UTC utc strptime strftime fromisoformat
        isoformat year month day hour minute second weekday isoweekday toordinal tzinfo days seconds
        total_seconds""",
    "decimal": """Decimal InvalidOperation ROUND_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP
        quantize normalize is_finite is_nan""",
    "difflib": """SequenceMatcher get_close_matches ndiff unified_diff ratio quick_ratio
        find_longest_match get_matching_blocks get_opcodes a b size""",
    "fractions": "Fraction limit_denominator",
    "functools": "cache cmp_to_key lru_cache partial reduce",
    "hashlib": "md5 sha1 sha256 digest hexdigest",
    "heapq": "heapify heappop heappush nlargest nsmallest",
    "html": "escape unescape",
    "json": "dumps loads JSONDecodeError msg pos lineno colno",
    "operator": "add eq ge gt itemgetter le lt mul ne sub truediv",
    "re": """compile escape findall finditer fullmatch match search split sub subn error Match
        Pattern A ASCII DOTALL I IGNORECASE M MULTILINE S U UNICODE VERBOSE X pattern group
        groupdict groups lastgroup lastindex start end span expand""",
    "statistics": """StatisticsError correlation fmean geometric_mean harmonic_mean mean median mode
        multimode pstdev pvariance quantiles stdev variance""",
    "string": """ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits printable
        punctuation whitespace""",
    "textwrap": "dedent fill indent shorten wrap",
    "urllib.parse": """parse parse_qs quote unquote urlencode urlparse urlsplit scheme netloc
        hostname path query fragment""",
    eval_helpers.MODULE: """KilnEvalHelpers input_tokens output_tokens total_tokens cached_tokens
        cost model_dump""",
}
MODULES = {*_NAMED_MEMBERS, "itertools", "math", "unicodedata"}
ATTRIBUTES = (
    {name for names in _NAMED_MEMBERS.values() for name in names.split()}
    | _public(itertools, math, unicodedata, eval_helpers.KilnEvalHelpers)
    | _public(bytes, dict, float, int, list, set, str, tuple)
    | {"args", "from_iterable", "__name__"}
) - {"format", "format_map"}  # A format string can name attributes.
_TYPES = {"bool", "bytes", "dict", "float", "frozenset", "int", "list", "object", "set", "str"}
BUILT_INS = {
    *_TYPES,
    *"""abs all any ascii bin callable chr complex divmod enumerate filter format hex isinstance
    iter len map max min next oct ord pow print range repr reversed round slice sorted sum tuple zip
    __name__""".split(),  # noqa: SIM905
    *(name for name in dir(builtins) if name.endswith(("Error", "Exception", "Iteration"))),
}
_FOR_ANNOTATIONS = {"typing", "collections.abc"}
_NEVER = (ast.ClassDef, ast.AsyncFunctionDef, ast.With, ast.MatchClass)
_IN_ANNOTATIONS = (ast.Subscript, ast.Tuple, ast.List, ast.Constant, ast.BinOp, ast.BitOr, ast.Load)


@lru_cache(maxsize=1024)
def doubt_about(code: str) -> str | None:
    """Return the first thing in the code that might keep or see state, or None if there is none."""
    try:
        with quietly():
            return next(_doubts(code), None)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "code that cannot be read"


def _doubts(code: str) -> Iterator[str]:
    tree = ast.parse(code)
    for statement in tree.body:  # Most code is ruled out here, before its whole tree is walked.
        yield from _doubtful_imports(statement)
    nodes = list(ast.walk(tree))
    type_names = _imported_for_annotations(nodes)
    tables = _tables(symtable.symtable(code, "<code>", "exec"))
    symbols = [symbol for table in tables for symbol in table.get_symbols()]
    # `typing` keeps what it has built, so its names may stand only where nothing can look at them.
    rebound = {s.get_name() for s in symbols if s.is_assigned() or s.is_parameter()}
    annotating = (type_names | _TYPES | {"tuple"}) - rebound
    inert = {part for node in nodes for part in _plain_annotation(node, annotating)}
    # `type(x)` could lead to a metaclass, unless it is only compared or named.
    inert.update(call.func for node in nodes for call in _type_calls(node))
    outside = {s.get_name() for s in symbols if s.is_global()}
    # Python 3.13's tables take a comprehension's variable for local in its whole function.
    targets = (node.target for node in nodes if isinstance(node, ast.comprehension))
    outside.update(getattr(part, "id", "") for target in targets for part in ast.walk(target))
    own = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    unlisted = (outside - (own - vars(builtins).keys()) - BUILT_INS) | type_names
    yield from (
        name for name in own if name.startswith("__") and name != "__all__" and name in code
    )
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in unlisted and node not in inert:
            yield node.id
        elif node not in inert:
            yield from _doubtful_syntax(node)
    kinds = set(map(type, nodes))
    if kinds & {ast.Yield, ast.YieldFrom} and kinds & {ast.Try, ast.TryStar}:
        yield "yield with try"  # Its handlers would run whenever the generator is collected.


def _doubtful_syntax(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()):
            yield f"setting .{node.attr}"
        case ast.Attribute(value=ast.Constant(value=str(text)), attr="format"):
            if not _has_plain_fields(text):
                yield "a format string that names an attribute"
        case ast.Attribute() if node.attr not in ATTRIBUTES:
            yield f".{node.attr}"
        case ast.Compare(ops=[*ops]) if any(isinstance(op, ast.Is | ast.IsNot) for op in ops):
            # A cache can hand back an equal object that an earlier call made.
            is_plain = ast.unparse(node.comparators[0]) in ("None", "True", "False") or _type_calls(
                node
            )
            if len(ops) > 1 or not is_plain:
                yield "is"
        case _ if isinstance(node, _NEVER):
            yield type(node).__name__
        case _:
            yield from _doubtful_imports(node)


def _doubtful_imports(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        allowed = MODULES - {eval_helpers.MODULE} | {"typing"}  # Ours stands in only for `from`.
        yield from (f"import {alias.name}" for alias in node.names if alias.name not in allowed)
    elif isinstance(node, ast.ImportFrom):
        names = {alias.name for alias in node.names}
        is_listed = node.module in MODULES and names <= ATTRIBUTES
        is_for_annotations = node.module in {*_FOR_ANNOTATIONS, "__future__"} and "*" not in names
        if node.level or not (is_listed or is_for_annotations):
            yield f"from {node.module} import {', '.join(sorted(names))}"


def _imported_for_annotations(nodes: list[ast.AST]) -> set[str]:
    return {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if getattr(node, "module", alias.name) in {*_FOR_ANNOTATIONS, "__future__"}
    }


def _plain_annotation(node: ast.AST, names: set[str]) -> list[ast.AST]:
    """Return the parts of the node's annotation, if it only combines these names."""
    annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
    parts = list(ast.walk(annotation)) if annotation else []
    is_plain = all(
        isinstance(part, _IN_ANNOTATIONS)
        or (isinstance(part, ast.Name) and part.id in names)
        or (isinstance(part, ast.Attribute) and part.attr[0].isupper())
        for part in parts
    )
    return parts if is_plain else []


def _type_calls(node: ast.AST) -> list[ast.Call]:
    """Return each `type(x)` that the node compares, or takes the name of."""
    operands = []
    if isinstance(node, ast.Compare):
        operands = [node.left, *node.comparators]
    elif isinstance(node, ast.Attribute) and node.attr == "__name__":
        operands = [node.value]
    calls = [each for each in operands if isinstance(each, ast.Call) and len(each.args) == 1]
    return [
        call
        for call in calls
        if getattr(call.func, "id", "") == "type" and not isinstance(call.args[0], ast.Starred)
    ]


def _has_plain_fields(text: str) -> bool:
    return all(
        "." not in (field or "") and _has_plain_fields(specification or "")
        for _, field, specification, _ in string.Formatter().parse(text)
    )


def _tables(top: symtable.SymbolTable) -> list[symtable.SymbolTable]:
    tables = [top]
    for table in tables:
        tables += table.get_children()
    return tables
