"""Cut a function out of its cell or script, with the statements that it depends on."""

import ast
import re
from collections.abc import Callable, Mapping

from kiln_core.authoring.parsing import FUNCTIONS, CodeError
from kiln_sandbox.loading import source_lines
from kiln_sandbox.program import quietly

Definition = ast.FunctionDef | ast.AsyncFunctionDef
# A script's `os.environ[...] = key` or `sys.path.insert(...)` is no part of the tool.
_ABOUT_THE_MACHINE = {"os", "sys", "shutil", "subprocess"}
_CHANGE_THEIR_OBJECT = {"pop", "popitem", "popleft", "setdefault"}
_CHANGE_THEIR_ARGUMENT = {"shuffle", "heapify", "heappush", "heappop", "insort", "setattr"}
_SCOPES = (*FUNCTIONS, ast.ClassDef, ast.Lambda)


def excerpt(
    source: str, function: Definition, entry_point: str, is_dropped: Callable[[ast.expr], bool]
) -> str:
    """Return code in which `function`, a top-level node of `source`, is called `entry_point`.

    Its decorators down to the last one that `is_dropped` are left out, as are those of the other
    functions, which it then calls as plain ones.
    """
    with quietly():  # Decorators are trimmed in place, so this cannot be the shared tree.
        lines, statements = source_lines(source), ast.parse(source).body
    function = next(
        node
        for node in statements
        if isinstance(node, FUNCTIONS) and node.lineno == function.lineno
    )
    starts = {node: _trim_decorators(node, is_dropped) for node in statements}
    kept: set[ast.stmt] = {function, *filter(_is_future_import, statements)}
    wanted = _read(function) | {"*"}
    functions = {node.name: node for node in statements if isinstance(node, FUNCTIONS)}
    earlier = [node for node in statements if node.lineno < function.lineno]
    bound_above = {function.name}.union(*map(_bound, earlier))
    # What follows the function counts only if it defines a name that nothing above it does.
    supplies = {
        node: (_bound(node) | _changed(node, functions)) - {function.name}
        if node.lineno < function.lineno
        else _bound(node) - bound_above
        for node in statements
        if not _is_main_guard(node)
    }
    while True:
        more = [node for node, names in supplies.items() if node not in kept and names & wanted]
        if not more:
            break
        kept.update(more)
        wanted = wanted.union(*map(_read, more))
    if function.name != entry_point and any(entry_point in _bound(node) for node in kept):
        raise CodeError(
            f"{function.name} will be saved as `{entry_point}`, and it uses something else of that "
            "name. Rename that."
        )
    code, previous = "", None
    for node in sorted(kept, key=lambda node: (node.lineno, node.col_offset)):
        own = lines[starts[node] - 1 : node.end_lineno]
        # Other statements may share its first or last line. The tree counts columns in bytes.
        if (rest := own[-1].encode()[node.end_col_offset :]).lstrip().startswith(b";"):
            own[-1] = own[-1].removesuffix(rest.decode())
        own[0] = own[0].encode()[node.col_offset :].decode()
        if node is function:
            line = node.lineno - starts[node]
            own[line] = re.sub(r"def\s+\w+", f"def {entry_point}", own[line], count=1)
            if function.name != entry_point and function.name in wanted:
                own += ["", "", f"{function.name} = {entry_point}"]
        is_apart = isinstance(node, _SCOPES) or isinstance(previous, _SCOPES)
        code += ("\n\n" if previous and is_apart else "") + "\n".join(own) + "\n"
        previous = node
    return code


def _trim_decorators(node: ast.stmt, is_dropped: Callable[[ast.expr], bool]) -> int:
    """Remove the decorators that are not wanted, and return the statement's first line."""
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        return node.lineno
    dropped = [index for index, each in enumerate(node.decorator_list, 1) if is_dropped(each)]
    del node.decorator_list[: max(dropped, default=0)]
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def _is_future_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _at_top_level(statement: ast.AST) -> list[ast.AST]:
    """List the statement's nodes, without the insides of its functions and comprehensions."""
    nodes = [statement]
    for node in nodes:
        if not isinstance(node, (*_SCOPES, ast.comprehension)):
            nodes += ast.iter_child_nodes(node)
    return nodes


def _bound(statement: ast.AST) -> set[str]:
    names = set()
    for node in _at_top_level(statement):
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def _changed(statement: ast.AST, functions: Mapping[str, Definition]) -> set[str]:
    """Return the names whose objects a statement may change, as `PRICES.update(...)` does."""
    targets: list[ast.AST] = list(getattr(statement, "decorator_list", ()))
    changed_arguments: list[ast.expr] = []
    for node in _at_top_level(statement):
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            targets.append(node)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            targets.append(node.value.func)
        elif isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            last = called.rpartition(".")[2]
            if called in functions or last in _CHANGE_THEIR_OBJECT:
                targets.append(node.func)
            if last in _CHANGE_THEIR_ARGUMENT:
                changed_arguments += node.args[:1]
            elif called in functions and _changes_a_parameter(functions[called]):
                changed_arguments += [*node.args, *(each.value for each in node.keywords)]
    names = {root.id for root in map(_root, changed_arguments) if isinstance(root, ast.Name)}
    for target in targets:
        root = _root(target)
        if isinstance(root, ast.Name) and root.id in functions:  # It may fill in a global.
            inside = ast.Module(functions[root.id].body, [])
            names |= _changed(inside, {}) - _locals(functions[root.id])
            names |= {n for e in ast.walk(inside) if isinstance(e, ast.Global) for n in e.names}
        elif isinstance(root, ast.Name) and root is not target:
            names.add(root.id)
    return names - _ABOUT_THE_MACHINE


def _changes_a_parameter(function: Definition) -> bool:
    return bool(_changed(ast.Module(function.body, []), {}) & _parameters(function))


def _root(node: ast.AST) -> ast.AST:
    """Return the start of a chain such as `a.b[0]()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node


def _parameters(function: Definition | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


def _locals(function: Definition | ast.Lambda) -> set[str]:
    body = function.body if isinstance(function.body, list) else [function.body]
    shared = {n for each in ast.walk(function) if isinstance(each, ast.Global) for n in each.names}
    return _parameters(function).union(*map(_bound, body)) - shared


def _read(node: ast.AST) -> set[str]:
    """Return the global names that a statement may read, those in quoted annotations too."""
    if isinstance(node, ast.Name):
        return {node.id}
    names: set[str] = set()
    if isinstance(node, (*FUNCTIONS, ast.Lambda)):
        body = node.body if isinstance(node.body, list) else [node.body]
        outside = [each for each in ast.iter_child_nodes(node) if each not in body]
        names = names.union(*map(_read, body)) - _locals(node)
        return names.union(*map(_read, outside))
    for part in ast.walk(written) if (written := getattr(node, "annotation", None)) else ():
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            names |= set(re.findall(r"[A-Za-z_]\w*", part.value))
    if isinstance(node, ast.comprehension):
        return names.union(*map(_read, [node.iter, *node.ifs]))
    names = names.union(*map(_read, ast.iter_child_nodes(node)))
    for generator in getattr(node, "generators", ()):
        names -= _bound(generator.target) - _read(generator.iter)
    return names
