import ast

import pytest

from kiln_core.authoring.excerpts import excerpt


def cut(source):
    function = next(node for node in ast.parse(source).body if getattr(node, "name", "") == "f")
    return excerpt(source, function, "run", lambda decorator: "ours" in ast.unparse(decorator))


@pytest.mark.parametrize(
    "source",
    [
        "T = {}\nfor n in range(3):\n    T[n] = n\ndef f(): return T",
        "T = None\ndef fill():\n    global T\n    T = 1\nfill()\ndef f(): return T",
        "T = []\ndef add(g): T.append(g.__name__)\n@add\ndef g(): ...\ndef f(): return T",
        "def f(): return later()\ndef later(): return N\nN = 2",
        "N = 1\nN += 1\nA = 3; B = 4\ndef f(n=N): return n, [B for _ in 'ab']",
        "A = 'é'; B = (\n    4); C = absent if False else 0\ndef f(): return A, B",
        "A = 1; B = (\n    4)\ndef f(): return A",
        "T = {}\ndef fill(table): table['a'] = 1\nfill(T)\ndef f(): return T",
        "T = {}\ndef fill():\n    T['a'] = 1\n    return 1\ncount = fill()\ndef f(): return T",
        "import heapq\nT = [2, 1]\nheapq.heapify(T)\ndef f(): return T",
        "T = ['header', 'row']\nheader = T.pop(0)\ndef f(): return T",
        "from math import *\ndef f(): return floor(2.5)",
        "try:\n    import absent as j\nexcept ImportError:\n    j = 0\ndef f(): return j",
        "import functools\n@functools.cache\ndef f(n=3): return n and f(n - 1) + 1",
        "import random\nrandom.seed(1)\ndef f(): return random.random()",
        "class A:\n    x = 1\nclass B(A): ...\ndef f(): return (lambda: B.x)()",
    ],
)
def test_an_excerpt_does_what_the_function_did(source):
    exec(source, whole := {})
    expected = whole["f"]()
    exec(cut(source), part := {})
    assert part["run"]() == expected


def test_what_the_function_does_not_need_is_left_out():
    source = """
import os, ours
os.environ["KEY"] = "a secret"
text = input()
@ours.tool(
    save=True,
)
def f(text):
    return [os.sep for row in text]  # Kept.
row = f("a")
"""
    expected = "import os, ours\n\n\ndef run(text):\n    return [os.sep for row in text]  # Kept.\n"
    assert cut(source) == expected
