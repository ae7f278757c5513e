"""Read a default such as `Cabin.FIRST` or `Decimal("9.50")` as JSON. This runs in the sandbox."""

import ast
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import EnumType
from typing import Any
from uuid import UUID

from pydantic_core import to_json

_VALUE_TYPES = (Decimal, UUID, date, datetime, time, timedelta)


def spelled_default(expression: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """Return `{"default": value}` if the expression spells its value out, and otherwise {}.

    Any other expression may read the clock or the environment, so its value must not be saved.
    """

    def named(node: ast.expr) -> object:
        if isinstance(node, ast.Attribute):
            return getattr(named(node.value), node.attr, None)
        return namespace.get(node.id) if isinstance(node, ast.Name) else None

    def is_spelled_out(node: ast.expr) -> bool:
        match node:
            case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                return True
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return all(map(is_spelled_out, items))
            case ast.Attribute(value=owner):
                return isinstance(named(owner), EnumType)
            case ast.Call(func=function, args=values, keywords=keywords):
                kind = named(function)
                is_value = isinstance(kind, EnumType) or any(kind is each for each in _VALUE_TYPES)
                given = [*values, *(keyword.value for keyword in keywords)]
                return is_value and all(map(is_spelled_out, given))
        return False

    if not is_spelled_out(ast.parse(expression, mode="eval").body):
        return {}
    try:
        value = json.loads(to_json(eval(expression, namespace)))
        json.dumps(value, allow_nan=False)
    except ValueError:  # An enum's value may be anything.
        return {}
    return {"default": value}
