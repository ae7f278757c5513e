"""Do one real operation with each of the libraries that tools and scorers use, in the sandbox.

Run it with a Python that has real_libraries.txt installed. It prints what goes wrong, as JSON.
"""

import http.server
import json
import sys
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "sandbox"))

from kiln_sandbox import Grants, Program, Sandbox

PDF = """from reportlab.pdfgen.canvas import Canvas
page = Canvas("a.pdf"); page.drawString(99, 99, "Hello"); page.save()
"""
# Imports and other statements, an expression, and its right value.
CASES = {
    "numpy": ("import numpy as np", "np.linalg.solve([[2, 0], [0, 4]], [2, 8]).tolist()", [1, 2]),
    "pandas": (
        "import pandas as pd; pd.DataFrame({'a': [1, 2]}).to_excel('a.xlsx')",
        "int(pd.read_excel('a.xlsx').a.sum())",
        3,
    ),
    "polars": ("import polars as pl", "pl.LazyFrame({'a': [1, 2]}).sum().collect().item()", 3),
    "pyarrow": (
        "import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({'a': [1]}), 'a')",
        "pq.read_table('a').to_pydict()",
        {"a": [1]},
    ),
    "duckdb": ("import duckdb", "duckdb.sql('select sum(i) from range(4) t(i)').fetchall()", [[6]]),
    "sqlalchemy": (
        "import sqlalchemy as sa",
        "sa.create_engine('sqlite:///a.db').connect().scalar(sa.text('select 7'))",
        7,
    ),
    "sqlglot": ("import sqlglot", "sqlglot.transpile('select 1', write='duckdb')", ["SELECT 1"]),
    "scipy": ("from scipy import stats", "stats.norm.cdf(0)", 0.5),
    "scikit-learn": (
        "from sklearn import dummy, model_selection as ms",
        "list(ms.cross_val_score(dummy.DummyClassifier(), [[0]] * 4, [1] * 4, cv=2, n_jobs=2))",
        [1, 1],
    ),
    "joblib": (
        "import joblib, os",
        "os.getpid() in joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(4))",
        False,
    ),
    "statsmodels": (
        "from statsmodels.stats.proportion import proportion_confint",
        "round(proportion_confint(5, 10, method='wilson')[0], 3)",
        0.237,
    ),
    "sympy": ("import sympy", "str(sympy.simplify('sin(x)**2 + cos(x)**2'))", "1"),
    "math-verify": ("import math_verify as m", "m.verify(m.parse('$1/2$'), m.parse('0.5'))", True),
    "z3": ("import z3; s = z3.Solver(); s.add(z3.Int('x') > 2)", "str(s.check())", "sat"),
    "numba": ("import numba", "numba.njit(lambda n: n + 1)(1)", 2),
    "networkx": ("import networkx as nx", "nx.shortest_path(nx.path_graph(3), 0, 2)", [0, 1, 2]),
    "pint": ("import pint", "pint.Quantity('2 km').to('m').magnitude", 2000),
    "pillow": (
        "from PIL import Image; Image.new('RGB', (2, 3)).save('a.jpg')",
        "Image.open('a.jpg').size",
        [2, 3],
    ),
    "opencv": ("import cv2, numpy", "cv2.resize(numpy.zeros((9, 9)), (3, 3)).shape", [3, 3]),
    "matplotlib": (
        "import matplotlib.pyplot as plt; plt.title('Hello'); plt.savefig('a.png')",
        "plt.imread('a.png').shape",
        [480, 640, 4],
    ),
    "pypdf": (PDF + "import pypdf", "pypdf.PdfReader('a.pdf').pages[0].extract_text()", "Hello"),
    "pdfplumber": (
        PDF + "import pdfplumber",
        "pdfplumber.open('a.pdf').pages[0].extract_text()",
        "Hello",
    ),
    "pymupdf": (PDF + "import pymupdf", "pymupdf.open('a.pdf')[0].get_text()", "Hello\n"),
    "python-docx": (
        "import docx; file = docx.Document(); file.add_paragraph('Hi'); file.save('a.docx')",
        "docx.Document('a.docx').paragraphs[0].text",
        "Hi",
    ),
    "beautifulsoup": ("import bs4", "bs4.BeautifulSoup('<p>Hi', 'lxml').p.text", "Hi"),
    "rapidfuzz": ("from rapidfuzz import fuzz", "fuzz.ratio('abcd', 'abce')", 75),
    "sacrebleu": ("import sacrebleu", "sacrebleu.sentence_chrf('a cat', ['a cat']).score", 100),
    "rouge-score": (
        "from rouge_score.rouge_scorer import RougeScorer",
        "RougeScorer(['rouge1'], True).score('cats sat', 'cat ran')['rouge1'].fmeasure",
        0.5,
    ),
    "nltk": ("import nltk", "nltk.PorterStemmer().stem('running')", "run"),
    "dateparser": ("import dateparser", "dateparser.parse('3 mars 2027').month", 3),
    "faker": ("import faker", "'@' in faker.Faker().email()", True),
    "jinja2": (
        "import jinja2, yaml",
        "jinja2.Template('{{a}}').render(yaml.safe_load('a: b'))",
        "b",
    ),
    "jsonschema": ("import jsonschema", "jsonschema.validate(1, {'type': 'integer'})", None),
    "pydantic": ("import pydantic", "pydantic.TypeAdapter(int).validate_python('1')", 1),
    "tqdm": (
        "from tqdm.contrib.concurrent import process_map",
        "process_map(abs, [-1], max_workers=2)",
        [1],
    ),
    "psutil": (
        "import psutil",
        "psutil.Process().memory_info().rss < psutil.virtual_memory().total",
        True,
    ),
    "tokenizers": (
        "import tokenizers as t; words = t.models.WordLevel({'ab': 7})",
        "t.Tokenizer(words).compile().encode_batch(['ab'])[0].ids",
        [7],
    ),
    "onnxruntime": (
        "import numpy, onnxruntime as ort; from onnxruntime.datasets import get_example\n"
        "ort.disable_telemetry_events()\n"
        "session = ort.InferenceSession(get_example('sigmoid.onnx'))",
        "round(float(session.run(None, {'x': numpy.zeros((3, 4, 5), 'f')})[0].mean()), 3)",
        0.5,
    ),
    "faiss": (
        "import faiss, numpy; index = faiss.IndexFlatL2(2); index.add(numpy.eye(2, dtype='f'))",
        "index.search(numpy.array([[0, 1]], 'f'), 1)[1].tolist()",
        [[1]],
    ),
    "requests": ("import requests", "requests.get(URL).text", "hello"),
    "httpx": ("import httpx", "httpx.get(URL).text", "hello"),
    "aiohttp": (
        "import aiohttp, asyncio\nasync def get():\n"
        "    async with aiohttp.request('GET', URL) as reply: return await reply.text()",
        "asyncio.run(get())",
        "hello",
    ),
}


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")

    def log_message(self, *details):
        """Keep quiet."""


def problems(sandbox, url, statements, expression, expected):
    """Call three times, since later calls find more imported ahead of them."""
    code = f"{statements}\ndef run(): return {expression}"
    program, grants = Program(code, names={"URL": url}), Grants()
    if "URL" in code:
        refused = sandbox.run(program, "run", {}).failure
        if "--allow-net" not in str(refused):
            yield f"without the network: {refused}"
        grants = Grants(net=True)
    for _ in range(3):
        outcome = sandbox.run(program, "run", {}, 300, grants)
        if outcome.failure or outcome.value != expected:
            yield outcome.failure.traceback if outcome.failure else f"gave {outcome.output}"
        yield from outcome.refusals


def main(names):
    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server, Sandbox(True) as sandbox:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        found = {name: sorted(set(problems(sandbox, url, *CASES[name]))) for name in names}
        server.shutdown()
    print(json.dumps({name: wrong for name, wrong in found.items() if wrong}, indent=2))


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
